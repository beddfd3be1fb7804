"""Faults at an empty mask row, an end label or a shared array, and memory never written."""

from unittest import mock

import numpy as np
import torch
from torch.autograd import Function

import layerkit as lk

from .probes import NUMPY, TORCH, Draw

# Masks


def length_mask(*lengths):
    return np.arange(5) < np.array(lengths)[:, None]


class AttentivePool(lk.Function):
    """Padding scores -1e9, so a row that is all padding gives the plain mean."""

    signature = "scores: batch t, frames: batch t d, mask: bool batch t"

    def forward(self, inputs):
        scores, frames, mask = inputs
        filled = np.where(mask, scores, -1e9)
        e = np.exp(filled - filled.max(axis=1, keepdims=True))
        self.p = e / e.sum(axis=1, keepdims=True)
        return np.einsum("bt,btd->bd", self.p, frames)

    def filled_gradients(self, frames, gy):
        gp = np.einsum("bd,btd->bt", gy, frames)
        g_filled = self.p * (gp - (gp * self.p).sum(axis=1, keepdims=True))
        return g_filled, self.p[..., None] * gy[:, None]

    def backward(self, inputs, grad_outputs):
        g_filled, g_frames = self.filled_gradients(inputs[1], *grad_outputs)
        return g_filled * inputs[2], g_frames, None


class TrustingAttentivePool(AttentivePool):
    """Backward counts on padding having no weight, which fails in an all-False row."""

    def backward(self, inputs, grad_outputs):
        return *self.filled_gradients(inputs[1], *grad_outputs), None


class PillarMax(Function):
    """The largest features among a pillar's real points; zeros for an empty pillar."""

    @staticmethod
    def forward(ctx, x, mask):
        top, winners = x.masked_fill(~mask[..., None], -torch.inf).max(1)
        occupied = mask.any(1, keepdim=True)
        ctx.shape = x.shape
        ctx.save_for_backward(winners, occupied)
        return top.masked_fill(~occupied, 0)

    @staticmethod
    def backward(ctx, gy):
        winners, occupied = ctx.saved_tensors
        return gy.new_zeros(ctx.shape).scatter(1, winners[:, None], (gy * occupied)[:, None]), None


class GhostPillarMax(PillarMax):
    """An empty pillar sends its gradient to its first slot."""

    @staticmethod
    def backward(ctx, gy):
        winners, _ = ctx.saved_tensors
        return gy.new_zeros(ctx.shape).scatter(1, winners[:, None], gy[:, None]), None


# Labels


def sigmoid(x):
    return np.exp(-np.logaddexp(0, -x))


class SurvivalLoss(lk.Function):
    """The negative log-likelihood of an event in a bin. The last bin has no hazard of its own."""

    signature = "logits: batch bins, event: int[bins] batch"

    def forward(self, inputs):
        logits, event = inputs
        bins = np.arange(logits.shape[1])
        self.survived = bins < event[:, None]
        self.struck = (bins == event[:, None]) & (bins < len(bins) - 1)
        terms = self.survived * np.logaddexp(0, logits) + self.struck * np.logaddexp(0, -logits)
        return terms.sum(axis=1)

    def backward(self, inputs, grad_outputs):
        (logits, _), (gy,) = inputs, grad_outputs
        slope = self.survived * sigmoid(logits) - self.struck * sigmoid(-logits)
        return gy[:, None] * slope, None


class LastHazardSurvivalLoss(SurvivalLoss):
    """Backward gives the last label a hazard term that forward leaves out."""

    def backward(self, inputs, grad_outputs):
        (logits, event), (gy,) = inputs, grad_outputs
        slope = self.survived * sigmoid(logits)
        rows = np.arange(len(event))
        slope[rows, event] -= sigmoid(-logits[rows, event])
        return gy[:, None] * slope, None


def centre_gradients(ctx, gy, counted):
    gaps, labels = ctx.saved_tensors
    g = gy[:, None] * gaps
    return g, g.new_zeros(ctx.shape).index_add(0, labels[counted], -g[counted]), None


class CentreLoss(Function):
    """Half the squared distance to the class's centre. A label of -1 is ignored."""

    @staticmethod
    def forward(ctx, features, centres, labels):
        gaps = (features - centres[labels]) * (labels >= 0)[:, None]
        ctx.shape = centres.shape
        ctx.save_for_backward(gaps, labels)
        return gaps.square().sum(1) / 2

    @staticmethod
    def backward(ctx, gy):
        return centre_gradients(ctx, gy, ctx.saved_tensors[1] >= 0)


