"""Layers whose gradient is wrong only at other values than the example's."""

from functools import partial

import numpy as np
import torch

import layerkit as lk

from ..case import Pair
from .common import normal, numpy_agrees, randn, require, tensor, torch_agrees, uniform

pair = partial(Pair, kind="values")


# NumPy


class Huber(lk.Function):
    signature = "prediction: ..., target: ..."
    delta = 12.0

    def forward(self, inputs):
        size = np.abs(inputs[0] - inputs[1])
        return np.where(size <= self.delta, size**2 / 2, self.delta * (size - self.delta / 2))

    def backward(self, inputs, grad_outputs):
        g = grad_outputs[0] * self.slope(inputs[0] - inputs[1])
        return g, -g

    def slope(self, error):
        return np.clip(error, -self.delta, self.delta)


class UnitTailHuber(Huber):
    """Past an error of 12, the slope is 1 in place of delta."""

    def slope(self, error):
        return np.where(np.abs(error) <= self.delta, error, np.sign(error))


class Sinc(lk.Function):
    """sin(x) / x. Backward uses a series near 0, where the quotient cancels."""

    def forward(self, inputs):
        return np.sinc(inputs[0] / np.pi)

    def backward(self, inputs, grad_outputs):
        (x,), (gy,) = inputs, grad_outputs
        small = np.abs(x) < 0.04
        safe = np.where(small, 1, x)
        slope = (np.cos(safe) - np.sin(safe) / safe) / safe
        return gy * np.where(small, self.series(np.where(small, x, 0)), slope)

    def series(self, x):
        return -x / 3 + x**3 / 30 - x**5 / 840


class UndifferentiatedSinc(Sinc):
    """Within 0.04 of zero, the series keeps the coefficients of the value, not of the slope."""

    def series(self, x):
        return -x / 6 + x**3 / 120


class GaussianLoss(lk.Function):
    """The negative log-likelihood of a residual, with a floor of -5 under the log deviation."""

    def forward(self, inputs):
        residual, log_std = inputs
        require(residual.shape == log_std.shape, "the shapes must be the same")
        floored = np.maximum(log_std, -5)
        self.precision = np.exp(-2 * floored)
        return residual**2 * self.precision / 2 + floored

    def backward(self, inputs, grad_outputs):
        (residual, log_std), (gy,) = inputs, grad_outputs
        g_log_std = gy * (1 - residual**2 * self.precision) * (log_std > -5)
        return gy * residual * self.precision, g_log_std


class FloorlessGaussianLoss(GaussianLoss):
    """Backward passes a gradient to a log deviation that is under the floor of -5."""

    def backward(self, inputs, grad_outputs):
        (residual, _), (gy,) = inputs, grad_outputs
        return gy * residual * self.precision, gy * (1 - residual**2 * self.precision)


class Compressor(lk.Function):
    """An audio compressor's curve in decibels, with a soft knee."""

    signature = "level: ..."

    def __init__(self, threshold=-18.0, knee=0.5, ratio=4.0):
        self.threshold, self.knee, self.cut = threshold, knee, 1 - 1 / ratio

    def forward(self, inputs):
        (level,) = inputs
        over = level - self.threshold
        within = np.clip(over + self.knee / 2, 0, self.knee)
        excess = within**2 / (2 * self.knee) + np.maximum(over - self.knee / 2, 0)
        return level - self.cut * excess

    def backward(self, inputs, grad_outputs):
        (level,), (gy,) = inputs, grad_outputs
        return gy * (1 - self.cut * np.clip((level - self.threshold) / self.knee + 0.5, 0, 1))


class HardKneeCompressor(Compressor):
    """Backward has a hard knee, so it is wrong within 0.25 of the threshold of -18."""

    def backward(self, inputs, grad_outputs):
        (level,), (gy,) = inputs, grad_outputs
        return np.where(level > self.threshold, gy * (1 - self.cut), gy)


