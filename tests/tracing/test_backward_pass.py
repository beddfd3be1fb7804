"""Second derivatives of users' Functions, as they are written."""

import dataclasses
import math
from functools import cache

import numpy as np
import pytest

import layerkit as lk
from layerkit import functions as F
from layerkit.errors import GraphError
from tests import paper_layers

X = np.random.default_rng(0).standard_normal((3, 4))


def second(layer, x=X):
    x = lk.Variable(x)
    (gx,) = lk.grad(layer(x).sum(), x, create_graph=True)
    return lk.grad(gx.sum(), x)[0]


def cube(forward):
    """Make x³ from a function that gives x², as forward saves it."""

    class Cube(lk.Function):
        def forward(self, inputs):
            self.square = forward(self, inputs[0])
            return self.square * inputs[0]

        def backward(self, inputs, grad_outputs):
            return 3 * self.square * grad_outputs[0]

    return Cube()


def by_rows(self, x):
    out = np.empty(x.shape)
    for i, row in enumerate(x):
        out[i] = row * row
    return out


def through_views(self, x):
    out = np.zeros_like(x)
    earlier, flat = out[:, :2], out.T
    flat += x.T
    out[:, 2:] *= x[:, 2:]
    earlier *= x[:, :2]
    return out


def with_out(self, x):
    out = self.xp.zeros(x.shape)
    np.multiply(x, x, out=out, where=x > 0)
    np.power(x, 2, out=out, where=x <= 0)
    return out


class Buffer:
    def filled(self, x):
        out = lk.array_module(x).ones(x.shape)
        out[...] = np.asarray(x) ** 2
        return out


@cache
def identity(n):
    return np.eye(n)


def with_a_changed_mask(self, x):
    mask = np.ones(x.shape, bool)
    square = x * x * mask
    mask[...] = False
    return square


SQUARES = [
    by_rows,
    through_views,
    with_out,
    with_a_changed_mask,
    lambda self, x: Buffer().filled(x),
    lambda self, x: x**2 @ identity(x.shape[1]),
    lambda self, x: np.array([[math.pow(v, 2) for v in row] for row in x]),
]


@pytest.mark.parametrize("square", SQUARES)
def test_ways_of_writing(square):
    np.testing.assert_allclose(second(cube(square)), 6 * X)


def test_the_modules_globals_are_never_changed():
    seen = []

    def square(self, x):
        seen.append(by_rows.__globals__["np"])
        return by_rows(self, x)

    second(cube(square))
    assert len(seen) == 2
    assert all(type(module) is type(math) for module in seen)


def swallowing(self, x):
    try:
        return np.polynomial.polynomial.polyval(x.view(np.float64), [0, 0, 1])
    except:  # noqa: E722
        return X**2


@pytest.mark.parametrize(
    ("square", "message"),
    [
        (lambda self, x: lk.Variable(x).data ** 2, "cannot be traced"),
        (lambda self, x: np.real_if_close(x**2), "no rule .* `np.real_if_close`"),
        (lambda self, x: np.sum(x[None] ** 2, 0, None, None), "`np.sum` with these arguments"),
        (swallowing, "reads an array's memory"),
    ],
)
def test_what_cannot_be_traced_is_an_error_with_its_line(square, message):
    with pytest.raises(
        GraphError, match=f"Cube cannot be differentiated twice.*{message}"
    ) as caught:
        second(cube(square))
    assert "test_backward_pass.py:" in str(caught.value)


def test_a_gradient_that_is_not_differentiated_needs_no_trace():
    x = lk.Variable(X)
    (gx,) = lk.grad(cube(swallowing)(x).sum(), x, create_graph=True)
    np.testing.assert_allclose(gx.data, 3 * X**2)


@dataclasses.dataclass
class Noisy(lk.Function):
    draw: object
    calls: list = dataclasses.field(default_factory=list)

    def forward(self, inputs):
        self.calls.append(1)
        self.noise = self.draw(self, inputs[0].shape)
        self.slope = 2 * inputs[0] * self.noise
        return inputs[0] ** 2 * self.noise

    def backward(self, inputs, grad_outputs):
        return self.slope * grad_outputs[0]


def test_the_calls_random_numbers_are_drawn_again_and_its_state_is_left_alone():
    layer, x = Noisy(lambda self, shape: self.rng.random(shape)), lk.Variable(X)
    (gx,) = lk.grad(layer(x).sum(), x, create_graph=True)
    np.testing.assert_allclose(lk.grad(gx.sum(), x)[0], gx.data / X)
    assert layer.calls == [1]


def test_numbers_that_cannot_be_drawn_again_are_an_error():
    with pytest.raises(GraphError, match=r"Draw random numbers from self\.rng"):
        second(Noisy(lambda self, shape: np.random.random(shape)))


def test_a_saved_mask_from_the_global_generator_is_used_as_it_is():
    class Masked(lk.Function):
        def forward(self, inputs):
            self.mask = np.random.random(inputs[0].shape) < 0.5
            return inputs[0] ** 2 * self.mask

        def backward(self, inputs, grad_outputs):
            return 2 * inputs[0] * self.mask * grad_outputs[0]

    x = lk.Variable(X)
    (gx,) = lk.grad(Masked()(x).sum(), x, create_graph=True)
    np.testing.assert_allclose(lk.grad(gx.sum(), x)[0], gx.data / X)


@pytest.mark.parametrize(
    ("layer", "curvature"), [(F.gelu, 2 / math.sqrt(2 * math.pi)), (F.sigmoid, 0), (F.abs, 0)]
)
def test_a_function_that_is_written_in_pieces_is_right_where_they_meet(layer, curvature):
    np.testing.assert_allclose(second(lambda x: layer(x) + x * x, np.zeros(3)), curvature + 2)


@pytest.mark.slow
@pytest.mark.parametrize("cls", paper_layers.right("first"), ids=lambda cls: cls.__name__)
def test_layers_from_papers(cls):
    (example,) = cls.examples(np.random.default_rng(0))
    lk.check_gradients(example, order=2)
