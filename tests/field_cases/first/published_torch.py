"""Right PyTorch layers in the style of published ones, whose inputs are not free to vary."""

from functools import partial
from itertools import pairwise

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

from ..case import Pair
from .common import normal, positive_definite, randn, require, seeded, tensor, torch_agrees

pair = partial(Pair, kind="published")


# Geometry


def rotate_by_quaternion(q, points):
    """Rotates xyz points by quaternions (w, x, y, z), which need not have a length of 1."""
    require(q.shape[-1] == 4 and q.any(-1).all(), "a quaternion has four numbers, not all zero")
    w, axis = (q / q.norm(dim=-1, keepdim=True)).split([1, 3], -1)
    twist = 2 * torch.linalg.cross(axis, points)
    return points + w * twist + torch.linalg.cross(axis, twist)


def generalised_iou(a, b):
    """For boxes (x1, y1, x2, y2)."""
    require(a.shape == b.shape == (len(a), 4), "a box has four numbers")
    require(all((box[:, 2:] > box[:, :2]).all() for box in (a, b)), "corners must be in order")
    inner = torch.minimum(a[:, 2:], b[:, 2:]) - torch.maximum(a[:, :2], b[:, :2])
    outer = torch.maximum(a[:, 2:], b[:, 2:]) - torch.minimum(a[:, :2], b[:, :2])
    overlap = inner.clamp(min=0).prod(1)
    union = (a[:, 2:] - a[:, :2]).prod(1) + (b[:, 2:] - b[:, :2]).prod(1) - overlap
    return overlap / union - 1 + union / outer.prod(1)


def boxes():
    predicted = [[0.1, 0.2, 0.5, 0.6], [0.3, 0.1, 0.9, 0.4], [0.0, 0.6, 0.2, 0.9]]
    true = [[0.2, 0.1, 0.6, 0.7], [0.4, 0.2, 0.8, 0.5], [0.5, 0.5, 0.7, 0.8]]
    return tensor(predicted), tensor(true)


# Attention


def packed_attention(qkv, cu_seqlens):
    """Causal attention within each of the sequences that are packed into (tokens, 3, size)."""
    bounds = cu_seqlens.tolist()
    require(bounds == sorted(bounds), "cu_seqlens must be sorted")
    require(bounds[0] == 0 and bounds[-1] == len(qkv), "cu_seqlens must span the tokens")
    y = torch.empty(len(qkv), qkv.shape[2], dtype=qkv.dtype)
    for start, stop in pairwise(bounds):
        q, k, v = qkv[start:stop].unbind(1)
        y[start:stop] = F.scaled_dot_product_attention(q, k, v, is_causal=True)
    return y


def decode_step(q, k, v, k_cache, v_cache, filled):
    """Writes one token into a copy of a static cache, and attends to the slots up to it."""
    slots = torch.arange(k_cache.shape[1])
    require(((filled >= 0) & (filled < len(slots))).all(), "the cache must have a free slot")
    here = (slots == filled[:, None])[..., None]
    keys, values = torch.where(here, k[:, None], k_cache), torch.where(here, v[:, None], v_cache)
    scores = (keys * q[:, None]).sum(-1) * q.shape[-1] ** -0.5
    weights = scores.masked_fill(slots > filled[:, None], -torch.inf).softmax(-1)
    return (weights[..., None] * values).sum(1), keys, values


def decode_inputs():
    token = [randn(2, 4, seed=seed) for seed in range(3)]
    return *token, randn(2, 6, 4), randn(2, 6, 4, seed=1), tensor([3, 1])


