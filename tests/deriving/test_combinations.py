"""A combination of branches that no probe takes is an error, and one that cannot occur is free."""

import numpy as np
import pytest

import layerkit as lk
from tests.deriving.test_api import completed


class TwoBranches(lk.Function):
    signature = "x: 2"

    def forward(self, inputs):
        (x,) = inputs
        y = np.sin(x) if abs(x[0] - 4.5) < 0.01 else x**2
        return np.cos(y) if abs(x[1] - 7.5) < 0.01 else y

    @classmethod
    def examples(cls, rng):
        return [lk.Example(cls(), np.array(x)) for x in ([4.5, 6], [6, 7.5], [6, 9])]


@pytest.mark.slow
def test_the_fourth_combination_of_two_branches_is_an_error():
    _, derived = completed(TwoBranches)
    y = derived()(lk.Variable(np.array([4.5, 7.5])))
    with pytest.raises(ValueError, match=r"not derived for .*x\[1\]"):
        y.sum().backward()


@pytest.mark.slow
def test_a_test_that_earlier_ones_decide_needs_no_guard():
    class Layer(lk.Function):
        signature = "x: 2"

        def __init__(self, degree=2, is_odd=True):
            self.degree, self.is_odd = degree, is_odd

        def forward(self, inputs):
            y = np.sin(inputs[0]) if self.is_odd else inputs[0]
            y = y**2 if self.degree > 0 else y
            y = np.tanh(y) if self.degree > 1 else y
            return -y if self.is_odd else y

    assert "raise" not in lk.derive(Layer)


@pytest.mark.slow
def test_a_combination_that_the_search_comes_upon_is_derived():
    class Layer(lk.Function):
        signature = "x: 2"

        def forward(self, inputs):
            (x,) = inputs
            y = np.sin(x) if x[0] > 4 else x**2
            return np.cos(y) if 7 < x[1] < 18 else y

        @classmethod
        def examples(cls, rng):
            return [lk.Example(cls(), np.array(x)) for x in ([4.5, 6], [3, 7.5], [4.5, 19])]

    lk.check_gradients(completed(Layer)[1](), np.array([3, 25.0]))
