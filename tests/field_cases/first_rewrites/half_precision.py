"""Kernels whose examples are in float16 or bfloat16."""

import math
from dataclasses import dataclass
from functools import partial, wraps

import jax
import jax.numpy as jnp
import numpy as np
import torch
from torch.nn import functional as F

import layerkit as lk

from .common import arrays, jax_arrays, next_power_of_two, padding_mask, rewrite, tensors

FLOAT16, BFLOAT16 = 3e-3, 2e-2  # what the labels allow for rounding


def accumulator(x):
    return x.to(torch.promote_types(x.dtype, torch.float32))


def only_for(dtype, kernel):
    """Return a kernel that was compiled for one dtype, and refuses every other."""

    @wraps(kernel)
    def guarded(*inputs):
        if any(x.dtype != dtype for x in inputs):
            raise ValueError(f"this kernel takes only {dtype}")
        return kernel(*inputs)

    return guarded


def plain_add_norm(x, residual, gain):
    total = x + residual
    return F.rms_norm(total, gain.shape, gain, eps=1e-5), total


def fused_add_norm(x, residual, gain, returns_sum=True):
    """The wrong twin hands on the old residual, not the sum, as its second output."""
    total = accumulator(x) + residual
    unit = total * (total.square().mean(-1, keepdim=True) + 1e-5).rsqrt()
    return unit.to(x.dtype) * gain, total.to(x.dtype) if returns_sum else residual.clone()


def plain_geglu(x):
    if x.shape[-1] % 2:
        raise ValueError("the width must be even")
    value, gate = x.chunk(2, -1)
    return value * F.gelu(gate, approximate="tanh")


def fused_geglu(x, interleaved=False):
    """The wrong twin reads values and gates in turn, where they lie in two halves."""
    if x.shape[-1] % 2:
        raise ValueError("the width must be even")
    wide = accumulator(x)
    value, gate = (wide[..., 0::2], wide[..., 1::2]) if interleaved else wide.chunk(2, -1)
    inner = gate * (1 + 0.044715 * gate * gate) * math.sqrt(8 / math.pi)
    return (value * gate * inner.sigmoid()).to(x.dtype)


