"""Small PyTorch networks in the style of published ones, with the same casts to float32 inside."""

import torch
from torch import nn
from torch.nn import functional as F


class RMSNorm(nn.Module):
    def __init__(self, width, casts=True):
        super().__init__()
        self.weight, self.casts = nn.Parameter(torch.ones(width)), casts

    def forward(self, x):
        h = x.float() if self.casts else x
        h = h * torch.rsqrt(h.pow(2).mean(-1, keepdim=True) + 1e-6)
        return self.weight * h.to(x.dtype)


def rotated(x):
    """Apply rotary position embeddings to (batch, heads, length, width)."""
    length, width = x.shape[-2:]
    angles = torch.outer(torch.arange(length), 10_000 ** -(torch.arange(0, width, 2) / width))
    angles = torch.cat([angles, angles], -1).to(x.dtype)
    first, second = x.chunk(2, -1)
    return x * angles.cos() + torch.cat([-second, first], -1) * angles.sin()


class Llama(nn.Module):
    """One decoder layer, between an embedding and the logits."""

    def __init__(self, width, heads=2, tokens=16):
        super().__init__()
        self.heads = heads
        self.embed = nn.Embedding(tokens, width)
        self.norms = nn.ModuleList(RMSNorm(width) for _ in range(3))
        self.q, self.k, self.v, self.o = (nn.Linear(width, width, bias=False) for _ in range(4))
        self.gate, self.up = (nn.Linear(width, 2 * width, bias=False) for _ in range(2))
        self.down = nn.Linear(2 * width, width, bias=False)
        self.logits = nn.Linear(width, tokens, bias=False)

    def attend(self, x):
        q, k, v = (
            linear(x).unflatten(-1, (self.heads, -1)).transpose(1, 2)
            for linear in (self.q, self.k, self.v)
        )
        scores = rotated(q) @ rotated(k).mT * q.size(-1) ** -0.5
        future = torch.ones(scores.shape[-2:], dtype=torch.bool).triu(1)
        weights = scores.masked_fill(future, -torch.inf).softmax(-1, torch.float32).to(q.dtype)
        return self.o((weights @ v).transpose(1, 2).flatten(2))

    def forward(self, ids):
        x = self.embed(ids)
        x = x + self.attend(self.norms[0](x))
        h = self.norms[1](x)
        x = x + self.down(F.silu(self.gate(h)) * self.up(h))
        return self.logits(self.norms[2](x))


class Mamba(nn.Module):
    """A residual block around a selective scan, which is a Python loop over time."""

    def __init__(self, width, state=16, kernel=4):
        super().__init__()
        inner, self.state = 2 * width, state
        self.norm = RMSNorm(width)
        self.expand = nn.Linear(width, 2 * inner, bias=False)
        self.conv = nn.Conv1d(inner, inner, kernel, groups=inner, padding=kernel - 1)
        self.select = nn.Linear(inner, 1 + 2 * state, bias=False)
        self.step = nn.Linear(1, inner)
        self.A_log = nn.Parameter(torch.arange(1.0, state + 1).log().repeat(inner, 1))
        self.D = nn.Parameter(torch.ones(inner))
        self.out = nn.Linear(inner, width, bias=False)

    def forward(self, x):
        length = x.size(1)
        u, gate = self.expand(self.norm(x)).chunk(2, -1)
        u = F.silu(self.conv(u.mT)[..., :length]).mT
        step, b, c = self.select(u).split([1, self.state, self.state], -1)
        step = F.softplus(self.step(step))[..., None]
        decay = torch.exp(-step * self.A_log.float().exp())
        drive = step * b[:, :, None].float() * u[..., None].float()
        h, ys = 0, []
        for t in range(length):
            h = decay[:, t] * h + drive[:, t]
            ys.append((h.to(x.dtype) @ c[:, t, :, None])[..., 0])
        return x + self.out((torch.stack(ys, 1) + u * self.D) * F.silu(gate))


def conv_and_norm(inputs, outputs, kernel, stride=1):
    conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs))


class Residual(nn.Module):
    def __init__(self, inputs, outputs, stride):
        super().__init__()
        self.first = conv_and_norm(inputs, outputs, 3, stride)
        self.second = conv_and_norm(outputs, outputs, 3)
        self.skip = conv_and_norm(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x):
        return F.relu(self.second(F.relu(self.first(x))) + self.skip(x))


def resnet18(width=64):
    layers = [conv_and_norm(3, width, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
    for stride in (1, 2, 2, 2):
        layers += [Residual(width, width * stride, stride)]
        width *= stride
        layers += [Residual(width, width, 1)]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, 1000))
