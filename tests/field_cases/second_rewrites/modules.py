"""Norms, folded weights, experts and quantised products in PyTorch."""

import torch
from torch import nn
from torch.nn import functional as F

from .common import rewrite, seeded, tensors, up


def plain_add_norm(x, residual, weight):
    total = up(x) + up(residual)
    y = total / (total.square().mean(-1, keepdim=True) + 1e-6).sqrt() * up(weight)
    return y.to(x.dtype), total.to(x.dtype)


def add_norm(x, residual, weight):
    total = up(x) + up(residual)
    scale = torch.rsqrt(torch.linalg.vecdot(total, total) / x.shape[-1] + 1e-6)
    return (total * (scale[..., None] * up(weight))).to(x.dtype), total.to(x.dtype)


def narrow_add_norm(x, residual, weight):
    """The squares are taken before the upcast, so float16 overflows at activations of 256."""
    total = x + residual
    scale = torch.rsqrt(up(total.square()).mean(-1, keepdim=True) + 1e-6)
    return (up(total) * scale * up(weight)).to(x.dtype), total


def outlier_channel():
    x, residual, weight = tensors((4, 768), (4, 768), (768,), dtype=torch.float16)()
    residual[:, 5] = 900
    return x, residual, weight


class PlainGroupNorm(nn.GroupNorm):
    def __init__(self):
        super().__init__(4, 12)
        seeded(self)


class GroupNorm(PlainGroupNorm):
    def standardise(self, groups):
        centred = groups - groups.mean((2, 3), keepdim=True)
        return centred * torch.rsqrt(centred.square().mean((2, 3), keepdim=True) + self.eps)

    def normalise(self, x):
        return self.standardise(x.unflatten(1, (4, 3)))

    def forward(self, x):
        if x.ndim < 3 or x.shape[1] != self.num_channels:
            raise ValueError("expected (batch, 12, ...)")
        y = self.normalise(up(x).flatten(2)).flatten(1, 2)
        return torch.addcmul(self.bias[:, None], y, self.weight[:, None]).view_as(x).to(x.dtype)


class StridedGroupNorm(GroupNorm):
    """A channel's group is channel % groups, not channel // size."""

    def normalise(self, x):
        return self.standardise(x.unflatten(1, (3, 4)).transpose(1, 2)).transpose(1, 2)


class PlainConvNorm(nn.Module):
    eps = 1e-3

    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(3, 6, 3, padding=1)
        self.gain, self.shift = nn.Parameter(torch.empty(6)), nn.Parameter(torch.empty(6))
        self.register_buffer("mean", torch.linspace(-0.5, 0.5, 6))
        self.register_buffer("var", torch.linspace(0.5, 2, 6))
        seeded(self)

    def forward(self, x):
        return F.batch_norm(self.conv(x), self.mean, self.var, self.gain, self.shift, eps=self.eps)


class FoldedConvNorm(PlainConvNorm):
    def forward(self, x):
        scale = self.gain * torch.rsqrt(self.var + self.eps)
        bias = (self.conv.bias - self.mean) * scale + self.shift
        return F.conv2d(x, self.conv.weight * scale[:, None, None, None], bias, padding=1)


class DefaultEpsilonConvNorm(FoldedConvNorm):
    """The fold uses PyTorch's epsilon, although the model was ported with TensorFlow's."""

    eps = 1e-5


class PlainLoRA(nn.Module):
    alpha, rank = 8, 4

    def __init__(self):
        super().__init__()
        self.base = nn.Linear(128, 16)
        self.down = nn.Parameter(torch.empty(self.rank, 128))
        self.lift = nn.Parameter(torch.empty(16, self.rank))
        seeded(self).bfloat16()

    def forward(self, x):
        update = F.linear(F.linear(x, self.down), self.lift)
        return self.base(x) + update * (self.alpha / self.rank**0.5)


class MergedLoRA(PlainLoRA):
    power = 0.5

    def forward(self, x):
        scale = self.alpha / self.rank**self.power
        weight = torch.addmm(up(self.base.weight), up(self.lift), up(self.down), alpha=scale)
        return F.linear(x, weight.to(self.base.weight.dtype), self.base.bias)


