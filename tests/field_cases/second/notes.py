"""Faults that a note reports, since the gradient at the example is right."""

import copy
from functools import partial

import numpy as np
import torch
from torch import nn
from torch.autograd import Function
from torch.nn import functional

import layerkit as lk

from .probes import NUMPY, TORCH, Draw

in_numpy, in_torch = (partial(f.pair, kind="notes") for f in (NUMPY, TORCH))


class Modulate(Function):
    """x * scale + shift. A zero-centred scale has 1 added to it."""

    @staticmethod
    def forward(ctx, x, scale, shift, zero_centred):
        ctx.zero_centred = zero_centred
        ctx.save_for_backward(x, scale)
        return x * (scale + int(zero_centred)) + shift

    @staticmethod
    def backward(ctx, gy):
        x, scale = ctx.saved_tensors
        return gy * (scale + int(ctx.zero_centred)), gy * x, gy, None


class BranchingModulate(Modulate):
    """The branch for a zero-centred scale also adds 1 to x in the scale's gradient."""

    @staticmethod
    def backward(ctx, gy):
        x, scale = ctx.saved_tensors
        if ctx.zero_centred:
            return gy * (scale + 1), gy * (x + 1), gy, None
        return gy * scale, gy * x, gy, None


class Modulation(nn.Module):
    def __init__(self, kernel, zero_centred=False):
        super().__init__()
        self.kernel, self.zero_centred = kernel, zero_centred

    def forward(self, x, scale, shift):
        return self.kernel.apply(x, scale, shift, self.zero_centred)


def is_right_when_zero_centred(module):
    module = copy.deepcopy(module)
    module.zero_centred = True
    return TORCH.agrees(module, tuple(Draw().normal(3, 2, 4)))


def speaker_after_centring(frames, speaker):
    return frames - frames.mean(1, keepdim=True) + speaker[:, None]


def speaker_before_centring(frames, speaker):
    """The speaker's embedding is added before the mean over time is removed, so it cancels."""
    frames = frames + speaker[:, None]
    return frames - frames.mean(1, keepdim=True)


def heeds_the_speaker(layer):
    return bool(layer(torch.zeros(1, 4, 2), torch.ones(1, 2)).abs().sum() > 0.1)


def mish(x):
    return x * functional.softplus(x).tanh()


def rational_mish(x):
    """The square of exp(x) is infinite in float32 from 44.4 on, and the ratio is NaN."""
    e = x.exp()
    n = e * (e + 2)
    return x * (n / (n + 2))


class LearnedWindow(lk.Link):
    def __init__(self):
        super().__init__()
        self.window = lk.Parameter(np.hamming(8).astype(np.float32))

    def forward(self, frames):
        return frames * self.window


class DoubleLearnedWindow(LearnedWindow):
    """The window stays in float64, as NumPy makes it, and widens float32 frames."""

    def __init__(self):
        super().__init__()
        self.window = lk.Parameter(np.hamming(8))


def sum_rows(rows, dtype):
    total = torch.zeros(rows.shape[1:], dtype=dtype)
    for row in rows:
        total += row
    return total.to(rows.dtype)


class BiasRelu(Function):
    @staticmethod
    def forward(ctx, x, bias):
        y = (x + bias).relu()
        ctx.save_for_backward(y)
        return y

    @staticmethod
    def backward(ctx, gy):
        gx = gy * (ctx.saved_tensors[0] > 0)
        return gx, sum_rows(gx, torch.promote_types(gx.dtype, torch.float32))


class NarrowBiasRelu(BiasRelu):
    """The bias's gradient is summed in the input's dtype, and stalls at 256 in bfloat16."""

    @staticmethod
    def backward(ctx, gy):
        gx = gy * (ctx.saved_tensors[0] > 0)
        return gx, sum_rows(gx, gx.dtype)


def counts_1024_rows(function):
    bias = torch.zeros(2, dtype=torch.bfloat16, requires_grad=True)
    function.apply(torch.ones(1024, 2, dtype=torch.bfloat16), bias).sum().backward()
    return bias.grad.tolist() == [1024, 1024]


PAIRS = [
    in_torch(
        "zero_centred_branch",
        example=lambda d: tuple(d.normal(3, 2, 4)),
        right=lambda: Modulation(Modulate),
        wrong=lambda: Modulation(BranchingModulate),
        is_sound=is_right_when_zero_centred,
        note="coverage",
    ),
    in_torch(
        "cancelled_speaker",
        example=lambda d: (d.normal(2, 4, 3), d.normal(2, 3)),
        right=lambda: speaker_after_centring,
        wrong=lambda: speaker_before_centring,
        is_sound=heeds_the_speaker,
        note="unchecked",
    ),
    in_torch(
        "rational_mish",
        example=lambda d: (d.normal(3, 4),),
        right=lambda: mish,
        wrong=lambda: rational_mish,
        is_sound=lambda f: f(torch.tensor(60.0)).item() == 60,
        note="overflow",
    ),
    in_numpy(
        "float64_window",
        example=lambda d: (d.normal(3, 8),),
        dtype=np.float32,
        right=LearnedWindow,
        wrong=DoubleLearnedWindow,
        is_sound=lambda link: link(np.ones((1, 8), np.float32)).dtype == np.float32,
        note="dtype",
    ),
    in_torch(
        "bfloat16_bias_sum",
        example=lambda d: (d.normal(6, 4), d.normal(4)),
        right=lambda: BiasRelu,
        wrong=lambda: NarrowBiasRelu,
        is_sound=counts_1024_rows,
        note="half-precision",
    ),
]
