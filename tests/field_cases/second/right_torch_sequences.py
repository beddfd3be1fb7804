"""Right PyTorch layers from language, speech and state-space models."""

from functools import partial

import numpy as np
import torch
from torch import nn
from torch.autograd import Function
from torch.nn import functional

from .probes import TORCH

entry = partial(TORCH.pair, kind="right-only")


class Float32RmsNorm(Function):
    """Computes in float32 whatever it is given, and casts back."""

    @staticmethod
    def forward(ctx, x, weight):
        scale = (x.float().square().mean(-1, keepdim=True) + 1e-6).rsqrt()
        ctx.save_for_backward(x, weight, scale)
        return (x.float() * scale * weight.float()).to(x.dtype)

    @staticmethod
    def backward(ctx, gy):
        x, weight, scale = ctx.saved_tensors
        unit, g = x.float() * scale, gy.float() * weight.float()
        gx = scale * (g - unit * (g * unit).mean(-1, keepdim=True))
        return gx.to(x.dtype), (gy.float() * unit).sum_to_size(weight.shape).to(weight.dtype)


class PackedSwiGlu(Function):
    """The last axis holds the gate and then the value."""

    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        gate, value = x.unflatten(-1, (2, x.shape[-1] // 2)).unbind(-2)
        return functional.silu(gate) * value

    @staticmethod
    def backward(ctx, gy):
        gate, value = ctx.saved_tensors[0].chunk(2, -1)
        s = gate.sigmoid()
        return torch.cat([gy * value * s * (1 + gate * (1 - s)), gy * gate * s], -1)


class ZeroOrderHold(Function):
    """The input gain (1 - exp(-dt a)) / a with a = rate², by a series where dt a is small."""

    @staticmethod
    def forward(ctx, dt, rate):
        z = dt * rate**2
        small = z.abs() < 0.03
        safe = z.masked_fill(small, 1)
        series = 1 - z / 2 + z**2 / 6 - z**3 / 24 + z**4 / 120 - z**5 / 720
        ratio = torch.where(small, series, -(-safe).expm1() / safe)
        series = -1 / 2 + z / 3 - z**2 / 8 + z**3 / 30 - z**4 / 144
        slope = torch.where(small, series, ((-safe).exp() - ratio) / safe)
        ctx.save_for_backward(dt, rate, z, slope)
        return dt * ratio

    @staticmethod
    def backward(ctx, gy):
        dt, rate, z, slope = ctx.saved_tensors
        g_rate = gy * dt**2 * slope * 2 * rate
        return (gy * (-z).exp()).sum_to_size(dt.shape), g_rate.sum_to_size(rate.shape)


def doubling_scan(keep, x):
    """h[t] = keep[t] h[t - 1] + x[t] along axis 1, in log-many rounds."""
    keep, x, reach = keep.clone(), x.clone(), 1
    while reach < x.shape[1]:
        x[:, reach:] = x[:, reach:] + keep[:, reach:] * x[:, :-reach]
        keep[:, reach:] = keep[:, reach:] * keep[:, :-reach]
        reach *= 2
    return x


class GatedScan(Function):
    @staticmethod
    def forward(ctx, gates, x):
        keep = gates.sigmoid()
        h = doubling_scan(keep, x)
        ctx.save_for_backward(keep, h)
        return h

    @staticmethod
    def backward(ctx, gh):
        keep, h = ctx.saved_tensors
        gx = doubling_scan(keep.roll(-1, 1).flip(1), gh.flip(1)).flip(1)
        before = torch.cat([torch.zeros_like(h[:, :1]), h[:, :-1]], 1)
        return gx * before * keep * (1 - keep), gx


class TopTwoGates(Function):
    """The renormalised weights of each token's two best experts, the best first."""

    @staticmethod
    def forward(ctx, logits):
        best, experts = logits.topk(2, dim=1)
        gates = best.softmax(1)
        ctx.shape = logits.shape
        ctx.save_for_backward(gates, experts)
        return gates

    @staticmethod
    def backward(ctx, gy):
        gates, experts = ctx.saved_tensors
        g_best = gates * (gy - (gy * gates).sum(1, keepdim=True))
        return gy.new_zeros(ctx.shape).scatter(1, experts, g_best)


class GroupedMatmul(Function):
    """Tokens come sorted by expert, and ``counts`` says how many each one has."""

    @staticmethod
    def forward(ctx, x, weights, counts):
        ctx.counts = counts.tolist()
        ctx.save_for_backward(x, weights)
        return torch.cat([p @ w for p, w in zip(x.split(ctx.counts), weights, strict=True)])

    @staticmethod
    def backward(ctx, gy):
        x, weights = ctx.saved_tensors
        gx, g_weights, start = torch.empty_like(x), torch.empty_like(weights), 0
        for expert, count in enumerate(ctx.counts):
            rows = slice(start, start + count)
            gx[rows], g_weights[expert] = gy[rows] @ weights[expert].T, x[rows].T @ gy[rows]
            start += count
        return gx, g_weights, None


class CachedCausalConvolution(Function):
    """A depthwise convolution that takes and returns the last taps - 1 frames."""

    @staticmethod
    def forward(ctx, x, cache, weight):
        joined = torch.cat([cache, x], 2)
        ctx.save_for_backward(joined, weight)
        ctx.sizes = [cache.shape[2], x.shape[2]]
        y = (joined.unfold(2, weight.shape[1], 1) * weight[:, None]).sum(3)
        return y, joined[:, :, x.shape[2] :].clone()

    @staticmethod
    def backward(ctx, gy, g_next):
        joined, weight = ctx.saved_tensors
        g_joined = functional.pad(g_next, (ctx.sizes[1], 0))
        for tap in range(weight.shape[1]):
            g_joined[:, :, tap : tap + gy.shape[2]] += gy * weight[:, tap, None]
        g_cache, gx = g_joined.split(ctx.sizes, 2)
        return gx, g_cache, (joined.unfold(2, weight.shape[1], 1) * gy[..., None]).sum((0, 2))


class PackedAttention(Function):
    """Attention within each of the sequences that cumulative lengths mark out."""

    @staticmethod
    def forward(ctx, qkv, boundaries):
        q, k, v = qkv.unbind(1)
        sequence = torch.repeat_interleave(boundaries.diff())
        scores = q @ k.T * q.shape[1] ** -0.5
        p = scores.masked_fill(sequence[:, None] != sequence, -torch.inf).softmax(1)
        ctx.save_for_backward(qkv, p)
        return p @ v

    @staticmethod
    def backward(ctx, gy):
        qkv, p = ctx.saved_tensors
        q, k, v = qkv.unbind(1)
        gp = gy @ v.T
        gs = p * (gp - (p * gp).sum(1, keepdim=True)) * q.shape[1] ** -0.5
        return torch.stack([gs @ k, gs.T @ q, p.T @ gy], 1), None


def hadamard(x):
    n, span = x.shape[-1], 1
    while span < n:
        a, b = x.unflatten(-1, (n // (2 * span), 2, span)).unbind(-2)
        x, span = torch.stack([a + b, a - b], -2).flatten(-3), 2 * span
    return x * n**-0.5


class HadamardRotation(Function):
    """Spreads outliers before quantisation. The width is a power of two."""

    @staticmethod
    def forward(ctx, x):
        return hadamard(x)

    @staticmethod
    def backward(ctx, gy):
        return hadamard(gy)


class NibbleLinear(Function):
    """Each byte holds two 4-bit weights, and each group of 4 weights has a scale."""

    @staticmethod
    def forward(ctx, x, packed, scales):
        levels = torch.stack([packed & 15, packed >> 4], 2).to(x.dtype) - 8
        levels = levels.reshape(*scales.shape, 4)
        weight = (levels * scales[..., None]).flatten(1)
        ctx.save_for_backward(x, levels, weight)
        return x @ weight.T

    @staticmethod
    def backward(ctx, gy):
        x, levels, weight = ctx.saved_tensors
        return gy @ weight, None, ((gy.T @ x).reshape(levels.shape) * levels).sum(2)


class Snake(Function):
    """x + sin²(a x) / a for each channel, written with sinc so that a may be zero."""

    @staticmethod
    def forward(ctx, x, alpha):
        phase = alpha[:, None] * x
        sinc = torch.sinc(phase / torch.pi)
        ctx.save_for_backward(x, phase, sinc)
        return x + x * phase.sin() * sinc

    @staticmethod
    def backward(ctx, gy):
        x, phase, sinc = ctx.saved_tensors
        g_alpha = gy * x**2 * sinc * (2 * phase.cos() - sinc)
        return gy * (1 + (2 * phase).sin()), g_alpha.sum((0, 2))


class CachedRotary(nn.Module):
    """Interleaved rotary positions from float32 tables for up to 64 steps."""

    def __init__(self, width):
        super().__init__()
        angles = torch.arange(64.0)[:, None] * 1e4 ** -(torch.arange(0, width, 2) / width)
        self.register_buffer("cos", angles.cos(), persistent=False)
        self.register_buffer("sin", angles.sin(), persistent=False)

    def forward(self, x, positions):
        cos, sin = self.cos[positions].to(x.dtype), self.sin[positions].to(x.dtype)
        even, odd = x[..., ::2], x[..., 1::2]
        return torch.stack([even * cos - odd * sin, even * sin + odd * cos], -1).flatten(-2)


PAIRS = [
    entry(
        "float32_rms_norm",
        example=lambda d: (d.normal(2, 3, 8), d.normal(8)),
        probe={"step": 3e-3, "tolerance": 2e-3},
        right=lambda: Float32RmsNorm,
    ),
    entry("packed_swiglu", example=lambda d: (d.normal(3, 8),), right=lambda: PackedSwiGlu),
    entry(
        "zero_order_hold",
        example=lambda d: (d.uniform(0.001, 0.1, 3, 4), d.uniform(0.5, 2, 4)),
        right=lambda: ZeroOrderHold,
    ),
    entry(
        "doubling_scan",
        example=lambda d: (d.normal(2, 6, 3), d.normal(2, 6, 3)),
        witness=lambda d: (d.normal(1, 37, 2), d.normal(1, 37, 2)),
        right=lambda: GatedScan,
    ),
    entry("top_two_gates", example=lambda d: (d.normal(5, 4),), right=lambda: TopTwoGates),
    entry(
        "grouped_matmul",
        example=lambda d: (d.normal(7, 4), d.normal(3, 4, 2), np.array([3, 0, 4])),
        right=lambda: GroupedMatmul,
    ),
    entry(
        "cached_causal_convolution",
        example=lambda d: (d.normal(2, 3, 6), d.normal(2, 3, 3), d.normal(3, 4)),
        witness=lambda d: (d.normal(2, 3, 1), d.normal(2, 3, 3), d.normal(3, 4)),
        right=lambda: CachedCausalConvolution,
    ),
    entry(
        "packed_attention",
        example=lambda d: (d.normal(7, 3, 4), np.array([0, 3, 4, 7], np.int32)),
        right=lambda: PackedAttention,
    ),
    entry("hadamard_rotation", example=lambda d: (d.normal(3, 8),), right=lambda: HadamardRotation),
    entry(
        "nibble_linear",
        example=lambda d: (
            d.normal(3, 8),
            d.integers(256, 5, 4).astype(np.uint8),
            d.uniform(0.02, 0.1, 5, 2),
        ),
        right=lambda: NibbleLinear,
    ),
    entry(
        "snake", example=lambda d: (d.normal(2, 3, 5), d.uniform(0.5, 1.5, 3)), right=lambda: Snake
    ),
    entry(
        "cached_rotary",
        example=lambda d: (d.normal(2, 5, 8), np.arange(3, 8)),
        right=lambda: CachedRotary(8),
    ),
]
