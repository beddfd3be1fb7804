import numpy as np
import pytest

import layerkit as lk
from tests.checks.contract.forward_only import forward, normal, outcome

X = normal(4, 6)


class Dropout(lk.Function):
    def __init__(self, keeps=lambda u: u > 0.25, scale=4 / 3):
        self.keeps, self.scale = keeps, scale

    def reference_forward(self, inputs):
        (x,) = inputs
        return x * (self.rng.random(x.shape, x.dtype) > 0.25) / 0.75

    def forward(self, inputs):
        (x,) = inputs
        return np.where(self.keeps(self.rng.random(x.shape, x.dtype)), x * self.scale, 0)


@pytest.mark.parametrize(
    ("layer", "status"),
    [
        (Dropout(), "pass"),
        (Dropout(scale=1), "fail"),
        (Dropout(keeps=lambda u: u < 0.75), "inconclusive"),
        (Dropout(keeps=lambda u: True), "fail"),
    ],
)
def test_a_difference_counts_only_where_both_draw_alike(layer, status):
    found = outcome("reference", layer, X)
    assert found.status == status
    assert ("does not draw as its reference" in found.summary) == (status == "inconclusive")


@pytest.mark.parametrize(("seed", "status"), [(1, "pass"), (2, "inconclusive")])
def test_generators_that_the_two_hold_are_replayed(seed, status):
    ours, theirs = np.random.default_rng(1), np.random.default_rng(seed)

    class Noise(lk.Link):
        def __init__(self):
            super().__init__()
            self.generator = ours

        def forward(self, x):
            return x + self.generator.random(x.shape, np.float32)

    reference = lambda x: theirs.random(x.shape, np.float32) + x  # noqa: E731
    assert outcome("reference", Noise(), X, reference=reference).status == status


def test_numpys_global_state_is_the_same_on_both_sides():
    def noisy(x):
        return x + np.random.standard_normal(x.shape).astype(x.dtype)

    assert outcome("reference", forward(noisy), X, reference=noisy).status == "pass"
