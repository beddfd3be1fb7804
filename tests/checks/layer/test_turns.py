import warnings

import numpy as np
import pytest

import layerkit as lk
from layerkit import links as L
from tests.concurrency import in_threads


@pytest.mark.parametrize("check", [lk.check_gradients, lk.check_layer])
def test_checks_from_several_threads_leave_all_as_it_was(check):
    link, x = L.Linear(3, 2), np.random.default_rng(0).standard_normal((4, 3), np.float32)
    alone = str(check(link, x))
    weight, filters, empty = link.weight.data.copy(), list(warnings.filters), np.empty
    np.random.seed(1)

    assert in_threads(lambda: str(check(link, x)), 3) == [alone] * 3
    np.testing.assert_array_equal(link.weight.data, weight, strict=True)
    assert (warnings.filters, np.empty) == (filters, empty)
    assert np.random.random() == np.random.RandomState(1).random()
