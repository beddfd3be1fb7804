"""Right layers with a narrow domain, on which most derived inputs cannot be judged."""

import numpy as np

import layerkit as lk
from layerkit import functions as F
from tests.checks.twins import floats, function


def _positive_definite(rng):
    a = rng.standard_normal((4, 4))
    return a @ a.T + np.eye(4)


def log(rng):
    layer = function(lambda _, x: np.log(x), lambda _, x, gy: gy / x)
    return lk.Example(layer, rng.uniform(0.5, 2, (4, 3)))


def sqrt(rng):
    layer = function(lambda _, x: np.sqrt(x), lambda _, x, gy: gy / (2 * np.sqrt(x)))
    return lk.Example(layer, rng.uniform(0.5, 2, (4, 3)))


def cholesky(rng):
    def factor(self, a):
        return np.linalg.cholesky((a + a.T) / 2)

    def backward(self, a, gy):
        lower = factor(self, a)
        inner = np.tril(lower.T @ gy)
        inner -= np.diag(np.diag(inner)) / 2
        inverse = np.linalg.inv(lower)
        grad = inverse.T @ inner @ inverse
        return (grad + grad.T) / 2

    return lk.Example(function(factor, backward, "a: n n"), _positive_definite(rng))


def inverse(rng):
    def backward(self, a, gy):
        return -np.linalg.inv(a).T @ gy @ np.linalg.inv(a).T

    layer = function(lambda _, a: np.linalg.inv(a), backward, "a: n n")
    return lk.Example(layer, rng.standard_normal((4, 4)) + 3 * np.eye(4))


def log_determinant(rng):
    layer = function(
        lambda _, a: np.linalg.slogdet(a)[1], lambda _, a, gy: gy * np.linalg.inv(a).T, "a: n n"
    )
    return lk.Example(layer, rng.standard_normal((4, 4)) + 3 * np.eye(4))


def solve(rng):
    def backward(self, a, b, gy):
        gb = np.linalg.solve(a.T, gy)
        return -np.outer(gb, np.linalg.solve(a, b)), gb

    layer = function(lambda _, a, b: np.linalg.solve(a, b), backward, "a: n n, b: n")
    return lk.Example(layer, rng.standard_normal((4, 4)) + 3 * np.eye(4), rng.standard_normal(4))


def fixed_shape(rng):
    layer = function(lambda _, x: x.reshape(2, 6), lambda _, x, gy: gy.reshape(4, 3))
    return lk.Example(layer, floats(rng, 4, 3))


def fixed_target_that_would_broadcast(rng):
    target = floats(rng, 4, 3)
    layer = function(lambda _, x: ((x - target) ** 2).sum(), lambda _, x, gy: 2 * gy * (x - target))
    return lk.Example(layer, floats(rng, 4, 3))


def gain_as_long_as_the_batch(rng):
    layer = function(lambda _, x, g: x * g, lambda _, x, g, gy: (gy * g, (gy * x).sum(0)))
    return lk.Example(layer, floats(rng, 3, 3), floats(rng, 3))


def divide(rng):
    layer = function(lambda _, a, b: a / b, lambda _, a, b, gy: (gy / b, -gy * a / b**2))
    return lk.Example(layer, floats(rng, 4, 3), rng.uniform(1, 2, (4, 3)).astype(np.float32))


def unit_vector(rng):
    def backward(self, x, gy):
        norm = np.linalg.norm(x, axis=-1, keepdims=True)
        return (gy - x * (gy * x).sum(-1, keepdims=True) / norm**2) / norm

    layer = function(
        lambda _, x: x / np.linalg.norm(x, axis=-1, keepdims=True), backward, "x: ... n"
    )
    return lk.Example(layer, floats(rng, 4, 3))


def rounding(rng):
    return lk.Example(function(lambda _, x: np.sign(x), lambda _, x, gy: None), floats(rng, 4, 3))


def half_precision(rng):
    layer = function(lambda _, x: np.tanh(x), lambda _, x, gy: gy * (1 - np.tanh(x) ** 2))
    return lk.Example(layer, floats(rng, 4, 3).astype(np.float16))


def straight_through(rng):
    layer = function(lambda _, x: np.round(x), lambda _, x, gy: gy)
    type(layer).surrogate_forward = lambda _, inputs: inputs[0]
    return lk.Example(layer, floats(rng, 4, 3))


def holds_a_generator(rng):
    class Noise(lk.Link):
        def __init__(self):
            super().__init__()
            self.generator = np.random.default_rng()

        def forward(self, x):
            return x * (self.generator.random(x.shape) < (0.5 if self.training else 1))

    return lk.Example(Noise(), floats(rng, 4, 3))


def starts_from_a_new_variable(rng):
    class Sum(lk.Link):
        def forward(self, x):
            return lk.Variable(np.zeros(x.shape, x.dtype)) + x

    return lk.Example(Sum(), floats(rng, 4, 3))


def entropy(rng):
    """At inputs × 1e3 its gradient is smaller than forward's rounding."""
    return lk.Example(lambda x: -(F.softmax(x) * F.log_softmax(x)).sum(-1), floats(rng, 3, 6))


def leaky_relu_of_relus(rng):
    return lk.Example(lambda x: F.relu(x) - 0.1 * F.relu(-x), floats(rng, 4, 3))


def scalar(rng):
    return lk.Example(lambda x: x * x, 1.5)


RIGHT = [
    log,
    sqrt,
    cholesky,
    inverse,
    log_determinant,
    solve,
    fixed_shape,
    fixed_target_that_would_broadcast,
    gain_as_long_as_the_batch,
    divide,
    unit_vector,
    rounding,
    half_precision,
    straight_through,
    holds_a_generator,
    starts_from_a_new_variable,
    entropy,
    leaky_relu_of_relus,
    scalar,
]
