"""Layers that are claimed to be causal, or to keep their samples apart."""

import jax
import jax.numpy as jnp
import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

import layerkit as lk

from .common import arrays, claim, jax_arrays, seeded, tensors, up


class DilatedConv(nn.Module):
    padding = (4, 0)

    def __init__(self):
        super().__init__()
        self.conv = seeded(nn.Conv1d(4, 8, 3, dilation=2))

    def forward(self, x):
        value, gate = self.conv(F.pad(x, self.padding)).chunk(2, 1)
        return value.tanh() * gate.sigmoid()


class CentredDilatedConv(DilatedConv):
    """The left padding is size - 1, without the dilation, and the rest goes on the right."""

    padding = (2, 2)


def chunked_linear_attention(x, inclusive):
    if x.shape[1] == 0:
        raise ValueError("expected at least one step")
    state, chunks = 0, []
    for v in up(x).split(32, 1):
        features = F.silu(v) * x.shape[-1] ** -0.5
        update = features.mT @ v / 32
        seen = state + update * inclusive
        chunks.append((features @ features.mT).tril() @ v / 32 + features @ seen)
        state = state + update
    return torch.cat(chunks, 1).to(x.dtype)


def linear_attention(x):
    return chunked_linear_attention(x, inclusive=False)


def inclusive_linear_attention(x):
    """The state that a chunk reads already includes that chunk."""
    return chunked_linear_attention(x, inclusive=True)


def running_rms(x):
    power = up(x).square().mean(1, keepdim=True).cumsum(2) / torch.arange(1, x.shape[2] + 1)
    return (x * torch.rsqrt(power + 1e-5)).to(x.dtype)


def utterance_rms(x):
    """A streaming model normalises with the statistics of the whole utterance."""
    return (x * torch.rsqrt(up(x).square().mean((1, 2), keepdim=True) + 1e-5)).to(x.dtype)


class SelfAttention(nn.Module):
    batch_first = True

    def __init__(self):
        super().__init__()
        self.attention = seeded(nn.MultiheadAttention(8, 2, batch_first=self.batch_first))

    def forward(self, x):
        return x + self.attention(x, x, x, need_weights=False)[0]


class TimeFirstSelfAttention(SelfAttention):
    """batch_first is left at its default, so the samples attend to each other."""

    batch_first = False


class ResponseNorm(nn.Module):
    """ConvNeXt V2's global response norm, with the channels last."""

    axes = (-1,)

    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.full((6,), 0.1))

    def forward(self, x):
        energy = torch.linalg.vector_norm(x, dim=(1, 2), keepdim=True)
        return x + self.gain * x * (energy / (energy.mean(self.axes, keepdim=True) + 1e-6))


class PooledResponseNorm(ResponseNorm):
    """The mean energy is taken over the batch as well as the channels."""

    axes = (0, -1)


def floored_log_power(x, axes):
    level = (up(x).square() + 1e-10).log10()
    return ((torch.maximum(level, level.amax(axes, keepdim=True) - 8) + 4) / 4).to(x.dtype)


def log_power(x):
    return floored_log_power(x, (1, 2))


def batch_floored_log_power(x):
    """The floor lies 80 dB below the loudest bin of the batch, not of each clip."""
    return floored_log_power(x, (0, 1, 2))


def loud_and_quiet():
    return (torch.randn(3, 8, 16) * torch.tensor([100, 1, 0.01])[:, None, None],)


class Trend(lk.Function):
    """The mean of the last five steps, with the first step repeated before the start."""

    signature = "x: batch time feature"

    def sources(self, wanted, length):
        return np.maximum(wanted, 0)

    def forward(self, inputs):
        (x,) = inputs
        self.index = self.sources(np.arange(x.shape[1])[:, None] - np.arange(5), x.shape[1])
        return x[:, self.index].mean(2)

    def backward(self, inputs, grad_outputs):
        gx = np.zeros_like(inputs[0])
        np.add.at(gx, (slice(None), self.index), grad_outputs[0][:, :, None] / 5)
        return gx


class ReflectedTrend(Trend):
    """The start is padded by reflection, which copies later steps into the past."""

    def sources(self, wanted, length):
        return np.minimum(np.abs(wanted), length - 1)


