"""A mistake among very many outputs is proved on a few of them, and diagnosed on all."""

import tracemalloc

import numpy as np
import pytest

from layerkit.checks.gradients import thresholds
from tests.checks.gradients.judged import causes, check

X = np.random.default_rng(0).standard_normal((200, 100))


@pytest.fixture(autouse=True)
def _fewer_count_as_many(monkeypatch):
    monkeypatch.setattr(thresholds, "MANY_OUTPUTS", X.size)


def test_a_factor_is_named_without_the_memory_of_a_scan():
    check(np.sin, lambda x, gy: 2 * gy * np.cos(x), X[0])  # loads what a failure needs
    tracemalloc.start()
    try:
        report = check(np.sin, lambda x, gy: 2 * gy * np.cos(x), X.astype(np.float32))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert causes(report) == {"scale"}
    assert peak < 1000 * X.size


@pytest.mark.parametrize(
    ("wrong", "words"), [((150, 7), "[150, 7]"), (np.s_[100:], "about 10000 of 20000")]
)
def test_the_wrong_elements_are_located_among_all(wrong, words):
    def backward(x, gy):
        gx = gy * np.cos(x)
        gx[wrong] *= 1.5
        return gx

    (finding,) = check(np.sin, backward, X).findings
    assert words in finding.message


def test_a_backward_that_is_not_linear_is_named():
    assert causes(check(np.sin, lambda x, gy: gy.clip(-1, 1) * np.cos(x), X)) == {"not-linear"}
