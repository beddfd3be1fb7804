"""Attention, rotary embeddings and routing."""

from functools import partial

import numpy as np

from .case import Case
from .common import altered, at, compared, given, inside, layer, mistake, moved, normal, slip
from .maths import softmax, softmax_grad

CASES: list[Case] = []


def attention_forward(q, k, v):
    return softmax(q @ k.T * 3**-0.5) @ v


def attention_grad(q, k, v, g, scale=3**-0.5):
    scores = q @ k.T * 3**-0.5
    ds = softmax_grad(scores, g @ v.T) * scale
    return ds @ k, ds.T @ q, softmax(scores).T @ g


def attention_grad_swapped(q, k, v, g):
    dq, dk, dv = attention_grad(q, k, v, g)
    return dk, dq, dv


attention = layer(
    "attention", "plain", normal((4, 3), (4, 3), (4, 2)), attention_forward, attention_grad
)
CASES += compared(
    attention,
    mistake(attention, "unscaled", "scale", (0, 1), partial(attention_grad, scale=1)),
    mistake(attention, "swapped", "swapped", (0, 1), attention_grad_swapped),
    mistake(
        attention, "short_scale", "small-relative", (0, 1), partial(attention_grad, scale=0.5774)
    ),
)

CAUSAL = np.where(np.tri(4) > 0, 0, -np.inf)


def causal_attention_grad(q, k, v, g):
    scores = q @ k.T / 2 + CAUSAL
    d = softmax_grad(scores, g @ v.T) / 2
    return d @ k, d.T @ q, softmax(scores).T @ g


causal_attention = layer(
    "causal_attention",
    "infinite-mask",
    normal((4, 4), (4, 4), (4, 3)),
    lambda q, k, v: softmax(q @ k.T / 2 + CAUSAL) @ v,
    causal_attention_grad,
)
CASES += [causal_attention, altered(causal_attention, "unscaled", "scale", (0, 1), lambda d: 2 * d)]


def with_causal_bias(fill):
    return lambda rng: (*normal((3, 4), (3, 4), (3, 2))(rng), np.triu(np.full((3, 3), fill), 1))


def attention_weights(q, k, mask):
    return softmax(q @ k.T / 2 + mask)


def attention_infinite_bias_grad(q, k, v, mask, g):
    ds = softmax_grad(q @ k.T / 2 + mask, g @ v.T)
    return ds @ k / 2, ds.T @ q / 2, attention_weights(q, k, mask).T @ g, ds


attention_infinite_bias = layer(
    "attention_infinite_bias",
    "infinite-mask",
    with_causal_bias(-np.inf),
    lambda q, k, v, m: attention_weights(q, k, m) @ v,
    attention_infinite_bias_grad,
)
attention_min = at(
    attention_infinite_bias,
    "attention_lowest_bias",
    "mixed-scales",
    with_causal_bias(np.finfo(float).min),
)
CASES += [
    attention_infinite_bias,
    altered(attention_infinite_bias, "unscaled", "scale", (0, 1), lambda d: 2 * d),
    attention_min,
    altered(attention_min, "no_values", "missing", (2,), lambda d: None),
]


def causal(scores):
    return np.where(np.tri(len(scores), dtype=bool), scores, -np.inf)


def capped_scores(q, k):
    return 3 * np.tanh(q @ k.T / 6)


def capped_grad(q, k, v, g, cap=True, mask=causal):
    s = capped_scores(q, k)
    d = softmax_grad(mask(s), g @ v.T) * (1 - cap * (s / 3) ** 2) / 2
    return d @ k, d.T @ q, softmax(mask(s)).T @ g


capped = layer(
    "soft_capped_attention",
    "plain",
    normal((4, 4), (4, 4), (4, 4)),
    lambda q, k, v: softmax(causal(capped_scores(q, k))) @ v,
    capped_grad,
)
CASES += [
    capped,
    slip(capped, "no_cap", (0, 1), capped_grad, cap=False),
    altered(capped, "key_transposed", "transposed", (1,), np.transpose),
    given(capped, np.float16),
    slip(given(capped, np.float16), "no_mask", (0, 1, 2), capped_grad, mask=np.asarray),
    inside(capped, np.float16),
    altered(inside(capped, np.float16), "no_temperature", "scale", (0, 1), lambda d: 2 * d),
    moved(capped, "one_token", lambda q, k, v: (q[:1], k[:1], v[:1])),
]


