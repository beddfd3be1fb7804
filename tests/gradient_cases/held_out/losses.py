"""Classification, regression, ranking and policy losses."""

import numpy as np

from ..common import altered, at, layer, mistake, normal, signed
from ..maths import sigmoid, softmax, softmax_grad


def log_softmax(x):
    return x - np.logaddexp.reduce(x, -1, keepdims=True)


def padded_labels(rng):
    labels = rng.integers(0, 7, 12)
    labels[5] = -100
    return rng.standard_normal((12, 7)), labels


def z_loss(x, y):
    lse = np.logaddexp.reduce(x, -1)
    return (lse - x[np.arange(len(y)), np.maximum(y, 0)] + 1e-4 * lse**2)[y >= 0].mean()


def z_loss_grad(x, y, g, weight=2e-4):
    d = softmax(x) * (1 + weight * np.logaddexp.reduce(x, -1, keepdims=True))
    d = (d - (y[:, None] == np.arange(x.shape[1]))) * (y >= 0)[:, None]
    return g * d / int((y >= 0).sum()), None


def single_labels(rng):
    x, labels = padded_labels(rng)
    return x.astype(np.float32), labels


def focal_grad(x, g, through_weight=1):
    q = sigmoid(-x)
    return -g * q**2 * (q + through_weight * 2 * sigmoid(x) * np.logaddexp(0, -x))


def distil(s, t):
    s, t = (a.astype(np.float32) / 2 for a in (s, t))
    return (4 * softmax(t) * (log_softmax(t) - log_softmax(s))).sum(-1).astype(np.float64)


def distil_grad(s, t, g):
    s, t, g = s / 2, t / 2, 2 * g[:, None]
    return g * (softmax(s) - softmax(t)), g * softmax_grad(t, log_softmax(t) - log_softmax(s))


def on_quantile(rng):
    target, gap = rng.standard_normal(12), signed(rng, 12, 0.1, 1)
    gap[:3] = 0
    return target + gap, target


def pinball_grad(x, y, g, on_tie=0.0):
    d = g * np.where(x == y, on_tie, np.where(x > y, 0.1, -0.9))
    return d, -d


def ratios(rng):
    ratio = np.array([0.8, 1.2, 0.5, 0.6, 1.5, 1.6, 0.9, 1.1])
    ratio[2:] += rng.uniform(-0.05, 0.05, 6)
    return ratio, -signed(rng, 8, 0.5, 2)


def clipped_policy_grad(r, adv, g, two_sided=False):
    c = np.clip(r, 0.8, 1.2)
    free = r * adv <= c * adv
    return g * adv * (r == c if two_sided else free), g * np.where(free, r, c)


def contrast_grad(s, g):
    return g * (softmax(s) + softmax(s.T).T - 2 * np.eye(len(s))) / len(s)


def gaussian_grad(r, var, g, floor=0.0):
    var = var + floor
    return g * r / var, g * (1 / var - r * r / var**2) / 2


def dice_grad(p, t, g, smooth=1.0):
    top, bottom = 2 * (p * t).sum() + smooth, p.sum() + t.sum() + smooth
    return g * (top / bottom**2 - 2 * t / bottom), None


def near_certain(rng):
    p = rng.uniform(0.1, 0.9, 10)
    p[:2] = rng.uniform(1e-9, 2e-9), 1 - rng.uniform(1e-7, 2e-7)
    return p, np.resize([True, False], 10)


def binary_grad(p, t, g, floor=0.0):
    return g * (p - t) / np.maximum(p * (1 - p), floor), None


def preference_grad(a, b, g):
    d = 0.1 * g * sigmoid(0.1 * (b - a))
    return -d, d


def risks(rng):
    return rng.standard_normal(9), rng.permutation([1, 2, 2, 3, 4, 4, 4, 5, 6])


def cox(x, time):
    return np.log((time >= time[:, None]) @ np.exp(x)) - x


def cox_grad(x, time, g):
    return (g @ softmax(np.where(time >= time[:, None], x, -np.inf)) - g), None


def charbonnier_grad(x, g, eps=1e-6):
    return g * x / np.sqrt(x * x + eps * eps)


def coincident(rng):
    a, b = normal((5, 3), (5, 3))(rng)
    b[1] = a[1]
    return a, b


def distance_grad(a, b, g, floor=1e-30):
    with np.errstate(invalid="ignore"):
        d = g[:, None] * (a - b) / np.maximum(np.linalg.norm(a - b, axis=1, keepdims=True), floor)
    return d, -d


