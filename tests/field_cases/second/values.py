"""Gradients that are right at the example's values and wrong at others."""

import math
from functools import partial

import jax.numpy as jnp
import numpy as np
import torch
from torch.autograd import Function

import layerkit as lk

from .probes import JAX, NUMPY, TORCH

in_numpy, in_torch, in_jax = (partial(f.pair, kind="values") for f in (NUMPY, TORCH, JAX))


class SrgbToLinear(lk.Function):
    signature = "colour: ... 3"

    def forward(self, inputs):
        (c,) = inputs
        return np.where(c <= 0.04045, c / 12.92, ((np.maximum(c, 0) + 0.055) / 1.055) ** 2.4)

    def in_toe(self, c):
        return c <= 0.04045

    def backward(self, inputs, grad_outputs):
        (c,), (gy,) = inputs, grad_outputs
        slope = 2.4 / 1.055 * ((np.maximum(c, 0) + 0.055) / 1.055) ** 1.4
        return gy * np.where(self.in_toe(c), 1 / 12.92, slope)


class EncoderToeSrgb(SrgbToLinear):
    """Backward takes the encoder's threshold, so it is wrong between 0.003 and 0.04."""

    def in_toe(self, c):
        return c <= 0.0031308


class WingLoss(lk.Function):
    """A landmark loss: logarithmic up to an error of 10, and linear beyond."""

    def forward(self, inputs):
        size = np.abs(inputs[0] - inputs[1])
        return np.where(size < 10, 10 * np.log1p(size / 2), size - 10 + 10 * math.log(6))

    def backward(self, inputs, grad_outputs):
        error, (gy,) = inputs[0] - inputs[1], grad_outputs
        g = gy * np.sign(error) * np.where(abs(error) < 10, 10 / (2 + abs(error)), 1)
        return g, -g


class UnsignedWingLoss(WingLoss):
    """The linear branch lacks its sign, which shows at errors below -10."""

    def backward(self, inputs, grad_outputs):
        error, (gy,) = inputs[0] - inputs[1], grad_outputs
        g = gy * np.where(abs(error) < 10, 10 * np.sign(error) / (2 + abs(error)), 1)
        return g, -g


class Compressor(lk.Function):
    """The static curve of a 4:1 audio compressor, in decibels, with a soft knee."""

    threshold, knee = -18.0, 2.0

    def forward(self, inputs):
        (level,) = inputs
        over = level - self.threshold + self.knee / 2
        inside = np.clip(over, 0, self.knee)
        return level - 0.75 * (inside**2 / (2 * self.knee) + np.maximum(over - self.knee, 0))

    def backward(self, inputs, grad_outputs):
        (level,), (gy,) = inputs, grad_outputs
        return gy * (1 - 0.75 * np.clip((level - self.threshold) / self.knee + 0.5, 0, 1))


class HardKneeCompressor(Compressor):
    """Backward takes the knee to be hard, which is wrong between -19 and -17 dB."""

    def backward(self, inputs, grad_outputs):
        (level,), (gy,) = inputs, grad_outputs
        return np.where(level > self.threshold, gy / 4, gy)


class AffineCoupling(lk.Function):
    """Returns the transformed half and its log-determinant, with the log-scale in [-7, 3]."""

    signature = "x: batch n, log_scale: batch n, shift: batch n"

    def forward(self, inputs):
        x, log_scale, shift = inputs
        kept = np.clip(log_scale, -7, 3)
        self.scale = np.exp(kept)
        return x * self.scale + shift, kept.sum(axis=1)

    def backward(self, inputs, grad_outputs):
        (x, log_scale, _), (gy, g_logdet) = inputs, grad_outputs
        free = (log_scale > -7) & (log_scale < 3)
        return gy * self.scale, (gy * x * self.scale + g_logdet[:, None]) * free, gy


class LeakingAffineCoupling(AffineCoupling):
    """The log-determinant's gradient passes the lower clamp, at log-scales below -7."""

    def backward(self, inputs, grad_outputs):
        (x, log_scale, _), (gy, g_logdet) = inputs, grad_outputs
        g_kept = gy * x * self.scale * (log_scale > -7) + g_logdet[:, None]
        return gy * self.scale, g_kept * (log_scale < 3), gy


def norm_gradient(gy, centred, variance):
    scale = (variance + 1e-5).rsqrt()
    unit = centred * scale
    return scale * (gy - gy.mean(-1, keepdim=True) - unit * (gy * unit).mean(-1, keepdim=True))


