"""Building blocks of networks, at ordinary points."""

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
    zeroed,
)


def swiglu_grad(a, b, g, product_rule=1):
    s = sigmoid(a)
    return g * b * s * (1 + product_rule * a * (1 - s)), g * a * s


def rms(x, eps=1e-5):
    return np.sqrt((x * x).mean(-1, keepdims=True) + eps)


def rms_norm_grad(x, gain, g, eps=1e-5):
    r = rms(x, eps)
    h = g * (1 + gain)
    return (h - x * (h * x).mean(-1, keepdims=True) / r**2) / r, (g * x / rms(x)).sum(0)


def rotate(x, angle):
    a, b, c, s = x[:, :3], x[:, 3:], np.cos(angle), np.sin(angle)
    return np.concatenate([a * c - b * s, a * s + b * c], 1)


ANGLES = np.arange(5)[:, None] * 1e4 ** (-np.arange(3) / 3)
CAUSAL = np.where(np.tri(4) > 0, 0, -np.inf)


def attention_grad(q, k, v, g):
    scores = q @ k.T / 2 + CAUSAL
    d = softmax_grad(scores, g @ v.T) / 2
    return d @ k, d.T @ q, softmax(scores).T @ g


def scan(decay, x):
    states = [x[0]]
    for t in range(1, len(x)):
        states.append(decay[t] * states[-1] + x[t])
    return np.stack(states)


def scan_grad(decay, x, g, shift=1):
    dx = g.copy()
    for t in reversed(range(len(x) - 1)):
        dx[t] += decay[t + shift] * dx[t + 1]
    previous = np.concatenate([np.zeros_like(x[:1]), scan(decay, x)[:-1]])
    return dx * previous, dx


def lora_grad(x, w, a, b, g):
    return g @ (w + a @ b / 4).T, x.T @ g, x.T @ g @ b.T / 4, a.T @ x.T @ g / 4


def coupling_grad(x, s, t, gy, gdet, with_det=1):
    e = np.exp(np.tanh(s))
    return gy * e, (gy * x * e + with_det * gdet[:, None]) / np.cosh(s) ** 2, gy


def messages_grad(x, weight, source, target, g, accumulate=True):
    dx = np.zeros_like(x)
    if accumulate:
        np.add.at(dx, source, weight[:, None] * g[target])
    else:
        dx[source] = weight[:, None] * g[target]
    return dx, (x[source] * g[target]).sum(1), None, None


def sinkhorn_steps(x):
    steps = [x]
    for axis in (0, 1) * 8:
        steps.append(steps[-1] - np.log(np.exp(steps[-1]).sum(axis, keepdims=True)))
    return steps


def sinkhorn_grad(x, g, depth=16):
    steps = sinkhorn_steps(x)
    g = g * np.exp(steps[-1])
    for i in range(16, 16 - depth, -1):
        g = g - np.exp(steps[i]) * g.sum((i - 1) % 2, keepdims=True)
    return g


def squash(x):
    n2 = (x * x).sum(-1, keepdims=True)
    return x * np.sqrt(n2) / (1 + n2)


def squash_grad(x, g):
    n = np.linalg.norm(x, axis=-1, keepdims=True)
    return g * n / (1 + n**2) + x * (g * x).sum(-1, keepdims=True) * (1 / n - n) / (1 + n**2) ** 2


def blur(x):
    padded = np.pad(x, ((0, 0), (1, 1)), mode="reflect")
    return (padded[:, :-2] + 2 * x + padded[:, 2:]) / 4


def blur_grad(x, g, fold=1):
    padded = (
        np.pad(g, ((0, 0), (0, 2))) + 2 * np.pad(g, ((0, 0), (1, 1))) + np.pad(g, ((0, 0), (2, 0)))
    ) / 4
    padded[:, [2, -3]] += fold * padded[:, [0, -1]]
    return padded[:, 1:-1]


