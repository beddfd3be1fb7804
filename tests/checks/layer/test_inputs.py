import numpy as np
import pytest

import layerkit as lk
from layerkit import functions as F
from layerkit.backends import FlatExample
from layerkit.checks.layer.native import NativeBackend
from tests.checks.layer.test_native import X, halve


def flat(layer, *inputs, **kwargs):
    return FlatExample(lk.Example(layer, *inputs, kwargs=kwargs), NativeBackend())


def test_arrays_are_named_by_argument_and_path():
    example = flat(lambda x, state, *rest, **more: x, X, {"h": (X, 2)}, [X], 0, mask=X > 0, axis=1)
    assert [(leaf.name, leaf.key, leaf.requires_grad) for leaf in example.leaves] == [
        ("x", 0, True),
        ("state['h'][0]", 1, True),
        ("input 2[0]", 2, True),
        ("mask", "mask", False),
    ]
    assert example.fill("abcd") == (["a", {"h": ("b", 2)}, ["c"], 0], {"mask": "d", "axis": 1})
    assert example.without([1, "mask"]).fill("ac") == (
        ["a", None, ["c"], 0],
        {"mask": None, "axis": 1},
    )


def test_a_list_of_floats_is_an_array_and_a_list_of_axes_is_a_setting():
    example = flat(lambda x, weights, axes, rate: x, X, [0.5, 2.0], [1, 0], 0.5)
    assert [leaf.name for leaf in example.leaves] == ["x", "weights"]


@pytest.mark.parametrize("check", [lk.check_gradients, lk.check_layer])
def test_a_float_array_among_the_keywords_is_checked(check):
    def layer(x, *, gain, axis):
        return (x * halve(gain)).sum(axis)

    report = check(layer, X, kwargs={"gain": X[0], "axis": 0}, raises=False)
    assert report.wrong == ["gain"]
    assert "wrong gradient for input gain (3,)" in str(report)
    assert "(layer, x, kwargs=kwargs, seed=0)" in str(report)


class Softmax(lk.Function):
    """Backward sums over the last axis, whichever forward took."""

    signature = "x: rows columns, shift?: columns"

    def __init__(self, axis):
        self.axis = axis

    def forward(self, inputs):
        x, shift = inputs
        e = np.exp(x if shift is None else x + shift)
        self.y = e / e.sum(self.axis, keepdims=True)
        return self.y

    def backward(self, inputs, grad_outputs):
        (gy,) = grad_outputs
        gx = self.y * (gy - (gy * self.y).sum(-1, keepdims=True))
        return gx, gx.sum(0)


def test_a_function_class_takes_settings_and_inputs_by_keyword():
    report = lk.check_layer(Softmax, X, kwargs={"axis": 1, "shift": X[0]})
    passed = {outcome.check for outcome in report.outcomes if outcome.status == "pass"}
    assert passed >= {"absent-inputs", "distinct-axes"}
    assert lk.check_gradients(Softmax, X, kwargs={"axis": 0}, raises=False).wrong == [0]
    assert lk.check_layer(Softmax, kwargs={"x": X, "axis": 0}, raises=False).wrong == ["x"]
    lk.check_layer("softmax", X, kwargs={"axis": 0})
    lk.check_layer(F.softmax, X, kwargs={"axis": 0})


def test_a_link_takes_keywords_in_every_check():
    class Scaled(lk.get("Linear")):
        def forward(self, x, *, factor):
            return super().forward(x) * factor

    assert not lk.check_layer(Scaled(3, 2), X, kwargs={"factor": 2.0}).findings


def test_a_link_that_is_passed_as_an_argument_has_its_parameters_checked():
    report = lk.check_gradients(lambda x, net: net(x), X, kwargs={"net": lk.get("Linear")(3, 2)})
    assert "net.weight" in str(report)


@pytest.mark.parametrize(
    ("layer", "inputs", "kwargs", "error", "message"),
    [
        (Softmax(0), [X], {"axis": 0}, lk.InputError, "Pass the class Softmax"),
        (lk.Example(F.tanh, X), [], {"axis": 0}, lk.InputError, "Pass it alone"),
        (F.tanh, [X], [("axis", 0)], TypeError, "kwargs maps names"),
    ],
)
def test_wrong_keywords_are_refused(layer, inputs, kwargs, error, message):
    with pytest.raises(error, match=message):
        lk.check_layer(layer, *inputs, kwargs=kwargs)