class UtteranceNorm(Function):
    """Gives each feature zero mean and unit variance over time."""

    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        centred = x - x.mean(-1, keepdim=True)
        return centred * (centred.square().mean(-1, keepdim=True) + 1e-5).rsqrt()

    @staticmethod
    def backward(ctx, gy):
        (x,) = ctx.saved_tensors
        centred = x - x.mean(-1, keepdim=True)
        return norm_gradient(gy, centred, centred.square().mean(-1, keepdim=True))


class OnePassUtteranceNorm(UtteranceNorm):
    """Backward's variance is a float32 difference of moments, which cancels at a large mean."""

    @staticmethod
    def backward(ctx, gy):
        (x,) = ctx.saved_tensors
        first, second = (m.float().mean(-1, keepdim=True) for m in (x, x * x))
        variance = (second - first**2).clamp_min(0).to(x.dtype)
        return norm_gradient(gy, x - x.mean(-1, keepdim=True), variance)


LARGEST_GROWTH = math.log(1000 / 16)


class DecodeBoxes(Function):
    """Applies (dx, dy, dw, dh) to anchors given as (x, y, w, h)."""

    @staticmethod
    def forward(ctx, anchors, deltas):
        growth = deltas[:, 2:].clamp_max(LARGEST_GROWTH).exp()
        ctx.save_for_backward(anchors, deltas, growth)
        centres = anchors[:, :2] + deltas[:, :2] * anchors[:, 2:]
        return torch.cat([centres, anchors[:, 2:] * growth], 1)

    @staticmethod
    def backward(ctx, gy):
        g_anchors, g_deltas = unclamped_box_gradients(ctx, gy)
        g_deltas[:, 2:] *= ctx.saved_tensors[1][:, 2:] < LARGEST_GROWTH
        return g_anchors, g_deltas


def unclamped_box_gradients(ctx, gy):
    (anchors, deltas, growth), g_centre, g_size = ctx.saved_tensors, gy[:, :2], gy[:, 2:]
    g_anchors = torch.cat([g_centre, g_centre * deltas[:, :2] + g_size * growth], 1)
    return g_anchors, torch.cat([g_centre, g_size * growth], 1) * anchors[:, 2:].repeat(1, 2)


class UnclampedDecodeBoxes(DecodeBoxes):
    """Backward forgets that dw and dh are clamped at 4.135."""

    @staticmethod
    def backward(ctx, gy):
        return unclamped_box_gradients(ctx, gy)


def splat_gradients(ctx, gy):
    opacity, colours, light = ctx.saved_tensors
    alpha = opacity.clamp_max(0.99)
    g_weights = (colours * gy[:, None]).sum(2)
    shares = g_weights * alpha * light
    behind = shares.flip(1).cumsum(1).flip(1) - shares
    g_alpha = g_weights * light - behind / (1 - alpha)
    return g_alpha * opacity * (1 - opacity), (alpha * light)[..., None] * gy[:, None]


class BlendSplats(Function):
    """Blends splats from front to back. No alpha is above 0.99."""

    @staticmethod
    def forward(ctx, logits, colours):
        opacity = logits.sigmoid()
        alpha = opacity.clamp_max(0.99)
        light = (1 - alpha).cumprod(1) / (1 - alpha)
        ctx.save_for_backward(opacity, colours, light)
        return ((alpha * light)[..., None] * colours).sum(1)

    @staticmethod
    def backward(ctx, gy):
        g_logits, g_colours = splat_gradients(ctx, gy)
        return g_logits * (ctx.saved_tensors[0] < 0.99), g_colours


class UncappedBlendSplats(BlendSplats):
    """A capped alpha still gets a gradient, at logits above 4.6."""

    @staticmethod
    def backward(ctx, gy):
        return splat_gradients(ctx, gy)


class LatentDivergence(Function):
    """The KL term of an autoencoder whose log-variance is clamped to [-30, 10]."""

    @staticmethod
    def forward(ctx, mean, log_variance):
        ctx.save_for_backward(mean, log_variance)
        kept = log_variance.clamp(-30, 10)
        return (mean**2 + kept.expm1() - kept).sum(1) / 2

    @staticmethod
    def backward(ctx, gy):
        mean, log_variance = ctx.saved_tensors
        kept = log_variance.clamp(-30, 10)
        return gy[:, None] * mean, gy[:, None] * kept.expm1() / 2 * (kept == log_variance)


class SymmetricLatentDivergence(LatentDivergence):
    """Backward takes the clamp to be symmetric, so it gives zero between -30 and -10."""

    @staticmethod
    def backward(ctx, gy):
        mean, log_variance = ctx.saved_tensors
        kept = log_variance.clamp(-10, 10)
        return gy[:, None] * mean, gy[:, None] * kept.expm1() / 2 * (kept == log_variance)


