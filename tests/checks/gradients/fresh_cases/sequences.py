"""Scans, recurrent cells and filters."""

import numpy as np

from tests.gradient_cases.common import (
    altered,
    layer,
    normal,
    sigmoid,
    zeroed,
)

from .variants import given, inside, moved, slip


def scan_forward(a, x):
    h = x.copy()
    for t in range(1, len(x)):
        h[t] += a[t] * h[t - 1]
    return h


def scan_grad(a, x, g, shift=1, lag=1):
    d = g.copy()
    for t in reversed(range(len(x) - 1)):
        d[t] += a[t + shift] * d[t + 1]
    return d * zeroed(0)(np.roll(scan_forward(a, x), lag, 0)), d


def gru_gates(x, h, w):
    u = h @ w
    r, z = np.split(sigmoid(x[:, :6] + u[:, :6]), 2, 1)
    return r, z, np.tanh(x[:, 6:] + r * u[:, 6:]), u[:, 6:]


def gru_forward(x, h, w):
    _, z, n, _ = gru_gates(x, h, w)
    return (1 - z) * n + z * h


def gru_grad(x, h, w, g, reset=True, carry=1):
    r, z, n, u = gru_gates(x, h, w)
    dn = g * (1 - z) * (1 - n * n)
    gates = [dn * u * r * (1 - r), g * (h - n) * z * (1 - z)]
    du = np.hstack([*gates, dn * r if reset else dn])
    return np.hstack([*gates, dn]), du @ w.T + carry * g * z, h.T @ du


def fft_filter(x, k, conjugate=np.asarray):
    return np.fft.irfft(np.fft.rfft(x, 16) * conjugate(np.fft.rfft(k, 16)))[:8]


def fft_grad(x, k, g, conjugate=np.conj):
    return fft_filter(g, k, conjugate), fft_filter(g, x, conjugate)


def cumprod_grad(x, g):
    return np.array(
        [(g * np.cumprod(np.where(np.arange(len(x)) == i, 1, x)))[i:].sum() for i in range(len(x))]
    )


def divided_cumprod_grad(x, g, eps=0.0):
    with np.errstate(invalid="ignore"):
        return np.cumsum((g * np.cumprod(x))[::-1])[::-1] / (x + eps)


def snake_grad(x, a, g, quotient=1):
    s = np.sin(2 * a * x)
    return g * (1 + s), (g * (x * s / a - quotient * (np.sin(a * x) / a) ** 2)).sum(0)


scan = layer(
    "selective_scan",
    "plain",
    lambda rng: (rng.uniform(0.5, 1, (24, 2)), rng.standard_normal((24, 2))),
    scan_forward,
    scan_grad,
)
scan_growing = moved(scan, "exploding", lambda a, x: (8 * a, x))
scan_resets = moved(scan, "resets", lambda a, x: (zeroed(np.s_[::5])(a), x))
gru = layer("gru_cell", "plain", normal((2, 9), (2, 3), (3, 9)), gru_forward, gru_grad)
fft = layer("fft_convolution", "plain", normal((8,), (8,)), fft_filter, fft_grad)
fft_spike = moved(fft, "spike", lambda x, k: (x * np.where(np.arange(8) == 5, 1e7, 1), k))
cumprod = layer(
    "cumprod", "zero", lambda rng: (zeroed(3)(rng.uniform(0.5, 2, 7)),), np.cumprod, cumprod_grad
)
snake = layer(
    "snake",
    "plain",
    lambda rng: (rng.standard_normal((4, 3)), rng.uniform(0.5, 2, 3)),
    lambda x, a: x + np.sin(a * x) ** 2 / a,
    snake_grad,
)
snake_fast = moved(snake, "fast", lambda x, a: (x, 1e4 * a))

RIGHT = [
    scan,
    scan_growing,
    scan_resets,
    given(scan, np.float16),
    moved(scan, "one_step", lambda a, x: (a[:1], x[:1])),
    gru,
    moved(gru, "saturated", lambda x, h, w: (20 * x, h, w)),
    moved(gru, "zero_state", lambda x, h, w: (x, 0 * h, w)),
    inside(gru, np.float16),
    fft,
    fft_spike,
    given(fft, np.float32),
    cumprod,
    snake,
    snake_fast,
]

WRONG = [
    slip(scan, "decay_off_by_one", (0, 1), scan_grad, shift=0),
    slip(scan_growing, "current_state", (0,), scan_grad, lag=0),
    slip(scan_resets, "decay_off_by_one", (0, 1), scan_grad, shift=0),
    slip(given(scan, np.float16), "current_state", (0,), scan_grad, lag=0),
    altered(scan_growing, "last_step_skipped", "slip", (1,), zeroed(-1)),
    slip(gru, "no_reset", (1, 2), gru_grad, reset=False),
    slip(inside(gru, np.float16), "no_carry", (1,), gru_grad, carry=0),
    altered(gru, "update_gate_sign", "slip", (0,), lambda d: d * np.repeat([1, -1, 1], 3)),
    slip(fft, "no_conjugate", (0, 1), fft_grad, conjugate=np.asarray),
    altered(fft_spike, "flipped_kernel", "slip", (1,), np.flip),
    altered(given(fft, np.float32), "unnormalised", "scale", (0, 1), lambda d: 16 * d),
    slip(cumprod, "divides", (0,), divided_cumprod_grad, "nan"),
    slip(cumprod, "divides_guarded", (0,), divided_cumprod_grad, eps=1e-12),
    slip(snake_fast, "no_quotient_term", (1,), snake_grad, quotient=0),
]
