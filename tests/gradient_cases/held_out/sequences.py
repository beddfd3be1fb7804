"""Attention variants, routing and scans."""

import numpy as np

from ..common import altered, at, layer, mistake, normal, spaced
from ..maths import softmax, softmax_grad

QKV = ((5, 4), (5, 4), (5, 3))
CAUSAL = np.tri(5, dtype=bool)
BUCKETS = np.minimum(np.abs(np.arange(5) - np.arange(5)[:, None]), 3)


def capped_scores(q, k):
    return np.where(CAUSAL, 50 * np.tanh(q @ k.T / 100), -np.inf)


def capped_grad(q, k, v, g, through_cap=1):
    s = capped_scores(q, k)
    ds = softmax_grad(s, g @ v.T) * (1 - through_cap * np.tanh(q @ k.T / 100) ** 2) / 2
    return ds @ k, ds.T @ q, softmax(s).T @ g


def flash(q, k, v):
    s = q @ k.T / 2
    return softmax(s) @ v, np.logaddexp.reduce(s, -1)


def flash_grad(q, k, v, g, glse):
    s = q @ k.T / 2
    ds = (softmax_grad(s, g @ v.T) + softmax(s) * glse[:, None]) / 2
    return ds @ k, ds.T @ q, softmax(s).T @ g


def shared_grad(q, k, v, g, heads=slice(None)):
    s = q @ k.T / 2
    ds = softmax_grad(s, g @ v.T) / 2
    return (
        ds @ k,
        np.einsum("hij,hid->jd", ds[heads], q[heads]),
        np.einsum("hij,hid->jd", softmax(s), g),
    )


def window_logits(rng):
    keep = CAUSAL & ~np.tri(5, k=-3, dtype=bool)
    return np.where(keep, rng.standard_normal((5, 5)), -np.inf), rng.uniform(0.5, 2, 1)


def tempered_grad(s, t, g, guard=True):
    d = softmax_grad(s / t, g)
    with np.errstate(invalid="ignore"):
        dt = -(d * (np.where(np.isfinite(s), s, 0) if guard else s)).sum() / t**2
    return d / t, dt


def sink_grad(s, sink, g):
    d = softmax_grad(np.hstack([s, sink]), np.hstack([g, np.zeros_like(sink)]))
    return d[:, :-1], d[:, -1:]


def bucket_grad(s, table, g, accumulate=True):
    d, dtable = softmax_grad(s + table[BUCKETS], g), np.zeros_like(table)
    if accumulate:
        np.add.at(dtable, BUCKETS, d)
    else:
        dtable[BUCKETS] += d
    return d, dtable


def rotate(x, direction=1, base=1e4):
    angle = direction * np.arange(len(x))[:, None] * base ** (-np.arange(4) / 4)
    a, b, cos, sin = x[:, :4], x[:, 4:], np.cos(angle), np.sin(angle)
    return np.hstack([a * cos - b * sin, a * sin + b * cos]).astype(x.dtype)


def top_two(x):
    return np.where(x >= np.sort(x, -1)[:, -2:-1], x, -np.inf)


def sparsemax(x):
    sums = np.sort(x, -1)[:, ::-1].cumsum(-1)
    tau = ((sums - 1) / np.arange(1, x.shape[1] + 1)).max(-1, keepdims=True)
    return np.maximum(x - tau, 0)


def sparsemax_grad(x, g):
    on = sparsemax(x) > 0
    return on * (g - (g * on).sum(-1, keepdims=True) / on.sum(-1, keepdims=True))


def scan(a, x, h):
    states = []
    for decay, step in zip(a, x, strict=True):
        h = decay * h + step
        states.append(h)
    return np.stack(states), h


def scan_grad(a, x, h, g, carry, chunk=None):
    before, dx = np.vstack([h, scan(a, x, h)[0][:-1]]), np.zeros_like(x)
    for t in reversed(range(len(x))):
        dx[t] = g[t] + carry
        carry = dx[t] * a[t] * (t != chunk)
    return dx * before, dx, carry


def gates(steps, low, high, dtype=np.float64):
    return lambda rng: (
        rng.uniform(low, high, (steps, 3)).astype(dtype),
        *normal((steps, 3), 3, dtype=dtype)(rng),
    )


def tail_sum(x):
    return x[::-1].cumsum(0)[::-1]


def with_zero(rng):
    x = rng.uniform(0.5, 1.5, (6, 4))
    x[2, 1] = 0
    return (x,)


def cumprod_grad(x, g):
    rows = np.arange(len(x))[:, None]
    return np.stack([(g * np.where(rows == t, 1, x).cumprod(0))[t:].sum(0) for t in range(len(x))])


def running_lse_grad(x, g, first=0):
    y = np.logaddexp.accumulate(x)
    return np.stack(
        [(g * np.exp(np.minimum(x[t] - y, 0)))[t + first :].sum(0) for t in range(len(x))]
    )