class WindowAttention(nn.Module):
    """Swin's attention within windows of 4 tokens, with a learned bias for each distance."""

    def __init__(self):
        super().__init__()
        self.qkv = nn.Linear(6, 18, bias=False)
        self.bias = nn.Parameter(torch.randn(7) / 10)
        self.register_buffer("distance", torch.arange(4)[:, None] - torch.arange(4) + 3)

    def forward(self, x):
        require(x.shape[1] % 4 == 0, "the windows must tile the sequence")
        q, k, v = self.qkv(x).unflatten(1, (x.shape[1] // 4, 4)).chunk(3, -1)
        scores = q @ k.mT * 6**-0.5 + self.bias[self.distance]
        return (scores.softmax(-1) @ v).flatten(1, 2)


# Discrete choices


class TopTwoExperts(nn.Module):
    """Mixtral's routing: each token goes to the best two of four experts."""

    def __init__(self):
        super().__init__()
        self.router = nn.Linear(5, 4)
        self.experts = nn.ModuleList(nn.Linear(5, 5) for _ in range(4))

    def forward(self, x):
        scores, chosen = self.router(x).topk(2)
        gates, y = scores.softmax(-1), torch.zeros_like(x)
        for index, expert in enumerate(self.experts):
            token, slot = torch.where(chosen == index)
            y = y.index_add(0, token, gates[token, slot, None] * expert(x[token]).tanh())
        return y


class VectorQuantiser(nn.Module):
    """Returns the nearest codes with a straight-through gradient, and VQ-VAE's two losses."""

    def __init__(self):
        super().__init__()
        self.codes = nn.Parameter(torch.randn(6, 3))

    def forward(self, z):
        with torch.no_grad():
            nearest = (z[:, None] - self.codes).square().sum(-1).argmin(1)
        codes = self.codes[nearest]
        loss = (codes - z.detach()).square() + 0.25 * (codes.detach() - z).square()
        return z + (codes - z).detach(), loss.sum(1)


def passes_straight_through(module):
    z = (module.codes[:2].detach() + 0.01).requires_grad_()
    y, loss = module(z)
    gz, g_codes = torch.autograd.grad(y.sum() + loss.sum(), [z, module.codes])
    known = [(y, module.codes[:2]), (gz, 1.005), (g_codes[:2], -0.02), (g_codes[2:], 0)]
    return all((value - expected).abs().max() < 1e-5 for value, expected in known)


# Probabilities


class Mahalanobis(torch.autograd.Function):
    """xᵀ Σ⁻¹ x for each row, by the Cholesky factor of the symmetric part of Σ."""

    @staticmethod
    def forward(ctx, x, covariance):
        require(covariance.shape == (x.shape[1],) * 2, "the covariance must fit the rows")
        factor = torch.linalg.cholesky((covariance + covariance.T) / 2)
        solved = torch.cholesky_solve(x.T, factor).T
        ctx.save_for_backward(solved)
        return (x * solved).sum(1)

    @staticmethod
    def backward(ctx, gy):
        (solved,) = ctx.saved_tensors
        weighted = gy[:, None] * solved
        return 2 * weighted, -weighted.T @ solved


def distillation_loss(logits, teacher):
    """The KL divergence from a teacher's probabilities, at a temperature of 2."""
    require((teacher > 0).all(), "the teacher's probabilities must be positive")
    return 4 * (teacher * (teacher.log() - (logits / 2).log_softmax(-1))).sum(-1)


def crf_log_partition(emissions, transitions, lengths):
    """The forward algorithm of a linear-chain CRF, over padded sequences."""
    require(((lengths > 0) & (lengths <= emissions.shape[1])).all(), "a length is out of range")
    require(emissions.shape[2], "there must be a tag")
    alpha = emissions[:, 0]
    for t in range(1, max(lengths.tolist(), default=0)):
        step = (alpha[:, :, None] + transitions).logsumexp(1) + emissions[:, t]
        alpha = torch.where(t < lengths[:, None], step, alpha)
    return alpha.logsumexp(1)


# Windows, scratch memory, precision and caches


class LogSpectrogram(nn.Module):
    """The log power in Hann windows of 8 samples, with a hop of 3."""

    def __init__(self):
        super().__init__()
        self.register_buffer("window", torch.hann_window(8), persistent=False)

    def forward(self, x):
        spectrum = torch.fft.rfft(x.unfold(-1, 8, 3) * self.window)
        return (spectrum.real.square() + spectrum.imag.square()).log1p()


class GatedScan(torch.autograd.Function):
    """h[t] = sigmoid(gate[t]) h[t - 1] + x[t], in buffers from empty() that are fully written."""

    @staticmethod
    def forward(ctx, x, gate):
        require(x.shape == gate.shape, "the shapes must be the same")
        keep, states = gate.sigmoid(), torch.empty(len(x) + 1, *x.shape[1:], dtype=x.dtype)
        states[0] = 0
        for t in range(len(x)):
            states[t + 1] = keep[t] * states[t] + x[t]
        ctx.save_for_backward(keep, states)
        return states[1:].clone()

    @staticmethod
    def backward(ctx, gy):
        keep, states = ctx.saved_tensors
        gx, carry = torch.empty_like(keep), 0
        for t in reversed(range(len(gy))):
            gx[t] = gy[t] + carry
            carry = keep[t] * gx[t]
        return gx, gx * states[:-1] * keep * (1 - keep)


class Float32Norm(nn.Module):
    """Llama's RMS normalisation, which is done in float32 whatever the input's dtype."""

    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(8))

    def forward(self, x):
        h = x.float()
        return self.weight * (h * (h.square().mean(-1, keepdim=True) + 1e-6).rsqrt()).to(x.dtype)


class CachedAlibi(nn.Module):
    """A causal softmax with ALiBi's bias for two heads, which is kept until the length changes."""

    def __init__(self):
        super().__init__()
        self.cached = None

    def forward(self, scores):
        _, heads, queries, keys = scores.shape
        require(heads == 2 and queries <= keys, "there are two heads, and a key for each query")
        key = queries, keys, scores.dtype
        if self.cached is None or self.cached[0] != key:
            ahead = (torch.arange(keys) - torch.arange(keys - queries, keys)[:, None]).to(key[2])
            bias = torch.stack([ahead / 16, ahead / 256]).masked_fill(ahead > 0, -torch.inf)
            self.cached = key, bias
        return (scores + self.cached[1]).softmax(-1)


def entry(name, layer, inputs, **settings):
    """A right layer that is labelled by finite differences at its example, in float64."""

    def is_sound(f):
        arrays = [(t.double() if t.is_floating_point() else t).numpy() for t in inputs()]
        return torch_agrees(f, *arrays, **settings)

    return pair(name, inputs=inputs, right=layer, is_sound=is_sound)


PAIRS = [
    entry(
        "quaternion_rotation",
        lambda: rotate_by_quaternion,
        lambda: (F.normalize(randn(3, 4)), randn(3, 3)),
    ),
    entry("generalised_iou", lambda: generalised_iou, boxes),
    entry(
        "packed_attention",
        lambda: packed_attention,
        lambda: (randn(7, 3, 4), tensor(np.int32([0, 3, 5, 7]))),
    ),
    entry("static_kv_cache", lambda: decode_step, decode_inputs),
    entry("window_attention", seeded(WindowAttention), lambda: (randn(2, 8, 6),)),
    entry("top_two_experts", seeded(TopTwoExperts), lambda: (randn(6, 5),)),
    pair(
        "vector_quantiser",
        inputs=lambda: (randn(5, 3),),
        right=seeded(VectorQuantiser),
        is_sound=passes_straight_through,
    ),
    entry("mahalanobis", lambda: Mahalanobis, lambda: (randn(4, 3), tensor(positive_definite(3)))),
    entry(
        "distillation",
        lambda: distillation_loss,
        lambda: (randn(3, 5), tensor(normal(3, 5, seed=1)).softmax(-1)),
    ),
    entry(
        "crf_log_partition",
        lambda: crf_log_partition,
        lambda: (randn(2, 5, 3), randn(3, 3), tensor([5, 3])),
    ),
    entry("log_spectrogram", LogSpectrogram, lambda: (randn(2, 20),)),
    entry("gated_scan", lambda: GatedScan, lambda: (randn(5, 2, 3), randn(5, 2, 3, seed=1))),
    entry("float32_rms_norm", Float32Norm, lambda: (randn(3, 8),), step=3e-3, tolerance=1e-3),
    entry("cached_alibi", CachedAlibi, lambda: (randn(2, 2, 4, 4),)),
]