z = layer("z_loss", "ignored-rows", padded_labels, z_loss, z_loss_grad)
z_single = at(z, "z_loss_float32", "float32", single_labels)
focal = layer(
    "focal_confident",
    "saturated",
    lambda rng: (rng.uniform(7, 12, (4, 5)),),
    lambda x: sigmoid(-x) ** 2 * np.logaddexp(0, -x),
    focal_grad,
)
distillation = layer(
    "distillation", "internal-float32", normal((4, 6), (4, 6), scale=2), distil, distil_grad
)
pinball = layer(
    "pinball_on_target",
    "kink",
    on_quantile,
    lambda x, y: np.maximum(0.1 * (x - y), 0.9 * (y - x)),
    pinball_grad,
)
policy = layer(
    "clipped_policy",
    "kink",
    ratios,
    lambda r, adv: np.minimum(r * adv, np.clip(r, 0.8, 1.2) * adv),
    clipped_policy_grad,
)
contrast = layer(
    "symmetric_contrastive",
    "plain",
    normal((6, 6), scale=3),
    lambda s: -np.diag(log_softmax(s) + log_softmax(s.T)).mean(),
    contrast_grad,
)
gaussian = layer(
    "gaussian_small_variance",
    "domain-edge",
    lambda rng: (1e-4 * rng.standard_normal(10), rng.uniform(1e-8, 5e-8, 10)),
    lambda r, var: (np.log(var) + r * r / var) / 2,
    gaussian_grad,
)
dice = layer(
    "dice",
    "plain",
    lambda rng: (rng.uniform(0, 1, (30, 30)), rng.random((30, 30)) < 0.3),
    lambda p, t: 1 - (2 * (p * t).sum() + 1) / (p.sum() + t.sum() + 1),
    dice_grad,
)
binary = layer(
    "binary_entropy_edges",
    "domain-edge",
    near_certain,
    lambda p, t: -np.log(np.where(t, p, 1 - p)),
    binary_grad,
)
preference = layer(
    "preference_float16",
    "float16",
    normal(8, 8, scale=10, dtype=np.float16),
    lambda a, b: np.logaddexp(0, 0.1 * (b - a)),
    preference_grad,
)
survival = layer("cox_tied_times", "repeated-indices", risks, cox, cox_grad)
charbonnier = layer(
    "charbonnier",
    "curvature",
    normal((4, 6), scale=3e-6),
    lambda x: np.sqrt(x * x + 1e-12),
    charbonnier_grad,
)
distance = layer(
    "distance_coincident",
    "kink",
    coincident,
    lambda a, b: np.linalg.norm(a - b, axis=1),
    distance_grad,
)
poisson = layer(
    "poisson_wide_range",
    "mixed-scales",
    lambda rng: (np.linspace(-8, 25, 12) + rng.uniform(0, 1, 12), rng.integers(1, 9, 12)),
    lambda x, n: np.exp(x) - n * x,
    lambda x, n, g: (g * (np.exp(x) - n), None),
)

RIGHT = [
    *(z, z_single, focal, distillation, pinball, policy, contrast, gaussian),
    *(dice, binary, preference, survival, charbonnier, distance, poisson),
]

WRONG = [
    mistake(z, "square_undoubled", "slip", (0,), lambda *a: z_loss_grad(*a, weight=1e-4)),
    altered(z_single, "padding_counted", "scale", (0,), lambda d: d * 11 / 12),
    mistake(focal, "weight_detached", "slip", (0,), lambda x, g: focal_grad(x, g, 0)),
    altered(distillation, "one_percent", "scale", (1,), lambda d: 1.01 * d),
    # The slopes on the two sides of the tie are -0.9 and 0.1.
    mistake(pinball, "half_at_tie", "slip", (0, 1), lambda *a: pinball_grad(*a, on_tie=0.5)),
    mistake(
        policy, "clips_both_sides", "slip", (0,), lambda *a: clipped_policy_grad(*a, two_sided=True)
    ),
    altered(contrast, "flipped", "transposed", (0,), np.transpose),
    mistake(gaussian, "extra_epsilon", "slip", (0, 1), lambda *a: gaussian_grad(*a, floor=1e-12)),
    mistake(dice, "unsmoothed", "slip", (0,), lambda *a: dice_grad(*a, smooth=0)),
    mistake(binary, "floored", "slip", (0,), lambda *a: binary_grad(*a, floor=1e-8)),
    # Each gradient is the other's negative, so the numbers cannot tell this swap from a sign.
    mistake(
        preference, "chosen_and_rejected", "slip", (0, 1), lambda *a: preference_grad(*a)[::-1]
    ),
    mistake(
        survival,
        "ties_ranked",
        "slip",
        (0,),
        lambda x, time, g: cox_grad(x, time.argsort().argsort(), g),
    ),
    mistake(charbonnier, "as_absolute", "slip", (0,), lambda x, g: g * np.sign(x)),
    mistake(distance, "unguarded", "nan", (0, 1), lambda *a: distance_grad(*a, floor=0)),
    mistake(
        poisson,
        "rate_floored",
        "slip",
        (0,),
        lambda x, n, g: (g * (np.exp(np.maximum(x, -6)) - n), None),
    ),
]
