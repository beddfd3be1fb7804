"""Attention, rotary embeddings and routing."""

import numpy as np

from tests.gradient_cases.common import (
    altered,
    layer,
    misfed,
    mistake,
    normal,
    sigmoid,
    softmax,
    softmax_grad,
)

from .variants import given, inside, moved, slip


def capped_scores(q, k):
    return 3 * np.tanh(q @ k.T / 6)


def causal(scores):
    return np.where(np.tri(len(scores), dtype=bool), scores, -np.inf)


def capped_grad(q, k, v, g, cap=True, mask=causal):
    s = capped_scores(q, k)
    d = softmax_grad(mask(s), g @ v.T) * (1 - cap * (s / 3) ** 2) / 2
    return d @ k, d.T @ q, softmax(mask(s)).T @ g


def flash_forward(q, k, v, bias):
    s = q @ k.T + bias
    return softmax(s) @ v, np.logaddexp.reduce(s, -1)


def flash_grad(q, k, v, bias, g, g_lse, lse=1):
    s = q @ k.T + bias
    d = softmax_grad(s, g @ v.T) + lse * g_lse[:, None] * softmax(s)
    return d @ k, d.T @ q, softmax(s).T @ g, d


def rotate(x, sign=1):
    angle = np.arange(len(x))[:, None] * 1e4 ** (-np.arange(4) / 4)
    c, s = np.cos(angle).astype(x.dtype), sign * np.sin(angle).astype(x.dtype)
    return np.concatenate([x[:, :4] * c - x[:, 4:] * s, x[:, :4] * s + x[:, 4:] * c], -1)


def sparsemax_forward(x):
    sums = np.cumsum(-np.sort(-x), -1)
    return np.maximum(x - ((sums - 1) / np.arange(1, x.shape[-1] + 1)).max(-1, keepdims=True), 0)


def sparsemax_grad(x, g, whole_row=False):
    on = sparsemax_forward(x) > 0
    count = x.shape[-1] if whole_row else on.sum(-1, keepdims=True)
    return on * (g - (g * on).sum(-1, keepdims=True) / count)


def top_two(x):
    return np.where(x >= np.sort(x)[:, -2:-1], x, -np.inf)


def swiglu_grad(a, b, g, gate=1):
    s = sigmoid(a)
    return g * b * s * (1 + gate * a * (1 - s)), g * a * s


capped = layer(
    "soft_capped_attention",
    "plain",
    normal((4, 4), (4, 4), (4, 4)),
    lambda q, k, v: softmax(causal(capped_scores(q, k))) @ v,
    capped_grad,
)
flash = layer(
    "attention_with_lse",
    "several-outputs",
    normal((3, 4), (5, 4), (5, 2), (3, 5)),
    flash_forward,
    flash_grad,
)
padded = moved(flash, "padded", lambda q, k, v, b: (q, k, v, np.where(np.arange(5) < 3, b, -1e9)))
infinite = moved(flash, "infinite", lambda q, k, v, b: (q, k, v, causal(np.zeros((5, 5)))[2:] + b))
rotary = layer("rotary", "plain", normal((6, 8)), rotate, lambda x, g: rotate(g, -1))
sparsemax = layer(
    "sparsemax", "plain", normal((6, 6), scale=0.6), sparsemax_forward, sparsemax_grad
)
sparse_edge = moved(
    sparsemax, "support_edge", lambda x: (np.array([[1, 0, 0, -1], [0.5, 0.5, 0, -2]]),)
)
router = layer(
    "top_two_router",
    "plain",
    normal((5, 6)),
    lambda x: softmax(top_two(x)),
    lambda x, g: softmax_grad(top_two(x), g),
)
swiglu = layer(
    "swiglu", "plain", normal((4, 5), (4, 5)), lambda a, b: a * sigmoid(a) * b, swiglu_grad
)
swiglu_off = moved(swiglu, "far_negative", lambda a, b: (a - 60, b))

RIGHT = [
    capped,
    given(capped, np.float16),
    inside(capped, np.float16),
    moved(capped, "one_token", lambda q, k, v: (q[:1], k[:1], v[:1])),
    flash,
    padded,
    infinite,
    moved(flash, "peaked", lambda q, k, v, b: (8 * q, 8 * k, v, b)),
    given(padded, np.float32),
    rotary,
    given(rotary, np.float16),
    sparsemax,
    sparse_edge,
    router,
    given(router, np.float32),
    swiglu_off,
    inside(swiglu, np.float16),
]

WRONG = [
    slip(capped, "no_cap", (0, 1), capped_grad, cap=False),
    slip(given(capped, np.float16), "no_mask", (0, 1, 2), capped_grad, mask=np.asarray),
    altered(inside(capped, np.float16), "no_temperature", "scale", (0, 1), lambda d: 2 * d),
    altered(capped, "key_transposed", "transposed", (1,), np.transpose),
    slip(flash, "drops_lse", (0, 1, 3), flash_grad, lse=0),
    slip(infinite, "drops_lse", (0, 1, 3), flash_grad, lse=0),
    altered(padded, "no_bias_gradient", "missing", (3,), lambda d: None),
    altered(given(padded, np.float32), "value_sign", "sign", (2,), np.negative),
    mistake(rotary, "same_direction", "slip", (0,), lambda x, g: rotate(g)),
    mistake(
        rotary,
        "slowest_pair_unrotated",
        "slip",
        (0,),
        lambda x, g: np.where(np.arange(8) % 4 == 3, g, rotate(g, -1)),
    ),
    slip(sparsemax, "whole_row_mean", (0,), sparsemax_grad, whole_row=True),
    slip(sparse_edge, "whole_row_mean", (0,), sparsemax_grad, whole_row=True),
    mistake(router, "dense", "slip", (0,), softmax_grad),
    slip(swiglu_off, "detached_gate", (0,), swiglu_grad, gate=0),
    slip(inside(swiglu, np.float16), "detached_gate", (0,), swiglu_grad, gate=0),
    misfed(swiglu, "clips_upstream", "not-linear", (0, 1), lambda g: np.clip(g, -5, 5)),
]