def flash_forward(q, k, v, bias):
    s = q @ k.T + bias
    return softmax(s) @ v, np.logaddexp.reduce(s, -1)


def flash_grad(q, k, v, bias, g, g_lse, lse=1):
    s = q @ k.T + bias
    d = softmax_grad(s, g @ v.T) + lse * g_lse[:, None] * softmax(s)
    return d @ k, d.T @ q, softmax(s).T @ g, d


flash = layer(
    "biased_attention_with_lse",
    "several-outputs",
    normal((3, 4), (5, 4), (5, 2), (3, 5)),
    flash_forward,
    flash_grad,
)
padded = moved(flash, "padded", lambda q, k, v, b: (q, k, v, np.where(np.arange(5) < 3, b, -1e9)))
infinite = moved(flash, "infinite", lambda q, k, v, b: (q, k, v, causal(np.zeros((5, 5)))[2:] + b))
CASES += [
    flash,
    slip(flash, "drops_lse", (0, 1, 3), flash_grad, lse=0),
    padded,
    altered(padded, "no_bias_gradient", "missing", (3,), lambda d: None),
    infinite,
    slip(infinite, "drops_lse", (0, 1, 3), flash_grad, lse=0),
    moved(flash, "peaked", lambda q, k, v, b: (8 * q, 8 * k, v, b)),
    given(padded, np.float32),
    altered(given(padded, np.float32), "value_sign", "sign", (2,), np.negative),
]


def rotate_four_pairs(x, sign=1):
    angle = np.arange(len(x))[:, None] * 1e4 ** (-np.arange(4) / 4)
    c, s = np.cos(angle).astype(x.dtype), sign * np.sin(angle).astype(x.dtype)
    return np.concatenate([x[:, :4] * c - x[:, 4:] * s, x[:, :4] * s + x[:, 4:] * c], -1)


rotary_four_pairs = layer(
    "rotary_four_pairs",
    "plain",
    normal((6, 8)),
    rotate_four_pairs,
    lambda x, g: rotate_four_pairs(g, -1),
)
CASES += [
    rotary_four_pairs,
    mistake(rotary_four_pairs, "same_direction", "slip", (0,), lambda x, g: rotate_four_pairs(g)),
    mistake(
        rotary_four_pairs,
        "slowest_pair_unrotated",
        "slip",
        (0,),
        lambda x, g: np.where(np.arange(8) % 4 == 3, g, rotate_four_pairs(g, -1)),
    ),
    given(rotary_four_pairs, np.float16),
]


def rotate(x, angle):
    a, b, c, s = x[:, :3], x[:, 3:], np.cos(angle), np.sin(angle)
    return np.concatenate([a * c - b * s, a * s + b * c], 1)


ANGLES = np.arange(5)[:, None] * 1e4 ** (-np.arange(3) / 3)


rotary_three_pairs = layer(
    "rotary_three_pairs",
    "plain",
    normal((5, 6)),
    lambda x: rotate(x, ANGLES),
    lambda x, g: rotate(g, -ANGLES),
)
CASES += [
    rotary_three_pairs,
    mistake(
        rotary_three_pairs, "not_inverted", "wrong-formula", (0,), lambda x, g: rotate(g, ANGLES)
    ),
]


def top_two(x):
    return np.where(x >= np.sort(x)[:, -2:-1], x, -np.inf)


router = layer(
    "top_two_softmax",
    "plain",
    normal((5, 6)),
    lambda x: softmax(top_two(x)),
    lambda x, g: softmax_grad(top_two(x), g),
)
CASES += [router, mistake(router, "dense", "slip", (0,), softmax_grad), given(router, np.float32)]
