"""Training objectives, at ordinary points and near their minima."""

import numpy as np

from tests.gradient_cases.common import (
    altered,
    at,
    layer,
    misfed,
    mistake,
    normal,
    sigmoid,
    softmax,
)


def log_softmax(x):
    x = x - x.max(-1, keepdims=True)
    return x - np.log(np.exp(x).sum(-1, keepdims=True))


def focal_grad(x, g, modulation=1):
    p, q = sigmoid(x), sigmoid(-x)
    return -g * q**2 * (q + modulation * 2 * p * np.logaddexp(0, -x))


def info_nce_grad(a, b, g):
    d = g * (softmax(a @ b.T / 0.07) - np.eye(5)) / (5 * 0.07)
    return d @ b, d.T @ a


def dice_grad(p, mask, g, smooth=1):
    total = p.sum() + mask.sum() + smooth
    return g * (2 * (p * mask).sum() + smooth - 2 * mask * total) / total**2, None


def padded_grad(x, labels, g):
    kept = labels >= 0
    return g * (softmax(x) - 0.9 * np.eye(5)[labels] - 0.02) * kept[:, None] / kept.sum(), None


def padded(x, labels):
    target = (0.9 * np.eye(5)[labels] + 0.02) * (labels >= 0)[:, None]
    return -(target * log_softmax(x)).sum() / (labels >= 0).sum()


def distil_grad(student, teacher, g):
    p = softmax(teacher / 4)
    gap = log_softmax(teacher / 4) - log_softmax(student / 4)
    return 4 * g * (softmax(student / 4) - p), 4 * g * p * (gap - (p * gap).sum(1, keepdims=True))


def cox_grad(x, g, cumulative=lambda v: np.cumsum(v[::-1])[::-1]):
    return g * (np.exp(x) * cumulative(1 / np.cumsum(np.exp(x))) - 1)


def process(k, y):
    k = k @ k.T + 1e-3 * np.eye(5)
    return (y @ np.linalg.solve(k, y) + np.linalg.slogdet(k)[1]) / 2


def process_grad(k, y, g, with_det=1):
    inverse = np.linalg.inv(k @ k.T + 1e-3 * np.eye(5))
    a = inverse @ y
    return g * (with_det * inverse - np.outer(a, a)) @ k, g * a


def preference_grad(chosen, rejected, g):
    d = -0.1 * g * sigmoid(0.1 * (rejected - chosen)) / len(chosen)
    return d, -d


focal = layer(
    "unseen_focal",
    "plain",
    normal((12,), scale=3),
    lambda x: (sigmoid(-x) ** 2 * np.logaddexp(0, -x)).sum(),
    focal_grad,
)
info_nce = layer(
    "unseen_info_nce",
    "sharp",
    normal((5, 4), (5, 4), scale=0.5),
    lambda a, b: -np.trace(log_softmax(a @ b.T / 0.07)) / 5,
    info_nce_grad,
)
dice = layer(
    "unseen_dice",
    "boolean-input",
    lambda rng: (rng.random((16, 16)), rng.random((16, 16)) < 0.3),
    lambda p, m: 1 - (2 * (p * m).sum() + 1) / (p.sum() + m.sum() + 1),
    dice_grad,
)
smoothed = layer(
    "unseen_padded_smoothed_entropy",
    "integer-input",
    lambda rng: (rng.standard_normal((6, 5)), np.array([1, 4, -1, 0, 2, -1])),
    padded,
    padded_grad,
)
distil = layer(
    "unseen_distillation",
    "plain",
    normal((3, 5), (3, 5)),
    lambda s, t: 16 * (softmax(t / 4) * (log_softmax(t / 4) - log_softmax(s / 4))).sum(),
    distil_grad,
)
converged = at(
    distil,
    "unseen_distillation_converged",
    "cancellation",
    lambda rng: tuple(rng.standard_normal((3, 5)) + 1e-5 * rng.standard_normal((2, 3, 5))),
)
prior = layer(
    "unseen_gaussian_kl_at_minimum",
    "zero-gradient",
    normal((3, 4), (3, 4), scale=0),
    lambda m, v: (m * m + np.exp(v) - 1 - v).sum() / 2,
    lambda m, v, g: (g * m, g * np.expm1(v) / 2),
)
cox = layer(
    "unseen_cox",
    "plain",
    normal((9,)),
    lambda x: (np.log(np.cumsum(np.exp(x))) - x).sum(),
    cox_grad,
)
gaussian_process = layer(
    "unseen_gaussian_process", "ill-conditioned", normal((5, 2), (5,)), process, process_grad
)
preference = layer(
    "unseen_preference",
    "offset",
    lambda rng: tuple(rng.normal(-3000, 10, (2, 6))),
    lambda c, r: np.logaddexp(0, 0.1 * (r - c)).mean(),
    preference_grad,
)

RIGHT = [
    focal,
    info_nce,
    dice,
    smoothed,
    distil,
    converged,
    prior,
    cox,
    gaussian_process,
    preference,
]

WRONG = [
    mistake(focal, "detached_weight", "missing-term", (0,), lambda x, g: focal_grad(x, g, 0)),
    altered(info_nce, "no_temperature", "scale", (0, 1), lambda d: 0.07 * d),
    mistake(dice, "unsmoothed", "small-error", (0,), lambda *a: dice_grad(*a, 0)),
    altered(smoothed, "counts_padding", "scale", (0,), lambda d: d * 4 / 6),
    misfed(distil, "unit_upstream", "ignores-grad-output", (0, 1), np.ones_like),
    altered(converged, "teacher_sign", "sign", (1,), np.negative),
    mistake(prior, "no_constant", "missing-term", (1,), lambda m, v, g: (g * m, g * np.exp(v) / 2)),
    mistake(cox, "not_reversed", "wrong-index", (0,), lambda x, g: cox_grad(x, g, np.cumsum)),
    mistake(gaussian_process, "no_log_det", "missing-term", (0,), lambda *a: process_grad(*a, 0)),
    misfed(preference, "absolute_upstream", "not-linear", (0, 1), np.abs),
]