def plain_positions(x):
    steps, width = x.shape[-2:]
    channels = torch.arange(width, dtype=torch.float64)
    angles = torch.arange(steps)[:, None] / 10000 ** (channels // 2 * 2 / width)
    return x + torch.where(channels % 2 == 0, angles.sin(), angles.cos()).to(x.dtype)


def add_positions(x, counts_narrowly=False):
    """The wrong twin counts the steps in the input's dtype: bfloat16 has no odd number past 256."""
    wide = accumulator(x)
    steps, width = x.shape[-2:]
    channels = torch.arange(width, dtype=wide.dtype)
    places = torch.arange(steps).to(x.dtype if counts_narrowly else wide.dtype)
    rates = (channels // 2 * (-2 * math.log(10000) / width)).exp()
    return (wide + (places[:, None] * rates + channels % 2 * (math.pi / 2)).sin()).to(x.dtype)


def flash_attention(q, k, v, scales_by_padded_width=False):
    """The wrong twin scales by the width of a head after padding it to a power of two."""
    if k.shape[-2] != v.shape[-2]:
        raise ValueError("each key needs a value")
    width = next_power_of_two(q.shape[-1]) if scales_by_padded_width else q.shape[-1]
    queries = accumulator(q) * (math.log2(math.e) / math.sqrt(width))
    top, total, y = None, 0, 0
    for keys, values in zip(k.split(64, -2), v.split(64, -2), strict=True):
        scores = queries @ accumulator(keys).mT
        peak = scores.amax(-1, keepdim=True)
        if top is not None:
            peak = torch.maximum(peak, top)
            total, y = total * (top - peak).exp2(), y * (top - peak).exp2()
        top, weights = peak, (scores - peak).exp2()
        total = total + weights.sum(-1, keepdim=True)
        y = y + accumulator(weights.to(v.dtype)) @ accumulator(values)
    return (y / total).to(q.dtype)


def plain_root_mean_square(x):
    return (accumulator(x).square().mean(-1) + 1e-4).sqrt().to(x.dtype)


def root_mean_square(x, squares_narrowly=False):
    """The wrong twin squares before it widens, so float16 overflows from 256 on."""
    squares = accumulator(x * x) if squares_narrowly else accumulator(x) ** 2
    total = sum(block.sum(-1) for block in squares.split(128, -1))
    return (total * (1 / x.shape[-1]) + 1e-4).sqrt().to(x.dtype)


def plain_log_mean_exp(x):
    """Overflows in float16 from 11 on."""
    return np.log(np.exp(x).mean(-1))


@dataclass
class LogMeanExp(lk.Function):
    """The wrong twin divides by the length after padding it to whole vectors of 8."""

    counts_padding: bool = False
    signature = "x: ... n"

    def forward(self, inputs):
        (x,) = inputs
        wide, n = x.astype(np.promote_types(x.dtype, np.float32)), x.shape[-1]
        top = wide.max(-1, keepdims=True)
        weights = np.exp(wide - top)
        total = weights.sum(-1, keepdims=True)
        self.shares = weights / total
        count = n + -n % 8 if self.counts_padding else n
        return (top + np.log(total / count))[..., 0].astype(x.dtype)

    def backward(self, inputs, grad_outputs):
        return (grad_outputs[0][..., None] * self.shares).astype(inputs[0].dtype)


@jax.jit
def plain_sentence_pool(x, mask):
    return (x * mask[..., None]).sum(1) / jnp.maximum(mask.sum(1), 1)[:, None]


@partial(jax.jit, static_argnames="assumes_prefix")
def sentence_pool(x, mask, assumes_prefix=False):
    """The wrong twin turns the mask into lengths, which holds only for padding on the right."""
    wide, lengths = jnp.promote_types(x.dtype, jnp.float32), mask.sum(1, keepdims=True)
    if assumes_prefix:
        mask = jnp.arange(mask.shape[1]) < lengths
    weights = mask.astype(wide) / jnp.maximum(lengths, 1).astype(wide)
    return jnp.einsum("bt,btc->bc", weights, x.astype(wide)).astype(x.dtype)


def sentence_inputs(mask):
    return lambda: (*jax_arrays((3, 5, 4), dtype=jnp.bfloat16)(), jnp.asarray(mask))


@jax.jit
def plain_soft_cap(x):
    return 30 * jnp.tanh(x / 30)


@partial(jax.jit, static_argnames="clips")
def soft_cap(x, clips=False):
    """The wrong twin clips at the cap, which is the same only for small logits."""
    wide = x.astype(jnp.promote_types(x.dtype, jnp.float32))
    if clips:
        return wide.clip(-30, 30).astype(x.dtype)
    sign = jnp.where(wide < 0, -1, 1)
    fall = jnp.expm1(wide * sign * (-1 / 15))
    return (-30 * sign * fall / (2 + fall)).astype(x.dtype)


PAIRS = [
    rewrite(
        "float16_only_norm_returns_old_residual",
        inputs=tensors((3, 8), (3, 8), (8,), dtype=torch.float16),
        reference=plain_add_norm,
        right=only_for(torch.float16, fused_add_norm),
        wrong=only_for(torch.float16, partial(fused_add_norm, returns_sum=False)),
        tolerance=FLOAT16,
    ),
    rewrite(
        "bfloat16_only_geglu_interleaves",
        inputs=tensors((3, 8), dtype=torch.bfloat16),
        reference=plain_geglu,
        right=only_for(torch.bfloat16, fused_geglu),
        wrong=only_for(torch.bfloat16, partial(fused_geglu, interleaved=True)),
        tolerance=BFLOAT16,
    ),
    rewrite(
        "positions_counted_in_bfloat16",
        inputs=tensors((2, 5, 4), dtype=torch.bfloat16),
        reference=plain_positions,
        right=add_positions,
        wrong=partial(add_positions, counts_narrowly=True),
        witness=tensors((2, 300, 4), dtype=torch.bfloat16),
        tolerance=BFLOAT16,
    ),
    rewrite(
        "float16_attention_scaled_by_padded_width",
        inputs=tensors((2, 3, 8), (2, 5, 8), (2, 5, 8), dtype=torch.float16),
        reference=F.scaled_dot_product_attention,
        right=flash_attention,
        wrong=partial(flash_attention, scales_by_padded_width=True),
        witness=tensors((2, 3, 5), (2, 70, 5), (2, 70, 5), dtype=torch.float16),
        tolerance=FLOAT16,
    ),
    rewrite(
        "squares_overflow_in_float16",
        inputs=tensors((3, 6), dtype=torch.float16),
        reference=plain_root_mean_square,
        right=root_mean_square,
        wrong=partial(root_mean_square, squares_narrowly=True),
        witness=tensors((3, 6), dtype=torch.float16, scale=1000),
        tolerance=FLOAT16,
    ),
    rewrite(
        "float16_mean_counts_padding",
        inputs=arrays((3, 8), dtype=np.float16),
        reference=plain_log_mean_exp,
        right=LogMeanExp(),
        wrong=LogMeanExp(counts_padding=True),
        witness=arrays((3, 5), dtype=np.float16),
        tolerance=FLOAT16,
    ),
    rewrite(
        "bfloat16_pool_assumes_right_padding",
        inputs=sentence_inputs(padding_mask(3, 5)),
        reference=plain_sentence_pool,
        right=sentence_pool,
        wrong=partial(sentence_pool, assumes_prefix=True),
        witness=sentence_inputs(padding_mask(3, 5)[:, ::-1]),
        tolerance=BFLOAT16,
    ),
    rewrite(
        "float16_soft_cap_is_a_clip",
        inputs=jax_arrays((3, 6), dtype=jnp.float16),
        reference=plain_soft_cap,
        right=soft_cap,
        wrong=partial(soft_cap, clips=True),
        witness=jax_arrays((3, 6), dtype=jnp.float16, scale=30),
        tolerance=FLOAT16,
    ),
]
