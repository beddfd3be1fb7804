"""Whatever a backend defines, each call of the layer is reported and keeps the time limit."""

from types import SimpleNamespace

import numpy as np
import pytest

from layerkit.backends import Leaf, OpenLayer
from layerkit.checks.layer.monitor import OutOfTime, monitoring

METHODS = ["vjp", "forward", "outputs", "second_vjp", "jvp", "vmap"]


def layer_with(name):
    methods = dict.fromkeys({"vjp", name}, lambda self, arrays: "called")
    leaves = [Leaf("x", "x", "float32", True)]
    example = SimpleNamespace(leaves=leaves, arrays=[np.ones(2)], refuses_float64=False)
    return type("Layer", (OpenLayer,), methods)(example, seed=0)


@pytest.mark.parametrize("name", METHODS)
def test_a_call_is_reported_with_its_shapes(name):
    positions = []
    with monitoring(None, positions.append):
        assert getattr(layer_with(name), name)([np.ones((4, 2))]) == "called"
    assert [position.shapes for position in positions] == [[("x", (4, 2))]]


@pytest.mark.parametrize("name", METHODS)
def test_a_call_after_the_time_limit_is_refused(name):
    with monitoring(-1, print), pytest.raises(OutOfTime):
        getattr(layer_with(name), name)([np.ones(2)])