def gru_grad(z, n, h, g):
    s = sigmoid(z)
    return g * (h - np.tanh(n)) * s * (1 - s), g * (1 - s) / np.cosh(n) ** 2, g * s


def cayley(a):
    return np.linalg.solve(np.eye(4) + a - a.T, np.eye(4) - a + a.T)


def cayley_grad(a, g):
    inverse = np.linalg.inv(np.eye(4) + a - a.T)
    d = -2 * inverse.T @ g @ inverse.T
    return d - d.T


def snake_grad(x, a, g):
    s = np.sin(2 * a * x)
    return g * (1 + s), (g * (x * s / a - (np.sin(a * x) / a) ** 2)).sum(0)


def composite(density, colour):
    return (np.exp(density - np.cumsum(density, 1)) * -np.expm1(-density) * colour).sum(1)


def composite_grad(density, colour, g, occlusion=1):
    after = np.exp(-np.cumsum(density, 1))
    weight = after * np.expm1(density)
    behind = (weight * colour).sum(1, keepdims=True) - np.cumsum(weight * colour, 1)
    return g[:, None] * (after * colour - occlusion * behind), g[:, None] * weight


swiglu = layer(
    "unseen_swiglu", "plain", normal((3, 5), (3, 5)), lambda a, b: a * sigmoid(a) * b, swiglu_grad
)
rms_norm = layer(
    "unseen_rms_norm",
    "plain",
    normal((4, 6), (6,)),
    lambda x, gain: x / rms(x) * (1 + gain),
    rms_norm_grad,
)
rotary = layer(
    "unseen_rotary",
    "plain",
    normal((5, 6)),
    lambda x: rotate(x, ANGLES),
    lambda x, g: rotate(g, -ANGLES),
)
attention = layer(
    "unseen_causal_attention",
    "infinite-mask",
    normal((4, 4), (4, 4), (4, 3)),
    lambda q, k, v: softmax(q @ k.T / 2 + CAUSAL) @ v,
    attention_grad,
)
selective_scan = layer(
    "unseen_selective_scan",
    "recurrence",
    lambda rng: (rng.uniform(0.99, 1, (20, 2)), rng.standard_normal((20, 2))),
    scan,
    scan_grad,
)
lora = layer(
    "unseen_lora_at_start",
    "zero-gradient",
    normal((3, 5), (5, 5), (5, 2), (2, 5), scale=(1, 1, 1, 0)),
    lambda x, w, a, b: x @ w + x @ a @ b / 4,
    lora_grad,
)
film = layer(
    "unseen_film",
    "broadcast",
    normal((2, 3, 4), (2, 3), (2, 3)),
    lambda x, a, b: x * a[..., None] + b[..., None],
    lambda x, a, b, g: (g * a[..., None], (g * x).sum(2), g.sum(2)),
)
coupling = layer(
    "unseen_affine_coupling",
    "two-outputs",
    normal((3, 4), (3, 4), (3, 4)),
    lambda x, s, t: (x * np.exp(np.tanh(s)) + t, np.tanh(s).sum(1)),
    coupling_grad,
)
messages = layer(
    "unseen_message_passing",
    "repeated-index",
    lambda rng: (*normal((4, 3), (9,))(rng), *rng.integers(0, 4, (2, 9))),
    lambda x, w, source, target: np.eye(4)[target].T @ (w[:, None] * x[source]),
    messages_grad,
)
sinkhorn = layer(
    "unseen_sinkhorn",
    "iteration",
    normal((4, 4), scale=2),
    lambda x: np.exp(sinkhorn_steps(x)[-1]),
    sinkhorn_grad,
)
capsule = layer("unseen_capsule_squash", "plain", normal((4, 5)), squash, squash_grad)
reflected_blur = layer("unseen_reflected_blur", "border", normal((2, 12)), blur, blur_grad)
gru = layer(
    "unseen_gru_update",
    "plain",
    normal((2, 4), (2, 4), (2, 4)),
    lambda z, n, h: sigmoid(z) * h + sigmoid(-z) * np.tanh(n),
    gru_grad,
)
orthogonal = layer("unseen_cayley", "linalg", normal((4, 4)), cayley, cayley_grad)
snake = layer(
    "unseen_snake",
    "plain",
    lambda rng: (rng.standard_normal((5, 3)), rng.uniform(0.5, 5, 3)),
    lambda x, a: x + np.sin(a * x) ** 2 / a,
    snake_grad,
)
rendering = layer(
    "unseen_volume_rendering",
    "plain",
    lambda rng: (rng.exponential(2, (2, 10)), rng.random((2, 10))),
    composite,
    composite_grad,
)
shuffle = layer(
    "unseen_channel_shuffle",
    "view",
    normal((2, 6)),
    lambda x: x.reshape(2, 2, 3).swapaxes(1, 2),
    lambda x, g: g.swapaxes(1, 2).reshape(2, 6),
)
empty_expert = layer(
    "unseen_expert_without_tokens",
    "empty",
    normal((0, 3), (3, 4), (4,)),
    lambda x, w, b: (x @ w + b, (w * w).sum()),
    lambda x, w, b, g, gp: (g @ w.T, x.T @ g + 2 * gp * w, g.sum(0)),
)

