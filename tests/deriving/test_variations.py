"""The probes reach calls that no example has, so that a chance fit is not taken for a rule."""

from types import SimpleNamespace

import numpy as np
import pytest

import layerkit as lk
from tests.deriving.test_api import completed, normal
from tests.paper_layers.first.normalisation import BatchNorm

pytestmark = pytest.mark.slow


def test_an_axis_that_a_weights_length_must_fit():
    _, derived = completed(BatchNorm)  # from one example, with axis=1 and x of shape (5, 3)
    lk.check_gradients(derived(axis=-1), normal(3, 2, 4), normal(4), normal(4))


def test_a_flag_that_changes_a_weights_shape():
    class Affine(lk.Function):
        def __init__(self, bias=True):
            self.bias = bias

        def forward(self, inputs):
            x, w = inputs
            if self.bias:
                x = np.concatenate([x, np.ones((len(x), 1))], axis=1)
            return np.tanh(x @ w)

    _, derived = completed(Affine, Affine(), normal(5, 3), normal(4, 2))
    lk.check_gradients(derived(bias=False), normal(2, 3), normal(3, 4))


def test_a_later_input_of_another_rank():
    class Dense(lk.Function):
        def forward(self, inputs):
            x, w = inputs
            return np.tanh(x @ w)

    _, derived = completed(Dense, Dense(), normal(3, 3, 3), normal(3, 3))
    lk.check_gradients(derived(), normal(3, 3, 3), normal(3, 3, 3) / 2)


def test_an_array_where_a_setting_was_a_number():
    class Mirrored(lk.Function):
        signature = "x: batch n"

        def __init__(self, scale=2.0):
            self.scale = scale

        def forward(self, inputs):
            return np.sin(inputs[0])[:, ::-1] * self.scale

    _, derived = completed(Mirrored)
    lk.check_gradients(derived(normal(4)), normal(3, 4))


def test_two_optional_inputs_that_come_together():
    class Cell(lk.Function):
        def forward(self, inputs):
            x, *state = inputs
            h, c = state or (0.5, 0.5)
            return np.tanh(x * h + c)

    _, derived = completed(Cell, Cell(), normal(3))
    lk.check_gradients(derived(), normal(4), normal(4) / 2, normal(4) / 3)


@pytest.mark.parametrize("powers", [{2, 3}, frozenset([2]), []], ids=repr)
def test_a_setting_that_cannot_be_recorded_is_refused(powers):
    class Powers(lk.Function):
        signature = "x: n"

        def __init__(self):
            self.powers = powers

        def forward(self, inputs):
            return sum((inputs[0] ** power for power in self.powers), inputs[0])

    with pytest.raises(lk.errors.DeriveError, match="handed to plain Python"):
        lk.derive(Powers)


def test_a_setting_in_a_namespace_is_read_when_backward_runs():
    class Power(lk.Function):
        signature = "x: n"

        def __init__(self, power=3):
            self.config = SimpleNamespace(power=power)

        def forward(self, inputs):
            return inputs[0] ** self.config.power

    lk.check_gradients(completed(Power)[1](4), normal(3))
