"""Recurrent cells and scans."""

import numpy as np

from .case import Case
from .common import altered, compared, given, inside, layer, mistake, moved, normal, slip, zeroed
from .maths import sigmoid

CASES: list[Case] = []


def lstm_gates(x, h, w, b):
    i, f, u, o = np.split(np.hstack([x, h]) @ w.T + b, 4, axis=1)
    return sigmoid(i), sigmoid(f), np.tanh(u), sigmoid(o)


def lstm_forward(x, h, c, w, b):
    i, f, u, o = lstm_gates(x, h, w, b)
    cell = f * c + i * u
    return o * np.tanh(cell), cell


def lstm_grad(x, h, c, w, b, gh, gc):
    i, f, u, o = lstm_gates(x, h, w, b)
    t = np.tanh(f * c + i * u)
    dc = gc + gh * o * (1 - t * t)
    dz = np.hstack(
        [dc * u * i * (1 - i), dc * c * f * (1 - f), dc * i * (1 - u * u), gh * t * o * (1 - o)]
    )
    dx, dh = np.split(dz @ w, [x.shape[1]], axis=1)
    return dx, dh, dc * f, dz.T @ np.hstack([x, h]), dz.sum(0)


lstm = layer(
    "lstm_cell",
    "plain",
    normal((2, 4), (2, 3), (2, 3), (12, 7), (12,), scale=0.6),
    lstm_forward,
    lstm_grad,
)
CASES += compared(
    lstm,
    mistake(
        lstm, "drops_cell", "dropped-output", (0, 1, 2, 3, 4), lambda *a: lstm_grad(*a[:-1], 0)
    ),
)


def gru_gates(x, h, w):
    u = h @ w
    r, z = np.split(sigmoid(x[:, :6] + u[:, :6]), 2, 1)
    return r, z, np.tanh(x[:, 6:] + r * u[:, 6:]), u[:, 6:]


def gru_forward(x, h, w):
    _, z, n, _ = gru_gates(x, h, w)
    return (1 - z) * n + z * h


def gru_cell_grad(x, h, w, g, reset=True, carry=1):
    r, z, n, u = gru_gates(x, h, w)
    dn = g * (1 - z) * (1 - n * n)
    gates = [dn * u * r * (1 - r), g * (h - n) * z * (1 - z)]
    du = np.hstack([*gates, dn * r if reset else dn])
    return np.hstack([*gates, dn]), du @ w.T + carry * g * z, h.T @ du


gru_cell = layer("gru_cell", "plain", normal((2, 9), (2, 3), (3, 9)), gru_forward, gru_cell_grad)
CASES += [
    gru_cell,
    slip(gru_cell, "no_reset", (1, 2), gru_cell_grad, reset=False),
    altered(gru_cell, "update_gate_sign", "slip", (0,), lambda d: d * np.repeat([1, -1, 1], 3)),
    moved(gru_cell, "saturated", lambda x, h, w: (20 * x, h, w)),
    moved(gru_cell, "zero_state", lambda x, h, w: (x, 0 * h, w)),
    inside(gru_cell, np.float16),
    slip(inside(gru_cell, np.float16), "no_carry", (1,), gru_cell_grad, carry=0),
]


def gru_update_grad(z, n, h, g):
    s = sigmoid(z)
    return g * (h - np.tanh(n)) * s * (1 - s), g * (1 - s) / np.cosh(n) ** 2, g * s


gru_update = layer(
    "gru_update",
    "plain",
    normal((2, 4), (2, 4), (2, 4)),
    lambda z, n, h: sigmoid(z) * h + sigmoid(-z) * np.tanh(n),
    gru_update_grad,
)
CASES += [gru_update, altered(gru_update, "gate_reversed", "sign", (0,), np.negative)]


def selective_scan_forward(a, x):
    h = x.copy()
    for t in range(1, len(x)):
        h[t] += a[t] * h[t - 1]
    return h


def selective_scan_grad(a, x, g, shift=1, lag=1):
    d = g.copy()
    for t in reversed(range(len(x) - 1)):
        d[t] += a[t + shift] * d[t + 1]
    return d * zeroed(0)(np.roll(selective_scan_forward(a, x), lag, 0)), d