class PositiveCentreLoss(CentreLoss):
    """Backward ignores label 0 as well, so the first centre never moves."""

    @staticmethod
    def backward(ctx, gy):
        return centre_gradients(ctx, gy, ctx.saved_tensors[1] > 0)


# One array for two inputs


class BilinearPool(lk.Function):
    """The sum over places of the outer products of two feature maps."""

    def forward(self, inputs):
        a, b = inputs
        return a.T @ b

    def backward(self, inputs, grad_outputs):
        (a, b), (gy,) = inputs, grad_outputs
        return b @ gy.T, a @ gy


class ShortcutBilinearPool(BilinearPool):
    """When both maps are one array, backward takes the upstream gradient to be symmetric."""

    def backward(self, inputs, grad_outputs):
        (a, b), (gy,) = inputs, grad_outputs
        gb = a @ gy
        return gb if a.ctypes.data == b.ctypes.data else b @ gy.T, gb


class FusedGate(Function):
    """value * sigmoid(gate), as in the gated units of speech models."""

    @staticmethod
    def forward(ctx, value, gate):
        ctx.save_for_backward(value, gate)
        return value * gate.sigmoid()

    @staticmethod
    def backward(ctx, gy):
        value, gate = ctx.saved_tensors
        s = gate.sigmoid()
        return gy * s, gy * value * s * (1 - s)


class PooledFusedGate(FusedGate):
    """Gradient buffers are keyed by address, so one array given twice shares a buffer."""

    @staticmethod
    def backward(ctx, gy):
        value, gate = ctx.saved_tensors
        buffers, s = {t.data_ptr(): torch.zeros_like(t) for t in (value, gate)}, gate.sigmoid()
        g_value = buffers[value.data_ptr()].add_(gy * s)
        return g_value, buffers[gate.data_ptr()].add_(gy * value * s * (1 - s))


def takes_one_array_twice(framework):
    def is_sound(layer):
        call = getattr(layer, "apply", layer) if isinstance(layer, type) else layer
        return framework.agrees(lambda x: call(x, x), [Draw().normal(5, 4)])

    return is_sound


# Memory that is never written


class PatchEmbedding(lk.Function):
    """Projects patches of 4 samples. Samples after the last whole patch are dropped."""

    def forward(self, inputs):
        x, weight = inputs
        count = x.shape[1] // 4
        self.patches = x[:, : 4 * count].reshape(len(x), count, 4)
        return self.patches @ weight

    def fill(self, gx, weight, gy):
        used = 4 * gy.shape[1]
        gx[:, :used] = (gy @ weight.T).reshape(len(gx), used)
        return gx, np.einsum("bpk,bpd->kd", self.patches, gy)

    def backward(self, inputs, grad_outputs):
        x, weight = inputs
        return self.fill(np.zeros(x.shape, x.dtype), weight, *grad_outputs)


class UnwrittenPatchEmbedding(PatchEmbedding):
    """The gradient of the dropped samples is whatever the memory held."""

    def backward(self, inputs, grad_outputs):
        x, weight = inputs
        return self.fill(np.empty(x.shape, x.dtype), weight, *grad_outputs)


def expert_gradients(ctx, gy, g_weights):
    x, weights, experts = ctx.saved_tensors
    for expert in experts.unique():
        g_weights[expert] = x[experts == expert].T @ gy[experts == expert]
    return torch.einsum("to,tio->ti", gy, weights[experts]), g_weights, None


class ExpertLinear(Function):
    @staticmethod
    def forward(ctx, x, weights, experts):
        ctx.save_for_backward(x, weights, experts)
        return torch.einsum("ti,tio->to", x, weights[experts])

    @staticmethod
    def backward(ctx, gy):
        weights = ctx.saved_tensors[1]
        return expert_gradients(ctx, gy, torch.zeros(weights.shape, dtype=gy.dtype))


class UnwrittenExpertLinear(ExpertLinear):
    """The gradient of an expert that gets no token is never written."""

    @staticmethod
    def backward(ctx, gy):
        weights = ctx.saved_tensors[1]
        return expert_gradients(ctx, gy, torch.empty(weights.shape, dtype=gy.dtype))


def rotate_into(out, x, sign):
    """Rotates the first 16 channels, or as many pairs as there are, by their position."""
    half = min(x.shape[-1], 16) // 2
    rates = 100 ** -(torch.arange(half, dtype=x.dtype) / 8)
    angles = sign * torch.arange(x.shape[-2], dtype=x.dtype)[:, None] * rates
    a, b = x[..., :half], x[..., half : 2 * half]
    out[..., :half] = a * angles.cos() - b * angles.sin()
    out[..., half : 2 * half] = a * angles.sin() + b * angles.cos()
    return out


