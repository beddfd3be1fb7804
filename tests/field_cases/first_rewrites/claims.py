"""Layers that claim to be causal, or to keep their samples apart."""

import math
from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import torch

import layerkit as lk

from .common import arrays, claim, jax_arrays, next_power_of_two, tensors

# PyTorch


def fft_convolution(x, taps, leaves_room=True):
    """The wrong twin's transform has no room for the taps, so lengths near 64 or 128 wrap."""
    steps = x.shape[1]
    if not x.numel():
        return x * taps.sum()
    size = max(next_power_of_two(steps + len(taps) - 1 if leaves_room else steps), 64)
    return torch.fft.irfft(torch.fft.rfft(x, size) * torch.fft.rfft(taps, size), size)[:, :steps]


def block_causal_attention(x, offsets_keys=True):
    """The wrong twin masks by a key's place within its block of 16, which suits the first only."""
    blocks = []
    for start in range(0, x.shape[1], 16):
        queries, keys = x[:, start : start + 16], x[:, : start + 16]
        places = torch.arange(keys.shape[1])
        is_hidden = (places if offsets_keys else places % 16) > places[start:, None]
        scores = (queries @ keys.mT / math.sqrt(x.shape[-1])).masked_fill(is_hidden, -math.inf)
        blocks.append(scores.softmax(-1) @ keys)
    return torch.cat(blocks, 1)


def sorted_experts(x, weights, capacity=None):
    """The wrong twin drops an expert's tokens beyond 64, so one token can push another out."""
    choices = (x @ weights[:, 0].T).argmax(-1)
    y = torch.zeros_like(x)
    for expert, weight in enumerate(weights):
        tokens = (choices == expert).nonzero()[:capacity, 0]
        y = y.index_add(0, tokens, (x[tokens] @ weight).tanh())
    return y


def crowded_experts():
    """All tokens but the first choose expert 1, and moving the first sends it there too."""
    x, weights = torch.rand(80, 3) + 0.1, torch.stack([-torch.eye(3), torch.eye(3)])
    x[0] = -1
    return x, weights


def limit_norms(x, rescales_all=False):
    """Where a sample's norm passes 50, the wrong twin shrinks the whole batch with it."""
    squares = x.square().sum(-1, keepdim=True).clamp(min=2500)
    if rescales_all and len(x):
        squares = squares.amax()
    return x * (50 * squares.rsqrt())


# NumPy


@dataclass
class RunningLogSumExp(lk.Function):
    """Shifts by the whole row's maximum. The wrong twin's epsilon lets that maximum through."""

    eps: float = 0
    signature = "x: batch steps"

    def forward(self, inputs):
        (x,) = inputs
        top = x.max(1, keepdims=True)
        self.is_narrow = bool((top - x < 30).all())
        if not self.is_narrow:
            return np.logaddexp.accumulate(x, 1)
        self.weights = np.exp(x - top)
        self.totals = self.weights.cumsum(1) + self.eps
        return top + np.log(self.totals)

    def backward(self, inputs, grad_outputs):
        (x,), (gy,) = inputs, grad_outputs
        if self.is_narrow:
            tails = (gy / self.totals)[:, ::-1].cumsum(1)[:, ::-1]
            gx = self.weights * tails
            gx[np.arange(len(x)), x.argmax(1)] += self.eps * tails[:, 0]
            return gx
        y, tails = np.logaddexp.accumulate(x, 1), gy.copy()
        for t in reversed(range(x.shape[1] - 1)):
            tails[:, t] += tails[:, t + 1] * np.exp(y[:, t] - y[:, t + 1])
        return tails * np.exp(x - y)


@dataclass
class TrailingSum(lk.Function):
    """Sums four steps from centred prefix sums. The wrong twin adds back four means throughout."""

    counts_steps: bool = True
    signature = "x: batch steps"

    @staticmethod
    def windows(x):
        sums = x.cumsum(1)
        return sums - np.pad(sums, ((0, 0), (4, 0)))[:, :-4]

    def forward(self, inputs):
        (x,) = inputs
        mean = x.mean(1, keepdims=True)
        self.counts = self.windows(np.ones_like(x))
        return self.windows(x - mean) + mean * (self.counts if self.counts_steps else 4)

    def backward(self, inputs, grad_outputs):
        (gy,) = grad_outputs
        gx = self.windows(gy[:, ::-1])[:, ::-1]
        if self.counts_steps:
            return gx
        return gx + (gy * (4 - self.counts)).mean(1, keepdims=True)


