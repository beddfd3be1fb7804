import numpy as np
import pytest

import layerkit as lk
from tests.checks.twins import function

normal = np.random.default_rng(0).standard_normal
X = normal((3, 4))


def iterate(update, start, atol):
    while np.abs(update(start) - start).max(initial=0) > atol:
        start = update(start)
    return update(start)


def fixed_point(atol, factor=1):
    """Return the layer that solves z = tanh(z) / 2 + x, with both passes to ``atol``."""

    def forward(self, x):
        self.z = iterate(lambda z: np.tanh(z) / 2 + x, x, atol)
        return self.z

    def backward(self, x, gz):
        slope = (1 - np.tanh(self.z) ** 2) / 2
        return factor * iterate(lambda u: gz + slope * u, gz, atol)

    return function(forward, backward)


def test_a_solver_run_to_1e_12_needs_no_option():
    lk.check_gradients(fixed_point(1e-12), X)


def test_a_small_error_without_a_pattern_mentions_the_option_which_the_pass_names():
    assert "pass accuracy=1e-" in str(lk.check_gradients(fixed_point(1e-5), X, raises=False))
    assert "declared accuracy of 0.001" in str(
        lk.check_gradients(fixed_point(1e-5), X, accuracy=1e-3)
    )


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("factor", "verdict"), [(1.0009, "pass"), (1.002, "fail"), (np.nan, "fail")]
)
def test_the_line_lies_at_the_declared_accuracy(factor, verdict, seed):
    layer = fixed_point(1e-7, factor)
    assert lk.check_gradients(layer, X, accuracy=1e-3, seed=seed, raises=False).verdict == verdict


@pytest.mark.parametrize(("factor", "verdict"), [(1, "pass"), (1.2, "fail")])
def test_forward_may_move_in_stairs(factor, verdict):
    layer = function(lambda _, x: np.round(np.sin(x), 4), lambda _, x, gy: factor * gy * np.cos(x))
    assert lk.check_gradients(layer, X, accuracy=1e-3, raises=False).verdict == verdict