def discretise_grad(dt, a, g, first_order=False):
    e = np.exp(dt * a)
    return (g * (1 if first_order else e)).sum(1, keepdims=True), (
        g * (dt * a * e - np.expm1(dt * a)) / a**2
    ).sum(0)


capped = layer(
    "softcap_attention",
    "masked",
    normal(*QKV),
    lambda q, k, v: softmax(capped_scores(q, k)) @ v,
    capped_grad,
)
with_lse = layer("attention_with_lse", "several-outputs", normal(*QKV), flash, flash_grad)
with_lse_half = at(with_lse, "attention_float16", "float16", normal(*QKV, dtype=np.float16))
shared = layer(
    "multi_query_attention",
    "float32",
    normal((3, 5, 4), *QKV[1:], dtype=np.float32),
    lambda q, k, v: softmax(q @ k.T / 2) @ v,
    shared_grad,
)
tempered = layer(
    "window_temperature", "masked", window_logits, lambda s, t: softmax(s / t), tempered_grad
)
sinks = layer(
    "attention_sink",
    "plain",
    normal((4, 6), (4, 1)),
    lambda s, sink: softmax(np.hstack([s, sink]))[:, :-1],
    sink_grad,
)
buckets = layer(
    "bucketed_bias",
    "repeated-indices",
    normal((5, 5), 4),
    lambda s, table: softmax(s + table[BUCKETS]),
    bucket_grad,
)
rope = layer("rotary", "plain", normal((24, 8)), rotate, lambda x, g: rotate(g, -1))
router = layer(
    "top_two_router",
    "piecewise",
    lambda rng: (spaced(rng, (5, 6)),),
    lambda x: softmax(top_two(x)),
    lambda x, g: softmax_grad(top_two(x), g),
)
sparse = layer("sparsemax", "piecewise", normal((6, 7), scale=0.6), sparsemax, sparsemax_grad)
gated = layer("gated_scan", "several-outputs", gates(40, 0.2, 0.5), scan, scan_grad)
gated_single = at(gated, "gated_scan_float32", "float32", gates(64, 0.95, 1, np.float32))
product = layer(
    "column_cumprod_with_zero", "zero-input", with_zero, lambda x: x.cumprod(0), cumprod_grad
)
running_lse = layer(
    "logcumsumexp_offset",
    "offset",
    lambda rng: (rng.standard_normal((8, 3)) - 3e3,),
    lambda x: np.logaddexp.accumulate(x),
    running_lse_grad,
)
hold = layer(
    "zero_order_hold",
    "tiny",
    lambda rng: (rng.uniform(1e-5, 1e-4, (6, 1)), -rng.uniform(1, 8, 4)),
    lambda dt, a: np.expm1(dt * a) / a,
    discretise_grad,
)

RIGHT = [
    *(capped, with_lse, with_lse_half, shared, tempered, sinks, buckets, rope),
    *(router, sparse, gated, gated_single, product, running_lse, hold),
]

WRONG = [
    mistake(capped, "cap_ignored", "slip", (0, 1), lambda *a: capped_grad(*a, through_cap=0)),
    mistake(
        with_lse,
        "lse_ignored",
        "slip",
        (0, 1),
        lambda q, k, v, g, glse: flash_grad(q, k, v, g, 0 * glse),
    ),
    altered(with_lse_half, "unscaled", "scale", (1,), lambda d: 2 * d),
    mistake(shared, "first_head_only", "slip", (1,), lambda *a: shared_grad(*a, heads=slice(1))),
    mistake(
        tempered, "zero_times_infinity", "nan", (1,), lambda *a: tempered_grad(*a, guard=False)
    ),
    altered(sinks, "negated", "sign", (1,), np.negative),
    mistake(buckets, "overwritten", "slip", (1,), lambda *a: bucket_grad(*a, accumulate=False)),
    mistake(rope, "base_off_by_one", "slip", (0,), lambda x, g: rotate(g, -1, base=9999)),
    mistake(
        router,
        "dense_softmax",
        "slip",
        (0,),
        lambda x, g: softmax_grad(x, g * np.isfinite(top_two(x))),
    ),
    mistake(
        sparse,
        "mean_over_all",
        "slip",
        (0,),
        lambda x, g: (sparsemax(x) > 0) * (g - g.mean(-1, keepdims=True)),
    ),
    # The first state is eight decays away from the cut, so its error is small.
    mistake(gated, "carry_cut", "slip", (0, 1, 2), lambda *a: scan_grad(*a, chunk=7)),
    mistake(
        gated_single,
        "last_state_ignored",
        "slip",
        (0, 1, 2),
        lambda a, x, h, g, last: scan_grad(a, x, h, g, 0 * last),
    ),
    mistake(
        product,
        "guarded_division",
        "slip",
        (0,),
        lambda x, g: tail_sum(g * x.cumprod(0)) / np.where(x == 0, 1, x),
    ),
    mistake(running_lse, "exclusive", "slip", (0,), lambda x, g: running_lse_grad(x, g, first=1)),
    mistake(hold, "euler_step", "slip", (0,), lambda *a: discretise_grad(*a, first_order=True)),
]