RIGHT = [
    swiglu,
    rms_norm,
    rotary,
    attention,
    selective_scan,
    lora,
    film,
    coupling,
    messages,
    sinkhorn,
    capsule,
    reflected_blur,
    gru,
    orthogonal,
    snake,
    rendering,
    shuffle,
    empty_expert,
]

WRONG = [
    mistake(swiglu, "no_product_rule", "missing-term", (0,), lambda *a: swiglu_grad(*a, 0)),
    mistake(swiglu, "order", "swapped", (0, 1), lambda *a: swiglu_grad(*a)[::-1]),
    mistake(rms_norm, "other_eps", "small-error", (0,), lambda *a: rms_norm_grad(*a, 1e-4)),
    mistake(rotary, "not_inverted", "wrong-formula", (0,), lambda x, g: rotate(g, ANGLES)),
    altered(attention, "unscaled", "scale", (0, 1), lambda d: 2 * d),
    mistake(selective_scan, "off_by_one", "wrong-index", (0, 1), lambda *a: scan_grad(*a, 0)),
    altered(lora, "weight_transposed", "transposed", (1,), np.transpose),
    altered(lora, "no_alpha", "scale", (3,), lambda d: 4 * d),
    mistake(
        film, "unsummed", "shape", (2,), lambda x, a, b, g: (g * a[..., None], (g * x).sum(2), g)
    ),
    mistake(coupling, "no_log_det", "missing-term", (1,), lambda *a: coupling_grad(*a, 0)),
    mistake(
        messages, "assigned", "overwrite-not-accumulate", (0,), lambda *a: messages_grad(*a, False)
    ),
    mistake(sinkhorn, "truncated", "missing-term", (0,), lambda x, g: sinkhorn_grad(x, g, 4)),
    misfed(capsule, "clipped", "not-linear", (0,), lambda g: np.clip(g, -5, 5)),
    mistake(reflected_blur, "unfolded", "border", (0,), lambda x, g: blur_grad(x, g, 0)),
    altered(gru, "gate_reversed", "sign", (0,), np.negative),
    altered(orthogonal, "no_factor_two", "scale", (0,), lambda d: d / 2),
    altered(snake, "frozen_frequency", "missing", (1,), lambda d: None),
    mistake(rendering, "no_occlusion", "missing-term", (0,), lambda *a: composite_grad(*a, 0)),
    altered(rendering, "last_sample", "tiny-gradient", (1,), zeroed(np.s_[:, -1])),
    mistake(shuffle, "only_reshaped", "wrong-index", (0,), lambda x, g: g.reshape(2, 6)),
    mistake(
        empty_expert,
        "mean_of_nothing",
        "nan",
        (2,),
        lambda x, w, b, g, gp: (g @ w.T, 2 * gp * w, g.mean(0)),
    ),
]
