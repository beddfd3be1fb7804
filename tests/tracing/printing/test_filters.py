"""A length that values decide is not written as another one that it happens to equal."""

import numpy as np

import layerkit as lk
from tests.deriving.test_api import completed, normal


def test_a_mask_may_keep_less_than_at_any_probe():
    class Mean(lk.Function):
        signature = "x: n, groups: int n"

        def forward(self, inputs):
            x, groups = inputs
            return np.sin(x[groups >= 0]).mean()

    _, derived = completed(Mean, Mean(), normal(4), np.arange(4))
    lk.check_gradients(derived(), normal(5), np.array([0, -1, 2, -1, 1]))
