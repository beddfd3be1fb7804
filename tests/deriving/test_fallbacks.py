"""What forward does for an empty list is not traced, so it must be a constant."""

import numpy as np
import pytest

import layerkit as lk
from tests.deriving.test_api import completed, normal


def layer_of(fallback, rest):
    class Layer(lk.Function):
        signature = "x: t n, weights: int t"

        def forward(self, inputs):
            x, weights = inputs
            terms = []
            for t in range(len(x)):
                if weights[t] < 0:
                    continue
                terms.append(np.sin(x[t]).sum())
            if not terms:
                return fallback(x)
            return np.mean(terms) + rest(x)

    return Layer


def zero(x):
    return np.zeros(())


@pytest.mark.slow
def test_a_constant_fallback_needs_no_branch():
    cls = layer_of(zero, zero)
    _, derived = completed(cls, cls(), normal(3, 2), np.ones(3, int))
    lk.check_gradients(derived(), normal(4, 2), np.array([-1, 1, -1, 1]))
    with np.errstate(divide="ignore"):
        lk.check_gradients(derived(), normal(2, 2), np.array([-1, -1]))


@pytest.mark.parametrize(("fallback", "rest"), [(np.sum, zero), (zero, np.sum)])
def test_any_other_is_refused(fallback, rest):
    with pytest.raises(lk.errors.DeriveError, match="Forward tests `terms`"):
        lk.derive(layer_of(fallback, rest)(), normal(3, 2), np.ones(3, int))
