import random

import numpy as np
import pytest

import layerkit as lk
from tests.checks import twins

X = np.random.default_rng(0).standard_normal((4, 3)).astype(np.float32)


def with_values(plain, recorded):
    def forward(self, x):
        return recorded(x) if self.needs_grad[0] else plain(x)

    return twins.function(forward, lambda _, x, gy: gy * np.cos(x))


def test_another_value_under_a_gradient_fails_once():
    (finding,) = lk.check_layer(with_values(np.sin, np.tanh), X, raises=False).findings
    assert (finding.check, finding.cause, finding.wrong) == ("gradients", "value", None)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_another_formula_for_the_same_value_passes(dtype):
    lk.check_gradients(with_values(np.sin, lambda x: (np.sin(x) + 1000) - 1000), X.astype(dtype))


def test_a_random_value_is_not_taken_for_another_one():
    layer = with_values(np.sin, lambda x: np.sin(x) + random.random())
    assert "value" not in [f.cause for f in lk.check_gradients(layer, X, raises=False).findings]