class UnstabilisedLoRA(MergedLoRA):
    """A rank-stabilised adapter is merged with alpha / rank, not alpha / sqrt(rank)."""

    power = 1


class PlainExperts(nn.Module):
    def __init__(self):
        super().__init__()
        self.router = nn.Linear(8, 4, bias=False)
        self.experts = nn.ModuleList(nn.Linear(8, 8) for _ in range(4))
        seeded(self)

    def route(self, x):
        logits, chosen = self.router(x).topk(2)
        return logits.softmax(-1), chosen

    def forward(self, x):
        weights, chosen = self.route(x)
        gates = (F.one_hot(chosen, 4) * weights[..., None]).sum(-2)
        every = torch.stack([F.silu(expert(x)) for expert in self.experts], -1)
        return (every @ gates[..., None]).squeeze(-1)


class DispatchedExperts(PlainExperts):
    def capacity(self, tokens):
        return tokens

    def forward(self, x):
        tokens = x.flatten(0, -2)
        weights, chosen = self.route(tokens)
        y = torch.zeros_like(tokens)
        for e, expert in enumerate(self.experts):
            row, slot = (chosen == e).nonzero()[: self.capacity(len(tokens))].T
            part = F.silu(expert(tokens[row])) * weights[row, slot, None]
            y = y.index_add(0, row, part.to(y.dtype))
        return y.view_as(x)


class DroppingExperts(DispatchedExperts):
    """Each expert's buffer holds 1.25 times the even load, and further tokens are dropped."""

    def capacity(self, tokens):
        return max(4, -(-tokens * 2 * 5 // (4 * 4)))


def similar_tokens():
    return (torch.randn(8) + 0.1 * torch.randn(2, 16, 8),)


def nibbles(packed):
    return torch.stack([packed & 15, (packed >> 4) & 15], -1).flatten(-2)


def plain_int4(x, packed, scales):
    return F.linear(x, (nibbles(packed).to(x.dtype) - 8) * scales[:, None])


def int4(x, packed, scales, zero=8):
    if x.shape[-1] != 2 * packed.shape[-1]:
        raise ValueError("each byte holds the weights of two features")
    wide = up(x)
    low, high = ((((packed >> shift) & 15).to(wide.dtype) - zero) for shift in (0, 4))
    return ((wide[..., ::2] @ low.T + wide[..., 1::2] @ high.T) * scales).to(x.dtype)


def off_by_one_int4(x, packed, scales):
    """The checkpoint stores the zero point less one, and the kernel does not add it back."""
    return int4(x, packed, scales, zero=7)


def int4_example():
    packed = torch.randint(256, (16, 128), dtype=torch.uint8)
    return torch.randn(4, 256).half(), packed, (0.005 + 0.01 * torch.rand(16)).half()


PAIRS = [
    rewrite(
        "fused residual and RMS norm",
        tensors((4, 768), (4, 768), (768,), dtype=torch.float16),
        add_norm,
        narrow_add_norm,
        plain_add_norm,
        witness=outlier_channel,
        tolerance=2e-3,
    ),
    rewrite("group norm", tensors((2, 12, 5, 5)), GroupNorm, StridedGroupNorm, PlainGroupNorm),
    rewrite(
        "batch norm folded into a convolution",
        tensors((2, 3, 8, 8)),
        FoldedConvNorm,
        DefaultEpsilonConvNorm,
        PlainConvNorm,
        tolerance=1e-5,
    ),
    rewrite(
        "merged LoRA",
        tensors((4, 128), dtype=torch.bfloat16),
        MergedLoRA,
        UnstabilisedLoRA,
        PlainLoRA,
        tolerance=2e-2,
    ),
    rewrite(
        "dispatched experts",
        tensors((2, 6, 8)),
        DispatchedExperts,
        DroppingExperts,
        PlainExperts,
        witness=similar_tokens,
    ),
    rewrite("int4 product", int4_example, int4, off_by_one_int4, plain_int4, tolerance=2e-3),
]
