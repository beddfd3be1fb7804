import numpy as np
import pytest

import layerkit as lk
from layerkit import functions as F
from tests.checks.twins import function

normal = np.random.default_rng(0).standard_normal
X = normal((4, 3))


def failure(layer, *inputs, **options):
    report = lk.check_gradients(layer, *inputs or [X], raises=False, **options)
    assert report.verdict == "fail"
    return report.findings[0].message


def inside_a_model(part):
    return lambda x: F.tanh(part(x * 3) * x)


@pytest.mark.parametrize("step", [np.round, np.sign, lambda x: np.round(x, 1)])
@pytest.mark.parametrize("place", [lambda layer: layer, inside_a_model])
def test_the_line_that_a_straight_through_estimator_is_shown_makes_it_pass(step, place):
    layer = function(lambda _, x: step(x), lambda _, x, gy: gy)
    message = failure(place(layer))
    assert "if this is a straight-through estimator" in message
    declare(layer, message)
    lk.check_gradients(place(layer), X)


def declare(layer, message):
    (line,) = (line.strip() for line in message.splitlines() if "def surrogate_forward" in line)
    scope = {}
    exec(line, scope)
    type(layer).surrogate_forward = scope["surrogate_forward"]


@pytest.mark.parametrize(
    ("factor", "kind"), [(-1, "reversal"), (-0.3, "reversal"), (0.1, "scaling")]
)
def test_a_declared_reversal_leaves_the_rest_of_the_model_checked(factor, kind):
    layer = function(lambda _, x: x, lambda _, x, gy: factor * gy)
    message = failure(inside_a_model(layer))
    assert f"if this is gradient {kind}" in message
    declare(layer, message)
    lk.check_gradients(inside_a_model(layer), X)
    wrong = function(lambda _, x: x * x, lambda _, x, gy: x * gy)
    failure(lambda x: wrong(layer(x)))


@pytest.mark.parametrize(
    "clip", [lambda g: g.clip(-0.1, 0.1), lambda g: g / max(1, np.linalg.norm(g))]
)
def test_a_declared_clip_leaves_its_own_formula_checked(clip):
    layer = function(lambda _, x: x * x, lambda _, x, gy: clip(2 * x * gy))
    assert "clips_gradient=True" in failure(inside_a_model(layer))
    lk.check_layer(inside_a_model(layer), X, clips_gradient=True)
    failure(function(lambda _, x: x * x, lambda _, x, gy: clip(x * gy)), clips_gradient=True)


@pytest.mark.parametrize(
    ("forward", "backward"),
    [
        (lambda _, x: np.maximum(x, 0), lambda _, x, gy: gy),
        (lambda _, x: np.sin(x), lambda _, x, gy: -gy * np.cos(x)),
        (lambda _, x: x, lambda _, x, gy: np.abs(gy)),
        (lambda _, x: np.sin(x), lambda _, x, gy: 1.0001 * gy * np.cos(x)),
    ],
)
def test_an_ordinary_mistake_gets_no_hint(forward, backward):
    message = failure(function(forward, backward))
    assert "The relative error is" in message
    assert "if this is" not in message
    assert "accuracy" not in message


def test_a_surrogate_gets_plain_arrays_and_the_links_parameters():
    class Binary(lk.Link):
        def __init__(self):
            super().__init__()
            self.bias = lk.Parameter(np.float32([0.1, 0.2, 0.3]))

        def forward(self, x):
            return spike(x + self.bias)

    spike = function(lambda _, x: np.sign(x), lambda _, x, gy: gy * (1 - np.tanh(x) ** 2))
    link = Binary()
    lk.check_layer(link, X, surrogate=lambda x: np.tanh(x + link.bias.data))
    failure(link, surrogate=lambda x: np.tanh(x))


def test_options_reach_the_examples_of_a_class():
    spike = function(lambda _, x: np.sign(x), lambda _, x, gy: gy, "x: ...")
    report = lk.check_layer(type(spike), surrogate=np.sin, raises=False)
    assert "surrogate=surrogate" in str(report)
    lk.check_layer(type(spike), surrogate=lambda x: x)


def test_a_surrogate_of_another_shape_is_refused():
    with pytest.raises(lk.InputError, match=r"shapes \[\(\)\], and the layer \[\(4, 3\)\]"):
        lk.check_gradients(F.tanh, X, surrogate=np.sum)


@pytest.mark.parametrize(
    "options", [{"accuracy": 0}, {"accuracy": 1}, {"accuracy": "1e-4"}, {"surrogate": 1}]
)
def test_a_senseless_option_is_refused(options):
    with pytest.raises((lk.InputError, TypeError), match=next(iter(options))):
        lk.check_layer(F.tanh, X, **options)
