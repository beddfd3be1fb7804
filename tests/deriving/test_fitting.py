"""A setting that the shapes must fit is checked at another value, or else guarded."""

import functools

import numpy as np
import pytest

import layerkit as lk
from tests.deriving.test_api import completed, normal
from tests.paper_layers.eighth.geometry import SphericalHarmonicColour


class Gated(lk.Function):
    """With another order, each of the three weights grows in its own way."""

    def __init__(self, order=2):
        self.order = order

    def forward(self, inputs):
        x, w, filters, skip = inputs
        pieces = (x @ w).reshape(self.order + 1, -1)
        filters = filters.reshape(self.order, len(x))
        return self.combine(pieces, filters + skip[:, None])

    def combine(self, pieces, filters):
        return pieces[0] * (np.tanh(pieces[1:]) * filters).sum(axis=0)


def inputs_for(order):
    return normal(5), normal(5, 5 * order + 5), normal(5 * order), normal(order)


def test_several_lengths_may_have_to_change_with_a_setting():
    source, derived = completed(Gated, Gated(), *inputs_for(2))
    assert "raise" not in source
    lk.check_gradients(derived(4), *inputs_for(4))


def test_rows_that_a_star_takes_apart_are_refused():
    class Starred(Gated):
        def combine(self, pieces, filters):
            y, *gates = pieces
            for n, gate in enumerate(gates):
                y = y * np.tanh(gate) * filters[n]
            return y

    with pytest.raises(lk.errors.DeriveError, match="A star makes a Python list"):
        lk.derive(Starred(), *inputs_for(2))


class Windowed(lk.Function):
    signature = "x: n"

    def __init__(self, size):
        self.size, self.window = size, np.hanning(size + 2)[1:-1]

    def forward(self, inputs):
        return np.tanh(inputs[0].reshape(self.size) * self.window)


def test_an_array_that_the_constructor_makes_follows_the_setting():
    _, derived = completed(Windowed, Windowed(4), normal(4))
    lk.check_gradients(derived(7), normal(7))


def test_a_setting_that_no_probe_can_change_is_guarded():
    class Renamed(Windowed):
        def __init__(self, length):
            super().__init__(length)

    _, derived = completed(Renamed, Renamed(4), normal(4))
    with pytest.raises(ValueError, match=r"not derived for this self\.size"):
        derived(7)(lk.Variable(normal(7))).sum().backward()


@pytest.mark.slow
def test_a_value_at_which_forward_leaves_memory_unset_is_no_probe():
    _, derived = completed(SphericalHarmonicColour)  # which has no basis beyond degree 2
    lk.check_gradients(derived(1), normal(2, 3, 4), normal(2, 3))


class Lattice(lk.Function):
    """No probe changes n, since the corners must be 3ⁿ."""

    signature = "x: n, values: corners"

    def forward(self, inputs):
        x, values = inputs
        assert len(values) == 3 ** len(x)
        return functools.reduce(np.kron, [np.array([1, t, t * t]) for t in x]) @ values


def test_an_unrolled_loop_over_a_length_that_no_probe_can_change_is_guarded():
    _, derived = completed(Lattice, Lattice(), normal(2), normal(9))
    with pytest.raises(ValueError, match="not derived for this length of n"):
        derived()(lk.Variable(normal(3)), normal(27)).backward()


def test_rows_that_only_the_trace_leaves_unset_are_no_excuse():
    class Rows(lk.Function):
        signature = "x: n 2"

        def forward(self, inputs):
            y, count = np.empty(len(inputs[0])), 0
            for row in inputs[0]:
                y[count] = np.tanh(row).prod()
                count += 1  # noqa: SIM113
            return y

    with pytest.raises(lk.errors.DeriveError, match="This loop cannot"):
        lk.derive(Rows)
