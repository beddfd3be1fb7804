import numpy as np
import pytest
from numpy import empty

import layerkit as lk
from tests.checks.twins import function, only

normal = np.random.default_rng(0).standard_normal


def padded(allocate):
    """Backward leaves the last column as it finds it."""

    def backward(_, x, gy):
        gx = allocate(x)
        gx[:, :-1] = gy
        return gx

    return function(lambda _, x: x[:, :-1], backward)


@pytest.mark.parametrize(
    "allocate",
    [
        lambda x: np.empty(x.shape, x.dtype),
        lambda x: np.empty_like(x),
        lambda x: empty(x.shape, x.dtype),
    ],
)
def test_it_is_named_as_the_cause_with_its_line(allocate):
    real = np.empty
    (finding,) = lk.check_layer(padded(allocate), normal((3, 4)), raises=False).findings
    assert (finding.cause, finding.wrong) == ("uninitialized-memory", 0)
    assert finding.location.endswith(f":{allocate.__code__.co_firstlineno}")
    assert "3 of 12 elements, the first at [0, 3]" in finding.message
    assert np.empty is empty is real


def test_a_tail_that_forward_leaves_unwritten_at_other_lengths_fails():
    def forward(_, x):
        scratch = np.empty(x.shape)
        scratch[:] = x
        y = np.empty(x.shape)
        y[: len(x) // 4 * 4] = scratch[: len(x) // 4 * 4]
        return y

    (finding,) = only("lengths", function(forward, lambda _, x, gy: gy), normal(8)).findings
    assert finding.cause == "uninitialized-memory"
    assert finding.location.endswith(f":{forward.__code__.co_firstlineno + 3}")


def test_memory_that_is_written_in_full_passes():
    layer = function(lambda _, x: np.add(x, x, out=np.empty_like(x)), lambda _, x, gy: 2 * gy)
    lk.check_layer(layer, normal((3, 4)))