selective_scan = layer(
    "selective_scan",
    "plain",
    lambda rng: (rng.uniform(0.5, 1, (24, 2)), rng.standard_normal((24, 2))),
    selective_scan_forward,
    selective_scan_grad,
)
scan_growing = moved(selective_scan, "exploding", lambda a, x: (8 * a, x))
scan_resets = moved(selective_scan, "resets", lambda a, x: (zeroed(np.s_[::5])(a), x))
CASES += [
    selective_scan,
    slip(selective_scan, "decay_off_by_one", (0, 1), selective_scan_grad, shift=0),
    scan_growing,
    slip(scan_growing, "current_state", (0,), selective_scan_grad, lag=0),
    altered(scan_growing, "last_step_skipped", "slip", (1,), zeroed(-1)),
    scan_resets,
    slip(scan_resets, "decay_off_by_one", (0, 1), selective_scan_grad, shift=0),
    given(selective_scan, np.float16),
    slip(given(selective_scan, np.float16), "current_state", (0,), selective_scan_grad, lag=0),
    moved(selective_scan, "one_step", lambda a, x: (a[:1], x[:1])),
]


def scan_with_last_state_forward(a, x):
    states = [x[0]]
    for t in range(1, len(x)):
        states.append(a[t] * states[-1] + x[t])
    return np.stack(states), states[-1]


def scan_with_last_state_grad(a, x, g, last, shift=1):
    h, dx, da = scan_with_last_state_forward(a, x)[0], g.copy(), np.zeros_like(a)
    dx[-1] += last
    for t in range(len(x) - 1, 0, -1):
        da[t] = dx[t] * h[t - shift]
        dx[t - 1] += a[t] * dx[t]
    return da, dx


scan_with_last_state = layer(
    "scan_with_last_state",
    "several-outputs",
    normal((5, 2), (5, 2)),
    scan_with_last_state_forward,
    scan_with_last_state_grad,
)
CASES += [
    scan_with_last_state,
    mistake(
        scan_with_last_state,
        "late_state",
        "off-by-one",
        (0,),
        lambda a, x, g, h: scan_with_last_state_grad(a, x, g, h, 0),
    ),
    mistake(
        scan_with_last_state,
        "last_state_unused",
        "missing-term",
        (0, 1),
        lambda a, x, g, h: scan_with_last_state_grad(a, x, g, 0),
    ),
]


def scan(decay, x):
    states = [x[0]]
    for t in range(1, len(x)):
        states.append(decay[t] * states[-1] + x[t])
    return np.stack(states)


def scan_slow_decay_grad(decay, x, g, shift=1):
    dx = g.copy()
    for t in reversed(range(len(x) - 1)):
        dx[t] += decay[t + shift] * dx[t + 1]
    previous = np.concatenate([np.zeros_like(x[:1]), scan(decay, x)[:-1]])
    return dx * previous, dx


scan_slow_decay = layer(
    "scan_slow_decay",
    "recurrence",
    lambda rng: (rng.uniform(0.99, 1, (20, 2)), rng.standard_normal((20, 2))),
    scan,
    scan_slow_decay_grad,
)
CASES += [
    scan_slow_decay,
    mistake(
        scan_slow_decay, "off_by_one", "wrong-index", (0, 1), lambda *a: scan_slow_decay_grad(*a, 0)
    ),
]


def logistic_orbit(x):
    orbit = [x]
    for _ in range(20):
        orbit.append(3.9 * orbit[-1] * (1 - orbit[-1]))
    return orbit


def logistic_grad(x, g, first=0):
    return g * np.prod([3.9 * (1 - 2 * z) for z in logistic_orbit(x)[first:-1]], 0)


chaos = layer(
    "logistic_map",
    "ill-conditioned",
    lambda rng: (rng.uniform(0.1, 0.9, 4),),
    lambda x: logistic_orbit(x)[-1],
    logistic_grad,
)
CASES += [
    chaos,
    mistake(chaos, "one_step_short", "off-by-one", (0,), lambda x, g: logistic_grad(x, g, 1)),
]