class SwitchedPotential(Function):
    """A softened Coulomb energy that is switched off smoothly between distances of 7.5 and 8."""

    @staticmethod
    def forward(ctx, r):
        t = ((r - 7.5) / 0.5).clamp(0, 1)
        energy, switch = (1 + r**2).rsqrt(), 1 - t**2 * (3 - 2 * t)
        ctx.save_for_backward(r, t, energy, switch)
        return energy * switch

    @staticmethod
    def backward(ctx, gy):
        r, t, energy, switch = ctx.saved_tensors
        return gy * (-r * energy**3 * switch - energy * 12 * t * (1 - t))


class ConstantSwitchPotential(SwitchedPotential):
    """The force lacks the slope of the switch, between 7.5 and 8."""

    @staticmethod
    def backward(ctx, gy):
        r, _, energy, switch = ctx.saved_tensors
        return gy * -r * energy**3 * switch


def compact_kernel(offsets):
    """A particle's weight, which falls to zero at a radius of 6."""
    room = 1 - (offsets**2).sum(-1) / 36
    return jnp.where(room > 0, jnp.where(room > 0, room, 1) ** 2.5, 0)


def single_where_kernel(offsets):
    """The unused branch is NaN beyond a radius of 6, and so is the gradient."""
    room = 1 - (offsets**2).sum(-1) / 36
    return jnp.where(room > 0, room**2.5, 0)


PAIRS = [
    in_numpy(
        "srgb_toe",
        example=lambda d: (d.uniform(0.1, 0.9, 4, 3),),
        witness=lambda d: (d.uniform(0.01, 0.03, 4, 3),),
        right=SrgbToLinear,
        wrong=EncoderToeSrgb,
    ),
    in_numpy(
        "wing_loss_sign",
        example=lambda d: (d.normal(3, 5, 2), d.normal(3, 5, 2)),
        witness=lambda d: (d.normal(3, 5, 2), 15 + d.normal(3, 5, 2)),
        right=WingLoss,
        wrong=UnsignedWingLoss,
    ),
    in_numpy(
        "compressor_knee",
        example=lambda d: (d.uniform(-12, 0, 2, 6),),
        witness=lambda d: (d.uniform(-20, -16, 2, 6),),
        right=Compressor,
        wrong=HardKneeCompressor,
    ),
    in_numpy(
        "logdet_below_clamp",
        example=lambda d: (d.normal(3, 4), d.normal(3, 4) / 2, d.normal(3, 4)),
        witness=lambda d: (d.normal(3, 4), d.uniform(-12, 5, 3, 4), d.normal(3, 4)),
        right=AffineCoupling,
        wrong=LeakingAffineCoupling,
    ),
    in_torch(
        "one_pass_variance",
        example=lambda d: (d.normal(2, 3, 8),),
        witness=lambda d: (1000 + d.normal(2, 3, 8),),
        right=lambda: UtteranceNorm,
        wrong=lambda: OnePassUtteranceNorm,
    ),
    in_torch(
        "box_growth_clamp",
        example=lambda d: (d.uniform(1, 9, 5, 4), 0.2 * d.normal(5, 4)),
        witness=lambda d: (d.uniform(1, 9, 5, 4), d.uniform(3, 6, 5, 4)),
        right=lambda: DecodeBoxes,
        wrong=lambda: UnclampedDecodeBoxes,
    ),
    in_torch(
        "splat_alpha_cap",
        example=lambda d: (d.normal(2, 5), d.uniform(0, 1, 2, 5, 3)),
        witness=lambda d: (d.uniform(3, 6, 4, 5), d.uniform(0, 1, 4, 5, 3)),
        right=lambda: BlendSplats,
        wrong=lambda: UncappedBlendSplats,
    ),
    in_torch(
        "lopsided_clamp",
        example=lambda d: (d.normal(3, 4), d.normal(3, 4)),
        witness=lambda d: (d.normal(3, 4), d.uniform(-40, 0, 3, 4)),
        right=lambda: LatentDivergence,
        wrong=lambda: SymmetricLatentDivergence,
    ),
    in_torch(
        "cutoff_switch",
        example=lambda d: (d.uniform(0.8, 4, 10),),
        witness=lambda d: (d.uniform(7.3, 8.2, 10),),
        right=lambda: SwitchedPotential,
        wrong=lambda: ConstantSwitchPotential,
    ),
    in_jax(
        "single_where",
        example=lambda d: (d.normal(5, 3),),
        witness=lambda d: (5 * d.normal(5, 3),),
        right=lambda: compact_kernel,
        wrong=lambda: single_where_kernel,
    ),
]
