"""Faults that a note reports, since the gradient at the example is right."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import nn

import layerkit as lk

from ..case import Pair
from .common import normal, numpy_agrees, randn, require, seeded, torch_agrees

pair = partial(Pair, kind="notes")


@dataclass
class Variance(lk.Function):
    unbiased: bool = False
    signature = "x: batch n"

    def forward(self, inputs):
        (x,) = inputs
        require(x.shape[1] > self.unbiased, "a row is too short")
        self.centred = x - x.mean(1, keepdims=True)
        return (self.centred**2).sum(1) / (x.shape[1] - self.unbiased)

    def backward(self, inputs, grad_outputs):
        (x,), (gy,) = inputs, grad_outputs
        return 2 * gy[:, None] * self.centred / (x.shape[1] - self.unbiased)


class BranchingVariance(Variance):
    """The branch for ``unbiased``, which the example leaves off, inverts Bessel's correction."""

    def backward(self, inputs, grad_outputs):
        (x,), (gy,) = inputs, grad_outputs
        n = x.shape[1]
        gx = 2 * gy[:, None] * self.centred / n
        if self.unbiased:
            gx = gx * (n - 1) / n
        return gx


class ScaledResidual(torch.autograd.Function):
    """skip + tanh(x), divided by √2 if ``rescale`` is set."""

    @staticmethod
    def forward(ctx, x, skip, rescale=False):
        ctx.save_for_backward(x)
        ctx.rescale = rescale
        return (skip + x.tanh()) * 0.5 ** (rescale / 2)

    @staticmethod
    def backward(ctx, gy):
        g = gy * 0.5 ** (ctx.rescale / 2)
        return g * (1 - ctx.saved_tensors[0].tanh() ** 2), g, None


class BranchingResidual(ScaledResidual):
    """The branch for ``rescale``, which the example leaves off, forgets the skip path."""

    @staticmethod
    def backward(ctx, gy):
        gx = gy * (1 - ctx.saved_tensors[0].tanh() ** 2)
        if ctx.rescale:
            gx = gx * 0.5**0.5
        return gx, gy, None


def rescales_both_paths(function):
    return torch_agrees(lambda x, s: function.apply(x, s, True), normal(3, 4), normal(3, 4, seed=1))


class LowRankAdapter(nn.Module):
    """A residual bottleneck, with both of its matrices drawn at random."""

    def __init__(self):
        super().__init__()
        self.down = nn.Parameter(torch.randn(4, 2) / 2)
        self.up = nn.Parameter(torch.randn(2, 4) / 2)

    def forward(self, x):
        return x + (x @ self.down).tanh() @ self.up


class DeadAdapter(LowRankAdapter):
    """Both matrices start at zero, so neither ever gets a gradient."""

    def __init__(self):
        super().__init__()
        nn.init.zeros_(self.down)
        nn.init.zeros_(self.up)


def every_parameter_learns(module):
    grads = torch.autograd.grad(module(randn(3, 4)).square().sum(), list(module.parameters()))
    return all(g.any() for g in grads)


class LogCosh(lk.Function):
    def forward(self, inputs):
        (x,) = inputs
        return np.logaddexp(x, -x) - x.dtype.type(np.log(2))

    def backward(self, inputs, grad_outputs):
        return grad_outputs[0] * np.tanh(inputs[0])


class LiteralLogCosh(LogCosh):
    """In float32, cosh is infinite from 90 on."""

    def forward(self, inputs):
        return np.log(np.cosh(inputs[0]))


class Modulation(lk.Link):
    """A scale and a shift for each channel."""

    def __init__(self):
        super().__init__()
        self.scale = lk.Parameter(np.full(4, 0.5, np.float32))
        self.shift = lk.Parameter(np.zeros(4, np.float32))

    def forward(self, x):
        return x * (1 + self.scale) + self.shift


class WideningModulation(Modulation):
    """The shift has NumPy's default dtype, and turns float32 inputs into float64."""

    def __init__(self):
        super().__init__()
        self.shift = lk.Parameter(np.zeros(4))


class AddBias(torch.autograd.Function):
    """The bias's gradient is summed row by row, in float32 or better."""

    @staticmethod
    def forward(ctx, x, bias):
        return x + bias

    @staticmethod
    def backward(ctx, gy):
        return gy, sum_rows(gy, torch.promote_types(gy.dtype, torch.float32))


class NarrowAddBias(AddBias):
    """The sum is kept in the gradient's dtype: in bfloat16, 1,024 rows of ones give 256."""

    @staticmethod
    def backward(ctx, gy):
        return gy, sum_rows(gy, gy.dtype)


def sum_rows(rows, dtype):
    total = torch.zeros(rows.shape[1:], dtype=dtype)
    for row in rows:
        total += row
    return total.to(rows.dtype)


def counts_to_1024(function):
    bias = torch.zeros(2, dtype=torch.bfloat16, requires_grad=True)
    function.apply(torch.ones(1024, 2, dtype=torch.bfloat16), bias).sum().backward()
    return bias.grad.tolist() == [1024, 1024]


PAIRS = [
    pair(
        "unbiased_branch",
        inputs=lambda: (normal(3, 5),),
        right=Variance,
        wrong=BranchingVariance,
        is_sound=lambda f: numpy_agrees(replace(f, unbiased=True), normal(3, 5)),
        note="coverage",
    ),
    pair(
        "rescale_branch",
        inputs=lambda: (randn(3, 4), randn(3, 4, seed=1)),
        right=lambda: ScaledResidual,
        wrong=lambda: BranchingResidual,
        is_sound=rescales_both_paths,
        note="coverage",
    ),
    pair(
        "adapter_of_two_zeros",
        inputs=lambda: (randn(3, 4),),
        right=seeded(LowRankAdapter),
        wrong=seeded(DeadAdapter),
        is_sound=every_parameter_learns,
        note="unchecked",
    ),
    pair(
        "log_cosh_overflow",
        inputs=lambda: (normal(3, 4, dtype=np.float32),),
        right=LogCosh,
        wrong=LiteralLogCosh,
        is_sound=lambda f: np.allclose(f(np.float32([95, -95])).data, 95 - np.log(2)),
        note="overflow",
    ),
    pair(
        "default_dtype_shift",
        inputs=lambda: (normal(3, 4, dtype=np.float32),),
        right=Modulation,
        wrong=WideningModulation,
        is_sound=lambda link: link(np.ones((2, 4), np.float32)).dtype == np.float32,
        note="dtype",
    ),
    pair(
        "bias_summed_in_bfloat16",
        inputs=lambda: (randn(5, 3), randn(3)),
        right=lambda: AddBias,
        wrong=lambda: NarrowAddBias,
        is_sound=counts_to_1024,
        note="half-precision",
    ),
]
