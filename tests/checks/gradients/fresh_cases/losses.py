"""Losses."""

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


def log_softmax(x):
    return x - np.logaddexp.reduce(x, -1, keepdims=True)


def focal_forward(x):
    return (sigmoid(-x) ** 2 * np.logaddexp(0, -x)).mean()


def focal_grad(x, g, modulate=1):
    q = sigmoid(-x)
    return -g * q**2 * (q + modulate * 2 * sigmoid(x) * np.logaddexp(0, -x)) / x.size


def kl_forward(s, t):
    return (softmax(t) * (log_softmax(t) - log_softmax(s))).sum() / len(s)


def kl_grad(s, t, g):
    return g * (softmax(s) - softmax(t)) / len(s), g * softmax_grad(
        t, log_softmax(t) - log_softmax(s)
    ) / len(s)


def contrastive_forward(a, b, t):
    return -np.trace(log_softmax(np.exp(t) * a @ b.T)) / len(a)


def contrastive_grad(a, b, t, g, transpose=np.transpose):
    s = np.exp(t) * a @ b.T
    d = g * (softmax(s) - np.eye(len(a), dtype=a.dtype)) / len(a)
    return np.exp(t) * d @ b, np.exp(t) * transpose(d) @ a, (d * s).sum()


def triplet_forward(a, p, n):
    return np.maximum(((a - p) ** 2 - (a - n) ** 2).sum(-1) + 1, 0)


def triplet_grad(a, p, n, g, hinge=True):
    h = 2 * (g * (triplet_forward(a, p, n) > 0 if hinge else 1))[:, None]
    return h * (n - p), h * (p - a), h * (a - n)


#: The labels 1, 2, 2 between blanks, and the moves allowed from state to state.
STATES = np.array([0, 1, 0, 2, 0, 2, 0])
MOVES = np.eye(7) + np.eye(7, k=1)
MOVES[1, 3] = 1


def ctc_alphas(x):
    p = softmax(x)[:, STATES]
    alphas = [p[0] * (np.arange(7) < 2)]
    for row in p[1:]:
        alphas.append(alphas[-1] @ MOVES * row)
    return np.array(alphas)


def ctc_grad(x, g, ends=2, accumulate=True):
    p, alphas = softmax(x), ctc_alphas(x)
    beta, occupancy = 1.0 * (np.arange(7) >= 7 - ends), np.zeros_like(x)
    for t in reversed(range(len(x))):
        share = alphas[t] * beta / (alphas[t] @ beta)
        if accumulate:
            np.add.at(occupancy[t], STATES, share)
        else:
            occupancy[t, STATES] = share
        beta = MOVES @ (beta * p[t, STATES])
    return g * (p - occupancy)


def gaussian_grad(r, var, g, log_term=1):
    return g * r / var, g * (log_term / var - r * r / var**2) / 2


def dice_grad(p, t, g, smooth=1):
    total = p.sum() + t.sum() + 1
    return g * ((2 * (p * t).sum() + smooth) / total**2 - 2 * t / total), None


focal = layer("focal", "plain", normal((10,), scale=2), focal_forward, focal_grad)
focal_easy = moved(focal, "easy", lambda x: (x + 25,))
kl = layer("distillation", "plain", normal((3, 5), (3, 5)), kl_forward, kl_grad)
kl_near = moved(kl, "nearly_equal", lambda s, t: (s, s + 1e-4 * t))
nce = layer("info_nce", "plain", normal((4, 3), (4, 3), ()), contrastive_forward, contrastive_grad)
triplet = layer(
    "triplet", "plain", normal((16, 3), (16, 3), (16, 3)), triplet_forward, triplet_grad
)
on_margin = moved(triplet, "on_margin", lambda a, p, n: (0 * a[:3], 0 * p[:3], np.eye(3)))
ctc = layer(
    "ctc", "plain", normal((7, 3)), lambda x: -np.log(ctc_alphas(x)[-1, -2:].sum()), ctc_grad
)
gaussian = layer(
    "gaussian_nll",
    "mixed-scales",
    lambda rng: (rng.standard_normal(6), np.logspace(-9, 6, 6)),
    lambda r, v: (np.log(v) + r * r / v) / 2,
    gaussian_grad,
)
dice = layer(
    "dice",
    "plain",
    lambda rng: (rng.random((6, 6)), rng.random((6, 6)) < 0.4),
    lambda p, t: 1 - (2 * (p * t).sum() + 1) / (p.sum() + t.sum() + 1),
    dice_grad,
)
dice_blank = moved(dice, "blank", lambda p, t: (0 * p, t & False))

RIGHT = [
    focal,
    focal_easy,
    given(focal, np.float16),
    kl,
    kl_near,
    moved(kl, "equal", lambda s, t: (s, s.copy())),
    inside(kl, np.float32),
    nce,
    given(nce, np.float32),
    triplet,
    on_margin,
    ctc,
    moved(ctc, "peaked", lambda x: (15 * x,)),
    gaussian,
    dice,
    dice_blank,
]

WRONG = [
    slip(focal, "detached_weight", (0,), focal_grad, modulate=0),
    slip(focal_easy, "detached_weight", (0,), focal_grad, modulate=0),
    altered(given(focal, np.float16), "sum", "scale", (0,), lambda d: 10 * d),
    altered(kl, "detached_teacher", "missing", (1,), np.zeros_like),
    altered(kl_near, "student_sign", "sign", (0,), np.negative),
    misfed(inside(kl, np.float32), "unit_upstream", "ignores-grad-output", (0, 1), np.ones_like),
    slip(nce, "untransposed", (1,), contrastive_grad, transpose=np.asarray),
    altered(given(nce, np.float32), "temperature_sign", "sign", (2,), np.negative),
    slip(triplet, "no_hinge", (0, 1, 2), triplet_grad, hinge=False),
    mistake(
        on_margin,
        "pulls_negative",
        "slip",
        (2,),
        lambda a, p, n, g: (0 * a, 0 * p, 2 * g[:, None] * (n - a)),
    ),
    slip(ctc, "one_final_state", (0,), ctc_grad, ends=1),
    slip(ctc, "overwrites", (0,), ctc_grad, accumulate=False),
    slip(gaussian, "no_log_term", (1,), gaussian_grad, log_term=0),
    slip(dice, "unsmoothed", (0,), dice_grad, smooth=0),
    slip(dice_blank, "unsmoothed", (0,), dice_grad, smooth=0),
]
