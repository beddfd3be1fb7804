"""Linear maps, and ReLU networks built of them."""

import numpy as np

from .case import Case
from .common import altered, at, compared, integers, layer, misfed, mistake, normal, zeroed
from .maths import half, relu, single

CASES: list[Case] = []


def linear_forward(x, w, b):
    return x @ w.T + b


def linear_grad(x, w, b, g):
    return g @ w, g.T @ x, g.sum(0)


LINEAR_SHAPES = (5, 6), (4, 6), (4,)


linear = layer("linear", "plain", normal((3, 4), (4, 4), (4,)), linear_forward, linear_grad)
linear_float32 = at(linear, "linear_float32", "float32", normal(*LINEAR_SHAPES, dtype=np.float32))
linear_float16 = at(linear, "linear_float16", "float16", normal(*LINEAR_SHAPES, dtype=np.float16))
empty = at(linear, "linear_empty_batch", "empty", normal((0, 6), (4, 6), (4,)))
# The output is of order 1; the gradient is of order 1e6 for x and 1e-6 for w.
mixed = at(
    linear, "linear_mixed_scale", "mixed-scale", normal(*LINEAR_SHAPES, scale=(1e-6, 1e6, 1))
)
large_linear = at(linear, "large_linear", "large", normal((64, 512), (384, 512), (384,)))
CASES += compared(
    linear,
    mistake(
        linear, "untransposed", "transposed", (0,), lambda x, w, b, g: linear_grad(x, w.T, b, g)
    ),
    altered(linear, "no_bias_gradient", "missing", (2,), lambda d: None),
    altered(linear, "bias_keeps_dims", "shape", (2,), lambda d: d[None]),
    mistake(
        linear,
        "saves_float16",
        "small-relative",
        (1,),
        lambda x, w, b, g: linear_grad(x.astype(np.float16), w, b, g),
    ),
    # Right whenever grad_output has a norm of at most 1.
    misfed(linear, "clips_norm", "non-one-hot", (0, 1, 2), lambda g: g / max(1, np.linalg.norm(g))),
    linear_float32,
    altered(linear_float32, "two_percent", "float32", (1,), lambda d: 1.02 * d),
    linear_float16,
    empty,
    mixed,
    altered(mixed, "weight_doubled", "mixed-scale", (1,), lambda d: 2 * d),
    altered(mixed, "input_off_by_1e-4", "mixed-scale", (0,), lambda d: 1.0001 * d),
    large_linear,
    altered(large_linear, "one_weight", "sparse-error", (1,), zeroed((201, 77))),
)


def as_float32(*arrays):
    return (a.astype(np.float32) for a in arrays)


# Takes float64 and returns float32.
linear_internal_float32 = layer(
    "linear_internal_float32",
    "internal-float32",
    normal(*LINEAR_SHAPES),
    lambda *inputs: linear_forward(*as_float32(*inputs)),
    lambda x, *rest: tuple(d.astype(x.dtype) for d in linear_grad(*as_float32(x, *rest))),
)
CASES += compared(linear_internal_float32)


def bilinear_grad(a, b, w, g):
    return (
        np.einsum("no,oij,nj->ni", g, w, b),
        np.einsum("no,oij,ni->nj", g, w, a),
        np.einsum("no,ni,nj->oij", g, a, b),
    )


bilinear = layer(
    "bilinear",
    "plain",
    normal((3, 4), (3, 4), (2, 4, 4)),
    lambda a, b, w: np.einsum("ni,oij,nj->no", a, w, b),
    bilinear_grad,
)
CASES += compared(
    bilinear, altered(bilinear, "weight_transposed", "transposed", (2,), lambda d: d.swapaxes(1, 2))
)


def masked_inputs(rng):
    return *normal((3, 5), (4, 5))(rng), rng.permutation(20).reshape(4, 5) < 12


masked = layer(
    "masked_linear",
    "integer-input",
    masked_inputs,
    lambda x, w, mask: x @ (w * mask).T,
    lambda x, w, mask, g: (g @ (w * mask), g.T @ x * mask, None),
)
CASES += compared(
    masked,
    mistake(
        masked,
        "unmasked",
        "missing-term",
        (1,),
        lambda x, w, mask, g: (g @ (w * mask), g.T @ x, None),
    ),
)


def lora_grad(x, w, a, b, g):
    return g @ (w + a @ b / 4).T, x.T @ g, x.T @ g @ b.T / 4, a.T @ x.T @ g / 4


lora = layer(
    "lora_at_start",
    "zero-gradient",
    normal((3, 5), (5, 5), (5, 2), (2, 5), scale=(1, 1, 1, 0)),
    lambda x, w, a, b: x @ w + x @ a @ b / 4,
    lora_grad,
)
CASES += [
    lora,
    altered(lora, "weight_transposed", "transposed", (1,), np.transpose),
    altered(lora, "no_alpha", "scale", (3,), lambda d: 4 * d),
]

