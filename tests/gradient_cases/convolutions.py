"""Convolutions, filters and pooling."""

from functools import partial

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from .case import Case
from .common import (
    altered,
    at,
    compared,
    given,
    layer,
    mistake,
    moved,
    normal,
    slip,
    spaced,
    zeroed,
)

CASES: list[Case] = []


def windows1d(x):
    return sliding_window_view(np.pad(x, ((0, 0), (0, 0), (1, 1))), 3, axis=2)


def conv1d_forward(x, w):
    """Kernel 3, stride 1, padding 1."""
    return np.einsum("nclk,ock->nol", windows1d(x), w)


def conv1d_grad(x, w, g):
    dx = conv1d_forward(g, w[:, :, ::-1].swapaxes(0, 1))
    return dx, np.einsum("nclk,nol->ock", windows1d(x), g)


conv1d = layer("conv1d", "plain", normal((2, 2, 7), (3, 2, 3)), conv1d_forward, conv1d_grad)
CASES += compared(
    conv1d,
    mistake(
        conv1d, "unflipped", "unflipped", (0,), lambda x, w, g: conv1d_grad(x, w[..., ::-1], g)
    ),
    altered(conv1d, "channels_transposed", "shape", (1,), lambda d: d.swapaxes(0, 1)),
)


def windows2d(x):
    padded = np.pad(x, ((0, 0), (0, 0), (1, 1), (1, 1)))
    return sliding_window_view(padded, (3, 3), axis=(2, 3))[:, :, ::2, ::2]


def conv2d_forward(x, w):
    """Kernel 3x3, stride 2, padding 1."""
    return np.einsum("nchwij,ocij->nohw", windows2d(x), w, optimize=True)


def conv2d_grad(x, w, g, accumulate=True):
    n, c, height, width = x.shape
    dx = np.zeros((n, c, height + 2, width + 2), x.dtype)
    for i, j in np.ndindex(3, 3):
        part = np.einsum("nohw,oc->nchw", g, w[:, :, i, j])
        target = dx[:, :, i : i + height : 2, j : j + width : 2]
        target[...] = target + part if accumulate else part
    return dx[:, :, 1:-1, 1:-1], np.einsum("nchwij,nohw->ocij", windows2d(x), g, optimize=True)


conv2d = layer("conv2d", "plain", normal((2, 2, 6, 5), (3, 2, 3, 3)), conv2d_forward, conv2d_grad)
large_conv = at(conv2d, "large_conv2d", "large", normal((2, 3, 128, 128), (4, 3, 3, 3)))
CASES += compared(
    conv2d,
    mistake(
        conv2d,
        "overwrites",
        "overwrite-not-accumulate",
        (0,),
        partial(conv2d_grad, accumulate=False),
    ),
    large_conv,
    altered(large_conv, "border_row", "sparse-error", (0,), zeroed(np.s_[:, :, -1])),
)


def blur(x):
    padded = np.pad(x, ((0, 0), (1, 1)), mode="reflect")
    return (padded[:, :-2] + 2 * x + padded[:, 2:]) / 4


def blur_grad(x, g, fold=1):
    padded = (
        np.pad(g, ((0, 0), (0, 2))) + 2 * np.pad(g, ((0, 0), (1, 1))) + np.pad(g, ((0, 0), (2, 0)))
    ) / 4
    padded[:, [2, -3]] += fold * padded[:, [0, -1]]
    return padded[:, 1:-1]


reflected_blur = layer("reflected_blur", "border", normal((2, 12)), blur, blur_grad)
CASES += [
    reflected_blur,
    mistake(reflected_blur, "unfolded", "border", (0,), lambda x, g: blur_grad(x, g, 0)),
]


def fft_filter(x, k, conjugate=np.asarray):
    return np.fft.irfft(np.fft.rfft(x, 16) * conjugate(np.fft.rfft(k, 16)))[:8]


def fft_grad(x, k, g, conjugate=np.conj):
    return fft_filter(g, k, conjugate), fft_filter(g, x, conjugate)


fft = layer("fft_convolution", "plain", normal((8,), (8,)), fft_filter, fft_grad)
fft_spike = moved(fft, "spike", lambda x, k: (x * np.where(np.arange(8) == 5, 1e7, 1), k))
CASES += [
    fft,
    slip(fft, "no_conjugate", (0, 1), fft_grad, conjugate=np.asarray),
    fft_spike,
    altered(fft_spike, "flipped_kernel", "slip", (1,), np.flip),
    given(fft, np.float32),
    altered(given(fft, np.float32), "unnormalised", "scale", (0, 1), lambda d: 16 * d),
]

spectrum = layer(
    "power_spectrum",
    "plain",
    normal(8),
    lambda x: np.abs(np.fft.fft(x)) ** 2,
    lambda x, g: 16 * np.fft.ifft(g * np.fft.fft(x)).real,
)
CASES += [spectrum, altered(spectrum, "unnormalised", "scale", (0,), lambda d: d / 8)]

avg_pool = layer(
    "avg_pool",
    "plain",
    normal((2, 4, 6)),
    lambda x: x.reshape(2, 2, 2, 3, 2).mean((2, 4)),
    lambda x, g: g.repeat(2, 1).repeat(2, 2) / 4,
)
CASES += compared(avg_pool, altered(avg_pool, "sums", "scale", (0,), lambda d: 4 * d))


def pool_windows(x):
    """Overlapping 3x3 windows at stride 2."""
    return sliding_window_view(x, (3, 3), axis=(1, 2))[:, ::2, ::2]


def max_pool_grad(x, g, combine=np.add):
    i, j = np.divmod(pool_windows(x).reshape(*g.shape, 9).argmax(-1), 3)
    channel, row, column = np.indices(g.shape)
    d = np.zeros_like(x)
    combine.at(d, (channel, 2 * row + i, 2 * column + j), g)
    return d


max_pool = layer(
    "max_pool",
    "plain",
    lambda rng: (spaced(rng, (2, 5, 5)),),
    lambda x: pool_windows(x).max((-2, -1)),
    max_pool_grad,
)
CASES += compared(
    max_pool,
    # Combining by maximum is right for a one-hot grad_output, unless it is negative.
    mistake(
        max_pool,
        "combines_by_max",
        "negative-grad-output",
        (0,),
        lambda x, g: max_pool_grad(x, g, np.maximum),
    ),
)


def gem_forward(x, p):
    return (x**p).mean(-1) ** (1 / p)


def gem_grad(x, p, g, guard=1e-300):
    y, m = gem_forward(x, p), (x**p).mean(-1)
    with np.errstate(divide="ignore", invalid="ignore"):
        logs = (x**p * np.log(np.maximum(x, guard))).mean(-1)
    return (g * y / m)[:, None] * x ** (p - 1) / x.shape[-1], (
        g * y * (logs / m - np.log(y)) / p
    ).sum()


gem = layer(
    "gem_pooling",
    "plain",
    lambda rng: (rng.uniform(0.1, 2, (3, 6)), np.array(2.5)),
    gem_forward,
    gem_grad,
)
gem_zero = moved(gem, "zeros", lambda x, p: (zeroed(np.s_[:, ::3])(x), p))
CASES += [
    gem,
    altered(gem, "slightly_off", "scale", (1,), lambda d: d * (1 + 3e-5)),
    gem_zero,
    slip(gem_zero, "log_of_zero", (1,), gem_grad, "nan", guard=0),
    altered(gem_zero, "sum_not_mean", "scale", (0,), lambda d: 6 * d),
]