@dataclass
class PairedDelay(lk.Function):
    """Two samples share an FFT. The wrong twin's complex Nyquist bin mixes them at even lengths."""

    has_real_nyquist: bool = True
    signature = "x: batch steps"

    def delayed(self, x, delay):
        batch, steps = x.shape
        response = np.exp(-2j * np.pi * delay * np.fft.fftfreq(steps))
        if self.has_real_nyquist and steps % 2 == 0:
            response[steps // 2] = response[steps // 2].real
        rows = np.pad(x, ((0, batch % 2), (0, 0)))
        packed = np.fft.ifft(np.fft.fft(rows[0::2] + 1j * rows[1::2]) * response)
        rows[0::2], rows[1::2] = packed.real, packed.imag
        return rows[:batch]

    def forward(self, inputs):
        return self.delayed(inputs[0], 0.3)

    def backward(self, inputs, grad_outputs):
        return self.delayed(grad_outputs[0], -0.3)


# JAX


@partial(jax.jit, static_argnames="rescales_eps")
def running_norm(x, rescales_eps=True):
    """Scales by the row's peak against overflow. The wrong twin does not scale its epsilon too."""
    peak = jnp.maximum(jnp.abs(x).max(1, keepdims=True), 1)
    eps = 1e-4 / peak / peak if rescales_eps else 1e-4
    return peak * jnp.sqrt(jnp.cumsum(jnp.square(x / peak), 1) + eps)


@partial(jax.jit, static_argnames="floor")
def normalised_linear_attention(x, floor=0.0):
    """The wrong twin adds its epsilon after masking, so each later step weighs 1e-6."""
    features = jax.nn.softplus(x) + 0.1
    weights = jnp.tril(features @ features.mT) + floor
    return weights @ x / weights.sum(-1, keepdims=True)


@partial(jax.jit, static_argnames="gap")
def packed_filter(x, gap=3):
    """All samples are filtered as one sequence. The wrong twin's gaps are one step too short."""
    batch, steps = x.shape
    packed = jnp.pad(x, ((0, 0), (0, gap))).ravel()
    taps = enumerate((0.6, 0.3, 0.09, 0.01))
    y = sum(tap * jnp.pad(packed, (lag, 0))[: len(packed)] for lag, tap in taps)
    return y.reshape(batch, steps + gap)[:, :steps]


@partial(jax.jit, static_argnames="delay")
def hourglass(x, delay=15):
    """Adds the mean of a past patch of 16. The wrong twin's delay is one step too short."""
    batch, steps = x.shape
    patches = -(-steps // 16)
    delayed = jnp.pad(x, ((0, 0), (delay, 16)))[:, : 16 * patches]
    summary = delayed.reshape(batch, patches, 16).mean(-1).at[:, 0].set(0)
    return x + jnp.tanh(summary).repeat(16, 1)[:, :steps]


PAIRS = [
    claim(
        "fft_wraps_near_a_power_of_two",
        inputs=tensors((2, 7), (5,)),
        right=fft_convolution,
        wrong=partial(fft_convolution, leaves_room=False),
        witness=tensors((2, 64), (5,)),
        causal=1,
    ),
    claim(
        "later_blocks_are_unmasked",
        inputs=tensors((2, 6, 4)),
        right=block_causal_attention,
        wrong=partial(block_causal_attention, offsets_keys=False),
        witness=tensors((2, 20, 4)),
        causal=1,
    ),
    claim(
        "expert_capacity_couples_tokens",
        inputs=tensors((6, 3), (2, 3, 3)),
        right=sorted_experts,
        wrong=partial(sorted_experts, capacity=64),
        witness=crowded_experts,
        independent=0,
    ),
    claim(
        "one_large_sample_shrinks_all",
        inputs=tensors((4, 5)),
        right=limit_norms,
        wrong=partial(limit_norms, rescales_all=True),
        witness=tensors((3, 5), scale=100),
        independent=0,
    ),
    claim(
        "epsilon_leaks_the_maximum",
        inputs=arrays((2, 6)),
        right=RunningLogSumExp(),
        wrong=RunningLogSumExp(eps=1e-6),
        causal=1,
    ),
    claim(
        "centring_leaks_into_first_steps",
        inputs=arrays((2, 7)),
        right=TrailingSum(),
        wrong=TrailingSum(counts_steps=False),
        causal=1,
    ),
    claim(
        "nyquist_bin_mixes_paired_samples",
        inputs=arrays((4, 7)),
        right=PairedDelay(),
        wrong=PairedDelay(has_real_nyquist=False),
        witness=arrays((4, 8)),
        independent=0,
    ),
    claim(
        "peak_scaling_leaks_through_epsilon",
        inputs=jax_arrays((2, 6)),
        right=running_norm,
        wrong=partial(running_norm, rescales_eps=False),
        causal=1,
    ),
    claim(
        "epsilon_added_after_the_mask",
        inputs=jax_arrays((2, 5, 3)),
        right=normalised_linear_attention,
        wrong=partial(normalised_linear_attention, floor=1e-6),
        causal=1,
    ),
    claim(
        "packed_samples_touch",
        inputs=jax_arrays((3, 6)),
        right=packed_filter,
        wrong=partial(packed_filter, gap=2),
        independent=0,
    ),
    claim(
        "patch_summary_arrives_early",
        inputs=jax_arrays((2, 8)),
        right=hourglass,
        wrong=partial(hourglass, delay=14),
        witness=jax_arrays((2, 18)),
        causal=1,
    ),
]
