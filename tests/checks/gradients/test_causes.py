import numpy as np
import pytest

import layerkit as lk
from tests.checks.twins import function

normal = np.random.default_rng(0).standard_normal
X, LABELS = normal((4, 3)), np.array([1, 1, 0, 1])
ONE_HOT, W = np.eye(3)[LABELS], normal(3)


def assigned(table, ids, rows):
    gradient = np.zeros_like(table)
    gradient[ids] = rows
    return gradient


def resetting_sum(x, goes_on):
    y = x.copy()
    for t in range(1, len(x)):
        y[t] += goes_on[t] * y[t - 1]
    return y


def causes(forward, backward, *inputs):
    layer = function(lambda _, *a: forward(*a), lambda _, *a: backward(*a))
    return [f.cause for f in lk.check_gradients(layer, *inputs, raises=False).findings]


@pytest.mark.parametrize(
    "case",
    [
        (lambda x: x.cumsum(0) @ W, lambda x, g: g[:, None] * W, X),
        (lambda x: x[::-1].cumsum(0)[::-1] @ W, lambda x, g: g[:, None] * W, X),
        (
            lambda x, y: x[np.arange(4), y],
            lambda x, y, g: ((g + np.roll(g, 1) / 10)[:, None] * ONE_HOT, None),
            X,
            LABELS,
        ),
    ],
    ids=["dropped-carry", "reverse-scan", "stray-term"],
)
def test_another_mistake_is_not_taken_for_an_overwrite(case):
    assert causes(*case) == [None]


def test_a_mirror_image_that_backward_leaves_out_is_a_missing_term():
    found = causes(lambda x: np.r_[x, x[-2:0:-1]], lambda x, g: g[: len(x)], normal(5))
    assert found == ["missing-term"]


def test_a_carry_dropped_from_a_scan_with_resets_is_a_missing_term():
    goes_on = np.array([0, 1, 0, 1])
    assert causes(resetting_sum, lambda x, goes_on, g: (g, None), X, goes_on) == ["missing-term"]


def test_an_overwrite_is_named():
    found = causes(lambda t, ids: t[ids], lambda t, ids, g: (assigned(t, ids, g), None), X, LABELS)
    assert found == ["overwrite-not-accumulate"]