class Standardise(lk.Function):
    """Backward computes the statistics again, to save memory."""

    def forward(self, inputs):
        (x,) = inputs
        return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)

    def backward(self, inputs, grad_outputs):
        (x,), (gy,) = inputs, grad_outputs
        std = np.sqrt(self.variance(x) + 1e-5)
        y = (x - x.mean(-1, keepdims=True)) / std
        return (gy - gy.mean(-1, keepdims=True) - y * (gy * y).mean(-1, keepdims=True)) / std

    def variance(self, x):
        return x.var(-1, keepdims=True)


class OnePassStandardise(Standardise):
    """Backward's variance is E[x²] - E[x]², which cancels for inputs with a large mean."""

    def variance(self, x):
        return np.maximum((x * x).mean(-1, keepdims=True) - x.mean(-1, keepdims=True) ** 2, 0)


def holds_at_a_large_mean(layer):
    """A shift must leave the float32 gradient as it is, to within the inputs' rounding."""
    x, gy = normal(4, 8, dtype=np.float32), normal(4, 8, seed=1, dtype=np.float32)
    leaves = [lk.Variable(x), lk.Variable(x + 3000)]
    near, far = (lk.grad([layer(leaf)], [leaf], [gy])[0] for leaf in leaves)
    return numpy_agrees(layer, normal(4, 8)) and np.allclose(near, far, atol=1e-2)


# PyTorch


class ClampedSwiGLU(torch.autograd.Function):
    """The gate is capped at 7, and the linear branch is held between -7 and 7."""

    @staticmethod
    def forward(ctx, gate, up):
        ctx.save_for_backward(gate, up)
        capped = gate.clamp(max=7)
        return capped * (1.702 * capped).sigmoid() * (up.clamp(-7, 7) + 1)

    @staticmethod
    def backward(ctx, gy):
        gate, up = ctx.saved_tensors
        g_gate, g_up = swiglu_gradients(gate, up, gy)
        return g_gate * (gate < 7), g_up * (up.abs() < 7)


class OneSidedSwiGLU(ClampedSwiGLU):
    """The linear branch has the gate's one-sided mask, so it gets a gradient below -7."""

    @staticmethod
    def backward(ctx, gy):
        gate, up = ctx.saved_tensors
        g_gate, g_up = swiglu_gradients(gate, up, gy)
        return g_gate * (gate < 7), g_up * (up < 7)


def swiglu_gradients(gate, up, gy):
    gate = gate.clamp(max=7)
    s = (1.702 * gate).sigmoid()
    return gy * (up.clamp(-7, 7) + 1) * s * (1 + 1.702 * gate * (1 - s)), gy * gate * s


SWITCH_ON, CUTOFF = 8.8, 9.0


def switch(r):
    """Return a smooth step from 1 down to 0, and its slope."""
    t = ((r - SWITCH_ON) / (CUTOFF - SWITCH_ON)).clamp(0, 1)
    return 1 - t * t * (3 - 2 * t), 6 * t * (t - 1) / (CUTOFF - SWITCH_ON)


class SwitchedCoulomb(torch.autograd.Function):
    """A softened 1 / r, which is switched off just before the cutoff."""

    @staticmethod
    def forward(ctx, r):
        ctx.save_for_backward(r)
        return switch(r)[0] * (r * r + 0.25).rsqrt()

    @staticmethod
    def backward(ctx, gy):
        (r,) = ctx.saved_tensors
        (value, slope), energy = switch(r), (r * r + 0.25).rsqrt()
        return gy * (slope * energy - value * r * energy**3)


class SwitchedForceCoulomb(SwitchedCoulomb):
    """Backward leaves out the slope of the switch, between 8.8 and 9."""

    @staticmethod
    def backward(ctx, gy):
        (r,) = ctx.saved_tensors
        return -gy * switch(r)[0] * r * (r * r + 0.25) ** -1.5