class ShiftMix(lk.Function):
    """Mixes each token with the one before it."""

    signature = "x: batch time feature, mix: feature"

    def sequences(self, x):
        return x

    def forward(self, inputs):
        x, mix = inputs
        rows = self.sequences(x)
        self.step = np.pad(rows, ((0, 0), (1, 0), (0, 0)))[:, :-1].reshape(x.shape) - x
        return x + mix * self.step

    def backward(self, inputs, grad_outputs):
        (x, mix), (gy,) = inputs, grad_outputs
        later = np.pad(self.sequences(gy * mix), ((0, 0), (0, 1), (0, 0)))[:, 1:]
        return gy * (1 - mix) + later.reshape(x.shape), (gy * self.step).sum((0, 1))


class PackedShiftMix(ShiftMix):
    """The batch is packed into one sequence, so a sample starts from its neighbour's end."""

    def sequences(self, x):
        return x.reshape(1, x.shape[0] * x.shape[1], x.shape[2])


class TokenShift(lk.Link):
    function = ShiftMix

    def __init__(self):
        super().__init__()
        self.mix = lk.Parameter(np.linspace(0.2, 0.8, 4, dtype=np.float32))

    def forward(self, x):
        return self.function()(x, self.mix)


class PackedTokenShift(TokenShift):
    """The shift crosses from one sample to the next."""

    function = PackedShiftMix


def shortened(x, shift):
    batch, length, features = x.shape
    groups = -(-length // 4)
    late = jnp.pad(x, ((0, 0), (shift, 4), (0, 0)))[:, : 4 * groups]
    pooled = jnp.tanh(late.reshape(batch, groups, 4, features).mean(2))
    return x + jnp.repeat(pooled, 4, 1)[:, :length]


def hourglass(x):
    return shortened(x, 3)


def early_hourglass(x):
    """Tokens are shifted by 1 before they are pooled in fours, where 3 is needed."""
    return shortened(x, 1)


def cap(scores):
    return 30 * jnp.tanh(scores / 30)


def causally_masked(scores):
    return jnp.where(jnp.tri(scores.shape[-1], dtype=bool), scores, -1e30)


def logits(k, q):
    return jnp.einsum("bqd,bkd->bqk", q, k) * q.shape[-1] ** -0.5


def capped_attention(kv, q):
    return jax.nn.softmax(causally_masked(cap(logits(kv, q)))) @ kv


def capped_mask_attention(kv, q):
    """The soft cap comes after the mask, and lifts the masked logits back to -30."""
    return jax.nn.softmax(cap(causally_masked(logits(kv, q)))) @ kv


PAIRS = [
    claim("gated dilated conv", tensors((2, 4, 12)), DilatedConv, CentredDilatedConv, causal=2),
    claim(
        "chunked linear attention",
        tensors((2, 128, 8)),
        linear_attention,
        inclusive_linear_attention,
        causal=1,
    ),
    claim(
        "streaming RMS norm",
        tensors((2, 4, 400), dtype=torch.bfloat16),
        running_rms,
        utterance_rms,
        causal=2,
    ),
    claim(
        "batch-first attention",
        tensors((3, 5, 8)),
        SelfAttention,
        TimeFirstSelfAttention,
        independent=0,
    ),
    claim(
        "global response norm",
        tensors((3, 4, 4, 6)),
        ResponseNorm,
        PooledResponseNorm,
        independent=0,
    ),
    claim(
        "log power with a floor",
        tensors((3, 8, 16)),
        log_power,
        batch_floored_log_power,
        witness=loud_and_quiet,
        independent=0,
    ),
    claim("trailing trend", arrays((2, 16, 3), dtype=np.float64), Trend, ReflectedTrend, causal=1),
    claim("token shift", arrays((3, 6, 4)), TokenShift, PackedTokenShift, independent=0),
    claim("hourglass pooling", jax_arrays((2, 12, 4)), hourglass, early_hourglass, causal=1),
    claim(
        "soft cap and causal mask",
        jax_arrays((2, 8, 8), (2, 8, 8)),
        capped_attention,
        capped_mask_attention,
        witness=jax_arrays((32, 8, 8), (32, 8, 8), scale=10),
        causal=1,
    ),
]
