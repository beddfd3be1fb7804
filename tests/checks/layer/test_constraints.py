"""A recorded call whose input meets a constraint is checked along that constraint."""

import numpy as np
import pytest

import layerkit as lk
from layerkit.checks.layer.constraints import constraint_of
from layerkit.checks.runner import Suite

X = np.random.default_rng(0).standard_normal((2, 4, 4))
CONSTRAINED = {
    "symmetric matrices": X @ X.mT + np.eye(4),
    "lower triangular matrices": np.tril(X),
    "upper triangular matrices": np.triu(X),
    "orthogonal matrices": np.linalg.qr(X).Q,
    "arrays that sum to 1 along axis 1": np.exp(X) / np.exp(X).sum(1, keepdims=True),
    "log-probabilities along axis 2": X - np.log(np.exp(X).sum(2, keepdims=True)),
    "unit vectors along axis 2": X / np.linalg.norm(X, axis=2, keepdims=True),
}


@pytest.mark.parametrize("name", CONSTRAINED)
def test_a_constraint_is_recognised_and_its_projection_has_the_right_pull_back(name):
    constraint = constraint_of(CONSTRAINED[name].astype(np.float32))
    assert constraint.name == name

    class Projection(lk.Function):
        def forward(self, inputs):
            y, self.pull_back = constraint.project(inputs[0])
            return y

        def backward(self, inputs, grad_outputs):
            return self.pull_back(grad_outputs[0])

    lk.check_gradients(Projection(), CONSTRAINED[name] + X / 20)


@pytest.mark.parametrize("array", [X, np.eye(4), np.full(4, 0.25)], ids=["random", "eye", "equal"])
def test_random_data_and_usual_starting_values_meet_none(array):
    assert constraint_of(array) is None


class LogDeterminant(lk.Function):
    """Forward reads the lower triangle, and backward gives the symmetric gradient."""

    def __init__(self, factor):
        self.factor = factor

    def forward(self, inputs):
        return np.log(np.linalg.eigvalsh(inputs[0])).sum(-1)

    def backward(self, inputs, grad_outputs):
        return self.factor * grad_outputs[0][..., None, None] * np.linalg.inv(inputs[0])


def as_recorded(layer, x):
    return Suite("Layer", None, recorded=lambda: [[lk.Example(layer, x)]]).report(0)


def test_a_recorded_rule_that_is_right_along_its_constraint_passes_with_a_note():
    x = CONSTRAINED["symmetric matrices"]
    report = as_recorded(LogDeterminant(1), x)
    assert report.verdict == "pass"
    assert "right only along symmetric matrices" in report.notes[0].message
    assert as_recorded(LogDeterminant(1.01), x).verdict == "fail"
    assert lk.check_gradients(LogDeterminant(1), x, raises=False).verdict == "fail"
