"""Backward draws forward's random numbers again, if they come from the call's own generator."""

import numpy as np
import pytest

import layerkit as lk
from tests.deriving.test_api import completed, normal


class Noisy(lk.Function):
    signature = "x: n, spread: n"

    def forward(self, inputs):
        x, spread = inputs
        self.kept = self.rng.random(x.shape)
        unneeded = self.rng.random(x.shape)
        first, second = self.rng.random(x.shape), self.rng.random(x.shape)
        return self.rng.normal(x**2 * first, np.exp(spread)) * (self.kept + second) + unneeded


@pytest.mark.slow
def test_each_draw_is_made_again_in_forwards_order():
    source, derived = completed(Noisy)
    assert "self.kept" in source
    lk.check_gradients(derived(), normal(5), normal(5) / 2)


def test_each_call_gets_its_own_draws():
    class Dropout(lk.Function):
        signature = "x: n"

        def forward(self, inputs):
            return inputs[0] * (self.rng.random(inputs[0].shape) < 0.5)

    layer, x = completed(Dropout)[1](), lk.Variable(np.ones(64))
    lk.check_gradients(layer, normal(4), order=2)
    first, second = layer(x), layer(x)
    (first.sum() + 2 * second.sum()).backward()
    np.testing.assert_array_equal(x.grad, first.data + 2 * second.data)


class Seeded(Noisy):
    def __init__(self, seed=None):
        if seed is not None:
            self.rng = np.random.default_rng(seed)


def test_a_generator_that_goes_on_from_call_to_call_is_refused():
    with pytest.raises(lk.errors.DeriveError, match="cannot draw them again"):
        lk.derive(Seeded(0))


@pytest.mark.slow
def test_backward_raises_if_another_instance_has_such_a_generator():
    y = completed(Seeded)[1](0)(lk.Variable(normal(3)), normal(3))
    with pytest.raises(lk.errors.GraphError, match="has an rng of its own"):
        y.sum().backward()