empty_expert = layer(
    "expert_without_tokens",
    "empty",
    normal((0, 3), (3, 4), (4,)),
    lambda x, w, b: (x @ w + b, (w * w).sum()),
    lambda x, w, b, g, gp: (g @ w.T, x.T @ g + 2 * gp * w, g.sum(0)),
)
CASES += [
    empty_expert,
    mistake(
        empty_expert,
        "mean_of_nothing",
        "nan",
        (2,),
        lambda x, w, b, g, gp: (g @ w.T, 2 * gp * w, g.mean(0)),
    ),
]


def integer_weights(rng):
    return tuple(rng.integers(-2, 3, s).astype(float) for s in ((4, 3), (3, 6), (6, 5), (5, 2)))


def network(x, u, v, w):
    return np.maximum(np.maximum(x @ u, 0) @ v, 0) @ w


def integer_network_grad(x, u, v, w, g):
    h = np.maximum(x @ u, 0)
    k = np.maximum(h @ v, 0)
    gk = g @ w.T * (k > 0)
    gh = gk @ v.T * (h > 0)
    return gh @ u.T, x.T @ gh, h.T @ gk, k.T @ g


integer_net = layer("integer_network", "kink", integer_weights, network, integer_network_grad)
CASES += [
    integer_net,
    altered(integer_net, "off", "kink-and-bug", (1,), lambda d: 1.001 * d),
    at(
        integer_net,
        "network_zero_input",
        "kink",
        lambda rng: (np.zeros((2, 3)), *normal((3, 6), (6, 5), (5, 2))(rng)),
    ),
]

for name, cast in (("float32", single), ("float16", half)):
    CASES += [
        layer(
            f"network_{name}_inside",
            "many-kinks",
            normal((4, 8), (8, 30), (30, 30), (30, 2), scale=0.4),
            lambda *arrays, cast=cast: network(*map(cast, arrays)).astype(float),
            lambda *arrays, cast=cast: integer_network_grad(*map(cast, arrays)),
        )
    ]


def network_forward(x, w, v, u):
    return relu(relu(x @ w) @ v) @ u


def integer_network_narrow_grad(x, w, v, u, g, at_zero=0.0):
    a = x @ w
    b = relu(a) @ v
    db = g @ u.T * np.heaviside(b, at_zero)
    da = db @ v.T * np.heaviside(a, at_zero)
    return da @ w.T, x.T @ da, relu(a).T @ db, relu(b).T @ g


integer_network_narrow = layer(
    "integer_network_narrow",
    "ties",
    integers((3, 3), (3, 4), (4, 4), (4, 2)),
    network_forward,
    integer_network_narrow_grad,
)
zero_start = at(
    integer_network_narrow,
    "network_zero_first_layer",
    "zeros",
    normal((3, 3), (3, 4), (4, 4), (4, 2), scale=(1, 0, 1, 1)),
)
CASES += [
    integer_network_narrow,
    altered(
        integer_network_narrow,
        "last_layer_offset",
        "wrong-formula",
        (3,),
        lambda d: d + d[::-1] + 0.1,
    ),
    zero_start,
]


def convex_network(rng):
    """Without negative middle weights, any slope in [0, 1] chains to a valid subgradient."""
    x, w, v, u = integers((3, 3), (3, 4), (4, 4), (4, 2))(rng)
    return x, w, np.abs(v), u


network_half = layer(
    "integer_network_half_slope",
    "ties",
    convex_network,
    network_forward,
    lambda *a: integer_network_narrow_grad(*a, 0.5),
)
CASES += [network_half]


def integer_network(rng):
    x, w = rng.integers(-2, 3, (4, 3)), rng.integers(-2, 3, (3, 5))
    x[0], w[:, 0] = (1, 1, 2), (1, 1, -1)
    x[1] = 2, 1, 1
    return 1.0 * x, 1.0 * w, rng.choice([-2.0, -1.0, 1.0, 2.0], (5, 2))


def integer_network_shallow_grad(x, w, v, g, masked=True):
    d = g @ v.T * ((x @ w > 0) if masked else 1)
    return d @ w.T, x.T @ d, np.maximum(x @ w, 0).T @ g


integer_network_shallow = layer(
    "integer_network_shallow",
    "kink",
    integer_network,
    lambda x, w, v: np.maximum(x @ w, 0) @ v,
    integer_network_shallow_grad,
)
CASES += [
    integer_network_shallow,
    mistake(
        integer_network_shallow,
        "unmasked",
        "missing-term",
        (0, 1),
        lambda *a: integer_network_shallow_grad(*a, False),
    ),
]