class LogSumExp(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        require(x.shape[-1], "a row must not be empty")
        ctx.save_for_backward(x)
        return x.logsumexp(-1)

    @staticmethod
    def backward(ctx, gy):
        return gy[..., None] * ctx.saved_tensors[0].softmax(-1)


class EpsilonLogSumExp(LogSumExp):
    """Backward shifts by no less than 0, so its epsilon swamps a row whose mean is below -25."""

    @staticmethod
    def backward(ctx, gy):
        (x,) = ctx.saved_tensors
        e = (x - x.amax(-1, keepdim=True).clamp(min=0)).exp()
        return gy[..., None] * e / (e.sum(-1, keepdim=True) + 1e-12)


class SpeedLimit(torch.autograd.Function):
    """Shortens each vector that is longer than 65."""

    @staticmethod
    def forward(ctx, v):
        length = v.norm(dim=-1, keepdim=True).clamp(min=65)
        ctx.save_for_backward(v, length)
        return v * (65 / length)

    @staticmethod
    def backward(ctx, gy):
        v, length = ctx.saved_tensors
        unit = v / length * (length > 65)
        return (gy - unit * (gy * unit).sum(-1, keepdim=True)) * (65 / length)


class ConstantFactorSpeedLimit(SpeedLimit):
    """Backward takes the factor that shortens a vector longer than 65 for a constant."""

    @staticmethod
    def backward(ctx, gy):
        return gy * (65 / ctx.saved_tensors[1])


PAIRS = [
    pair(
        "huber_tail_past_12",
        inputs=lambda: (normal(4, 3), normal(4, 3, seed=1)),
        right=Huber,
        wrong=UnitTailHuber,
        is_sound=lambda f: numpy_agrees(f, np.array([1.0, 20, -15]), np.zeros(3)),
    ),
    pair(
        "series_near_zero",
        inputs=lambda: (np.array([[0.5, -1.3, 2.1], [-0.7, 0.9, 1.6]]),),
        right=Sinc,
        wrong=UndifferentiatedSinc,
        is_sound=lambda f: numpy_agrees(f, np.array([0.03, -0.02, 0, 1])),
    ),
    pair(
        "log_deviation_under_its_floor",
        inputs=lambda: (normal(4, 2), uniform(-1, 1, 4, 2, seed=1)),
        right=GaussianLoss,
        wrong=FloorlessGaussianLoss,
        is_sound=lambda f: numpy_agrees(f, np.array([0.1, 0.2]), np.array([-6.0, 0.5])),
    ),
    pair(
        "soft_knee_at_minus_18",
        inputs=lambda: (np.array([[-30.0, -12, -6.5, -24], [-3, -40, -15, -9]]),),
        right=Compressor,
        wrong=HardKneeCompressor,
        is_sound=lambda f: numpy_agrees(f, np.array([-30, -18.1, -17.9, -6])),
    ),
    pair(
        "one_pass_variance",
        inputs=lambda: (normal(4, 8, dtype=np.float32),),
        right=Standardise,
        wrong=OnePassStandardise,
        is_sound=holds_at_a_large_mean,
    ),
    pair(
        "swiglu_lower_clamp",
        inputs=lambda: (randn(3, 4), randn(3, 4, seed=1)),
        right=lambda: ClampedSwiGLU,
        wrong=lambda: OneSidedSwiGLU,
        is_sound=lambda f: torch_agrees(f, [1.0, 8, 2], [-9.0, 1, 9]),
    ),
    pair(
        "switch_before_the_cutoff",
        inputs=lambda: (tensor(uniform(1, 5, 10)),),
        right=lambda: SwitchedCoulomb,
        wrong=lambda: SwitchedForceCoulomb,
        is_sound=lambda f: torch_agrees(f, [2, 8.85, 8.9, 10]),
    ),
    pair(
        "logits_with_a_low_mean",
        inputs=lambda: (randn(3, 5),),
        right=lambda: LogSumExp,
        wrong=lambda: EpsilonLogSumExp,
        is_sound=lambda f: torch_agrees(f, normal(3, 5) - 50),
    ),
    pair(
        "norm_limit_at_65",
        inputs=lambda: (randn(4, 3),),
        right=lambda: SpeedLimit,
        wrong=lambda: ConstantFactorSpeedLimit,
        is_sound=lambda f: torch_agrees(f, [[60.0, -50, 10], [1, 2, 3]]),
    ),
]
