"""Right rewrites that round very differently from their references, and have no wrong twin."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import torch
from torch.nn import functional as F

import layerkit as lk

from .common import arrays, claim, jax_arrays, rewrite, tensors


class KahanRunningSum(lk.Function):
    """More accurate than its reference."""

    signature = "x: batch steps"

    def forward(self, inputs):
        (x,) = inputs
        y, total, lost = np.empty(x.shape, x.dtype), 0, 0
        for t in range(x.shape[1]):
            term = x[:, t] - lost
            y[:, t] = total + term
            total, lost = y[:, t], (y[:, t] - total) - term
        return y

    def backward(self, inputs, grad_outputs):
        return self.forward((grad_outputs[0][:, ::-1],))[:, ::-1]


def plain_autocorrelation(x):
    steps = x.shape[1]
    return np.stack([(x[:, lag:] * x[:, : steps - lag]).sum(1) for lag in range(steps)], 1)


class Autocorrelation(lk.Function):
    """By FFT, so a lag with a tiny sum carries the rounding of the largest."""

    signature = "x: batch steps"

    def forward(self, inputs):
        (x,) = inputs
        steps = x.shape[1]
        self.spectrum = np.fft.rfft(x, 2 * steps)
        return np.fft.irfft(np.abs(self.spectrum) ** 2, 2 * steps)[:, :steps]

    def backward(self, inputs, grad_outputs):
        steps = inputs[0].shape[1]
        response = 2 * np.fft.rfft(grad_outputs[0], 2 * steps).real
        return np.fft.irfft(self.spectrum * response, 2 * steps)[:, :steps]


def plain_pair_interactions(x):
    return np.triu(x[:, :, None] * x[:, None, :], 1).sum((1, 2))


class PairInteractions(lk.Function):
    """A factorisation machine's trick: half the squared sum, less the sum of squares."""

    signature = "x: batch n"

    def forward(self, inputs):
        (x,) = inputs
        return 0.5 * (x.sum(1) ** 2 - np.square(x).sum(1))

    def backward(self, inputs, grad_outputs):
        (x,), (gy,) = inputs, grad_outputs
        return gy[:, None] * (x.sum(1, keepdims=True) - x)


def strassen(a, b):
    """One level of seven products, so an entry's rounding comes from other rows too."""
    if a.shape[1] != b.shape[0]:
        raise ValueError("the inner axes differ")

    def quarters(x):
        x = F.pad(x, (0, x.shape[1] % 2, 0, x.shape[0] % 2))
        return x[0::2, 0::2], x[0::2, 1::2], x[1::2, 0::2], x[1::2, 1::2]

    (a11, a12, a21, a22), (b11, b12, b21, b22) = quarters(a), quarters(b)
    m1, m2, m3 = (a11 + a22) @ (b11 + b22), (a21 + a22) @ b11, a11 @ (b12 - b22)
    m4, m5 = a22 @ (b21 - b11), (a11 + a12) @ b22
    m6, m7 = (a21 - a11) @ (b11 + b12), (a12 - a22) @ (b21 + b22)
    upper = torch.stack([m1 + m4 - m5 + m7, m3 + m5], -1).flatten(1)
    lower = torch.stack([m2 + m4, m1 - m2 + m3 + m6], -1).flatten(1)
    return torch.stack([upper, lower], 1).flatten(0, 1)[: a.shape[0], : b.shape[1]]


def rational_mish(x):
    """Needs one exponential, and neither a logarithm nor a tanh."""
    e = x.clamp(max=20).exp()
    n = e * (e + 2)
    return x * (n / (n + 2))


def plain_kl_estimate(log_ratio):
    """Cancels to noise near zero."""
    return log_ratio.exp() - 1 - log_ratio


def kl_estimate(log_ratio):
    return log_ratio.expm1() - log_ratio


def plain_stick_breaking(logits):
    p = logits.sigmoid()
    return p * F.pad(1 - p, (1, 0), value=1)[..., :-1].cumprod(-1)


def stick_breaking(logits):
    """A running sum of logarithms, where the reference has a running product."""
    passed = F.pad(F.logsigmoid(-logits), (1, 0))[..., :-1].cumsum(-1)
    return (F.logsigmoid(logits) + passed).exp()


def sum_of_the_past(x):
    """The row's total less what is still to come: the future cancels, but for its rounding."""
    to_come = x.flip(1).cumsum(1).flip(1) - x
    return x.sum(1, keepdim=True) - to_come


@jax.jit
def plain_log_cosh(x):
    """Overflows in float32 from 89 on, and rounds to zero near zero."""
    return jnp.log(jnp.cosh(x))


@jax.jit
def log_cosh(x):
    is_near = jnp.abs(x) < 1
    near = jnp.log1p(2 * jnp.sinh(jnp.where(is_near, x, 0) / 2) ** 2)
    return jnp.where(is_near, near, jnp.abs(x) + jnp.log1p(jnp.exp(-2 * jnp.abs(x))) - math.log(2))


@jax.jit
def plain_fourier_features(x):
    return jnp.sin(x[..., None] * jnp.arange(1, 5, dtype=x.dtype))


@jax.jit
def fourier_features(x):
    """Each harmonic follows from the two before it, so no product is rounded before a sine."""
    twice_cos, harmonics = 2 * jnp.cos(x), [jnp.zeros_like(x), jnp.sin(x)]
    for _ in range(3):
        harmonics.append(twice_cos * harmonics[-1] - harmonics[-2])
    return jnp.stack(harmonics[1:], -1)


PAIRS = [
    rewrite(
        "kahan_running_sum",
        inputs=arrays((2, 6)),
        reference=lambda x: x.cumsum(1),
        right=KahanRunningSum(),
        witness=arrays((2, 500), shift=100),
    ),
    rewrite(
        "autocorrelation_by_fft",
        inputs=arrays((2, 6)),
        reference=plain_autocorrelation,
        right=Autocorrelation(),
        witness=arrays((2, 301)),
    ),
    rewrite(
        "factorised_interactions",
        inputs=arrays((3, 5)),
        reference=plain_pair_interactions,
        right=PairInteractions(),
        witness=arrays((3, 200)),
    ),
    rewrite(
        "strassen_product",
        inputs=tensors((4, 6), (6, 5)),
        reference=torch.mm,
        right=strassen,
        witness=tensors((33, 101), (101, 7)),
    ),
    rewrite(
        "rational_mish",
        inputs=tensors((3, 5)),
        reference=F.mish,
        right=rational_mish,
        witness=tensors((3, 50), scale=30),
    ),
    rewrite(
        "kl_estimate_by_expm1",
        inputs=tensors((3, 5)),
        reference=plain_kl_estimate,
        right=kl_estimate,
        witness=tensors((3, 50), scale=0.01),
    ),
    rewrite(
        "stick_breaking_in_log_space",
        inputs=tensors((3, 5)),
        reference=plain_stick_breaking,
        right=stick_breaking,
        witness=tensors((3, 300), shift=-5),
    ),
    claim(
        "past_as_total_less_future",
        inputs=tensors((2, 6)),
        right=sum_of_the_past,
        witness=tensors((2, 100)),
        causal=1,
    ),
    rewrite(
        "stable_log_cosh",
        inputs=jax_arrays((3, 5)),
        reference=plain_log_cosh,
        right=log_cosh,
        witness=jax_arrays((3, 5), scale=100),
    ),
    rewrite(
        "harmonics_by_recurrence",
        inputs=jax_arrays((3, 5)),
        reference=plain_fourier_features,
        right=fourier_features,
        witness=jax_arrays((3, 5), scale=1000),
    ),
]
