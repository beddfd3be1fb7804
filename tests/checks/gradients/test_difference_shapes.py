"""The form of backward − measured is described, from the numbers alone."""

import numpy as np
import pytest

import layerkit as lk


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape)


class Sine(lk.Function):
    """Its backward is off by ``error(x, y, g)``."""

    signature = "x: ... time width"

    def __init__(self, error):
        self.error = error

    def forward(self, inputs):
        return np.sin(inputs[0])

    def backward(self, inputs, grad_outputs):
        (x,), (g,) = inputs, grad_outputs
        return g * np.cos(x) + self.error(x, np.sin(x), g)


def rows(g, axis=-1):
    return g.sum(axis, keepdims=True)


def report_of(error, shape):
    return str(lk.check_gradients(Sine(error), normal(*shape), raises=False))


@pytest.mark.parametrize(
    ("error", "words"),
    [
        (lambda x, y, g: rows(g), "is constant along width."),
        (lambda x, y, g: rows(g, -2), "is constant along time."),
        (lambda x, y, g: rows(g, (0, 1)), "is constant along axis 0 and time."),
        (lambda x, y, g: g.sum(), "is the same in every element."),
        (
            lambda x, y, g: rows(g) * x,
            "is proportional to x, by a factor that is constant along width.",
        ),
        (
            lambda x, y, g: rows(g, -2) * y,
            "to the output, by a factor that is constant along time.",
        ),
        (lambda x, y, g: 0.3 * g, "is proportional to the upstream gradient."),
        (lambda x, y, g: g * x * (x > 0), "all lie where x is positive."),
        (lambda x, y, g: g * x * (x < 0), "all lie where x is negative."),
    ],
)
def test_a_form_is_described_with_the_signatures_names(error, words):
    assert words in report_of(error, (2, 3, 4))


def test_a_large_array_is_described_from_a_sample():
    assert "proportional to x, by a factor that is constant along width." in report_of(
        lambda x, y, g: rows(g) * x, (50, 40)
    )


@pytest.mark.parametrize("shape", [(1, 2), (2, 2), (3, 4), (30, 40)])
def test_an_error_without_a_form_gets_no_description(shape):
    report = report_of(lambda x, y, g: g * np.exp(x), shape)
    assert "wrong" in report
    assert "The difference" not in report
    assert "all lie where" not in report


def test_another_frameworks_error_is_described_too():
    torch = pytest.importorskip("torch")

    class Softmax(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.y = x.softmax(-1)
            return ctx.y.clone()

        @staticmethod
        def backward(ctx, g):
            return g * ctx.y

    report = lk.check_gradients(Softmax, torch.tensor(normal(3, 4)), raises=False)
    assert "to the output, by a factor that is constant along axis 1." in str(report)
