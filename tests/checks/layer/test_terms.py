"""A wrong NumPy backward is explained by a path of its forward."""

import inspect

import numpy as np
import pytest

import layerkit as lk
from tests import paper_layers
from tests.paper_layers import score


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape)


class LayerNorm(lk.Function):
    """Its backward has the terms of the mean and of the variance these many times."""

    signature = "x: batch width"

    def __init__(self, of_mean=1.0, of_variance=1.0, extra=0.0):
        self.of_mean, self.of_variance, self.extra = of_mean, of_variance, extra

    def forward(self, inputs):
        (x,) = inputs
        centred = x - x.mean(-1)[:, None]
        self.deviation = np.sqrt(x.var(-1, keepdims=True) + 1e-3)
        self.y = centred / self.deviation
        return self.y

    def backward(self, inputs, grad_outputs):
        (g,) = grad_outputs
        gx = g - self.of_mean * g.mean(-1, keepdims=True) + self.extra * g[::-1]
        gx -= self.of_variance * self.y * (g * self.y).mean(-1, keepdims=True)
        return gx / self.deviation


LINE = inspect.getsourcelines(LayerNorm.forward)[1]
MEAN = f"through `x.mean(-1)` on line {LINE + 2}"
VARIANCE = f"through `x.var(-1, keepdims=True)` on line {LINE + 3}"


def finding_of(layer, *inputs):
    return lk.check_gradients(layer, *inputs, raises=False).findings[0]


@pytest.mark.parametrize(
    ("layer", "cause", "words"),
    [
        (LayerNorm(of_mean=0), "missing-term", f"without the path {MEAN}."),
        (LayerNorm(of_variance=0), "missing-term", f"without the path {VARIANCE}."),
        (LayerNorm(of_mean=-1), "flipped-term", f"with the sign flipped on the path {MEAN}."),
        (LayerNorm(of_variance=2.5), "scaled-term", f"a factor of 2.5 on the path {VARIANCE}."),
        (LayerNorm(0, 0), "missing-term", f"without the paths {MEAN} and {VARIANCE}."),
    ],
)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_path_is_named_with_its_line(layer, cause, words, dtype):
    finding = finding_of(layer, normal(3, 5).astype(dtype))
    assert finding.cause == cause
    assert words in finding.message


def test_an_error_that_is_no_path_of_forward_gets_no_cause():
    assert finding_of(LayerNorm(extra=0.3), normal(3, 5)).cause is None
    assert finding_of(LayerNorm(of_mean=0, extra=1e-3), normal(3, 5)).cause is None


def test_a_factor_that_fits_at_one_point_only_is_not_named():
    class Layer(lk.Function):
        def forward(self, inputs):
            return np.sin(inputs[0]) + inputs[0] ** 2

        def backward(self, inputs, grad_outputs):
            return grad_outputs[0] * (np.cos(inputs[0]) + np.exp(inputs[0]))

    assert finding_of(Layer(), np.array(0.7)).cause is None


def test_a_missing_factor_of_the_chain_rule_is_named():
    class Layer(lk.Function):
        def forward(self, inputs):
            return np.exp(np.tanh(inputs[0]))

        def backward(self, inputs, grad_outputs):
            return grad_outputs[0] * self.forward(inputs)

    finding = finding_of(Layer(), normal(6))
    assert finding.cause == "missing-slope"
    assert "without the slope of `np.tanh(inputs[0])`" in finding.message


def test_in_a_model_the_function_and_its_input_are_named():
    model = lk.Sequential(lk.links.Linear(5, 5), lambda h: LayerNorm(of_mean=0)(h))
    finding = finding_of(model, normal(3, 5))
    assert f"For its input x, LayerNorm.backward is the gradient without the path {MEAN}" in (
        finding.message
    )


def test_a_forward_that_cannot_be_traced_still_fails():
    class Opaque(LayerNorm):
        def forward(self, inputs):
            return super().forward([np.frombuffer(inputs[0].tobytes()).reshape(3, 5)])

    finding = finding_of(Opaque(of_mean=0), normal(3, 5))
    assert (finding.wrong, finding.cause) == (0, None)


@pytest.mark.slow
@pytest.mark.parametrize("cls", paper_layers.mistaken("first"), ids=lambda cls: cls.__name__)
def test_a_mistake_in_a_layer_from_a_paper_is_named(cls):
    result, text = score.named(cls)
    if cls.__name__ == "BarlowTwinsUnweighted":  # a lost weight is a lost slope too
        assert "without the slope of `self.lambd * off_diag`" in text
    else:
        assert result.endswith("named as labelled"), text