class PartialRotary(Function):
    @staticmethod
    def forward(ctx, x):
        return rotate_into(x.clone(), x, 1)

    @staticmethod
    def backward(ctx, gy):
        return rotate_into(gy.clone(), gy, -1)


class UnwrittenPartialRotary(PartialRotary):
    """Backward never writes the channels that are not rotated."""

    @staticmethod
    def backward(ctx, gy):
        return rotate_into(torch.empty(gy.shape, dtype=gy.dtype), gy, -1)


def agrees_in_dirty_memory(framework, module, witness):
    """Labels by differences while the module's ``empty`` hands out NaN."""

    def is_sound(layer):
        empty = module.empty

        def dirty(*args, **kwargs):
            array = empty(*args, **kwargs)
            if "float" in str(array.dtype):
                array[...] = np.nan
            return array

        values = witness(Draw())
        with mock.patch.object(module, "empty", dirty):
            return framework.agrees(layer, values)

    return is_sound


PAIRS = [
    NUMPY.pair(
        "uniform_padding_row",
        kind="masks",
        example=lambda d: (d.normal(3, 5), d.normal(3, 5, 4), length_mask(5, 3, 2)),
        witness=lambda d: (d.normal(3, 5), d.normal(3, 5, 4), length_mask(5, 0, 2)),
        right=AttentivePool,
        wrong=TrustingAttentivePool,
    ),
    TORCH.pair(
        "empty_pillar",
        kind="masks",
        example=lambda d: (d.normal(3, 5, 4), length_mask(2, 5, 3)),
        witness=lambda d: (d.normal(3, 5, 4), length_mask(2, 0, 3)),
        right=lambda: PillarMax,
        wrong=lambda: GhostPillarMax,
    ),
    NUMPY.pair(
        "last_survival_bin",
        kind="labels",
        example=lambda d: (d.normal(4, 6), np.array([1, 3, 0, 2])),
        witness=lambda d: (d.normal(4, 6), np.array([1, 5, 0, 2])),
        right=SurvivalLoss,
        wrong=LastHazardSurvivalLoss,
    ),
    TORCH.pair(
        "first_centre",
        kind="labels",
        example=lambda d: (d.normal(4, 3), d.normal(6, 3), np.array([2, 5, 1, 2])),
        witness=lambda d: (d.normal(4, 3), d.normal(6, 3), np.array([0, 5, -1, 0])),
        right=lambda: CentreLoss,
        wrong=lambda: PositiveCentreLoss,
    ),
    NUMPY.pair(
        "self_bilinear_shortcut",
        kind="aliasing",
        example=lambda d: (d.normal(5, 4), d.normal(5, 4)),
        is_sound=takes_one_array_twice(NUMPY),
        right=BilinearPool,
        wrong=ShortcutBilinearPool,
    ),
    TORCH.pair(
        "buffers_by_address",
        kind="aliasing",
        example=lambda d: (d.normal(3, 4), d.normal(3, 4)),
        is_sound=takes_one_array_twice(TORCH),
        right=lambda: FusedGate,
        wrong=lambda: PooledFusedGate,
    ),
    NUMPY.pair(
        "unwritten_patch_tail",
        kind="memory",
        example=lambda d: (d.normal(2, 12), d.normal(4, 5)),
        is_sound=agrees_in_dirty_memory(NUMPY, np, lambda d: (d.normal(2, 14), d.normal(4, 5))),
        right=PatchEmbedding,
        wrong=UnwrittenPatchEmbedding,
    ),
    TORCH.pair(
        "unwritten_idle_expert",
        kind="memory",
        example=lambda d: (d.normal(6, 4), d.normal(3, 4, 2), np.array([0, 2, 1, 1, 0, 2])),
        is_sound=agrees_in_dirty_memory(
            TORCH, torch, lambda d: (d.normal(3, 4), d.normal(3, 4, 2), np.array([0, 2, 0]))
        ),
        right=lambda: ExpertLinear,
        wrong=lambda: UnwrittenExpertLinear,
    ),
    TORCH.pair(
        "unwritten_rotary_tail",
        kind="memory",
        example=lambda d: (d.normal(2, 5, 8),),
        is_sound=agrees_in_dirty_memory(TORCH, torch, lambda d: (d.normal(2, 5, 24),)),
        right=lambda: PartialRotary,
        wrong=lambda: UnwrittenPartialRotary,
    ),
]
