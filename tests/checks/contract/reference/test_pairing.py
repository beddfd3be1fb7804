import numpy as np
import pytest

import layerkit as lk
from layerkit import links as L
from tests.checks.contract.forward_only import normal, outcome, words

X = normal(3, 5)


class Gain(lk.Link):
    def __init__(self, power=1, name="gain"):
        super().__init__()
        self.power, self.name = power, name
        setattr(self, name, lk.Parameter(np.ones(5, np.float32)))

    def forward(self, x):
        return x * getattr(self, self.name) ** self.power


class Definition(Gain):
    """It has no gradient for its gain, which would show a mistake at the example already."""

    def forward(self, x):
        return x * self.gain.data


def test_a_link_with_the_same_names_gets_the_values_and_keeps_its_own():
    layer, reference = L.Linear(5, 2), L.Linear(5, 2)
    before = reference.weight.data.copy()
    found = outcome("reference", layer, X, reference=reference)
    assert found.status == "pass"
    assert "outputs and gradients agree" in found.summary
    np.testing.assert_array_equal(reference.weight.data, before)


@pytest.mark.parametrize("is_shared", [False, True])
def test_other_parameters_show_what_ones_hide(is_shared):
    layer = Gain(power=2)
    reference = (lambda x: x * layer.gain.data) if is_shared else Definition()
    found = outcome("reference", layer, X, reference=reference)
    assert (found.status, found.findings[0].cause) == ("fail", "parameters")


def test_a_layer_of_integer_inputs_is_compared_as_sharply():
    found = outcome("reference", L.Embedding(5, 3), np.array([1, 3]), reference=L.Embedding(5, 3))
    assert found.resolution < 1e-3


def test_parameters_that_do_not_reach_the_reference_stay_as_they_are():
    layer = L.Linear(5, 2)
    weight, bias = layer.weight.data.copy(), layer.bias.data.copy()
    assert outcome("reference", layer, X, reference=lambda x: x @ weight.T + bias).status == "pass"
    found = outcome("reference", Gain(), X, reference=Gain(name="scale"))
    assert (found.status, [note.check for note in found.notes]) == ("pass", ["unchecked"])


def test_parameters_with_other_names_and_values_are_inconclusive():
    found = outcome("reference", L.Linear(5, 2), X, reference=lk.Sequential(L.Linear(5, 2)))
    assert found.status == "inconclusive"
    assert "0.weight (2, 5)" in words(found)


def test_the_reference_follows_the_layers_mode_and_statistics():
    layer, reference = L.BatchNorm1d(5), L.BatchNorm1d(5)
    layer(X + 3)
    assert outcome("reference", layer.eval(), X, reference=reference).status == "pass"
    assert reference.training
    assert not reference.running_mean.any()


def test_fresh_statistics_hide_no_mistake_in_evaluation():
    class Mistaken(L.BatchNorm1d):
        def forward(self, x):
            return super().forward(x if self.training else x + 2 * self.running_mean)

    assert outcome("reference", Mistaken(5), X, reference=L.BatchNorm1d(5)).status == "fail"


def test_a_gradient_that_differs_from_the_references_fails():
    found = outcome("reference", lambda x: x * x.detach(), X, reference=Square())
    assert (found.status, found.findings[0].wrong) == ("fail", 0)


def test_a_wrong_backward_of_the_reference_is_not_the_layers_fault():
    assert outcome("reference", lambda x: x * x, X, reference=Square(slope=3)).status == "pass"


class Square(lk.Function):
    def __init__(self, slope=2):
        self.slope = slope

    def forward(self, inputs):
        return inputs[0] ** 2

    def backward(self, inputs, grad_outputs):
        return self.slope * inputs[0] * grad_outputs[0]
