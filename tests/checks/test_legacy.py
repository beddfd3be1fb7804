"""The gradient checker's interface of release 0.1.0."""

import types

import numpy as np
import pytest

from layerkit.checks.gradients import Evaluation, examine


def target(forward, slope):
    def record(arrays):
        return Evaluation([forward(arrays[0])], lambda upstream: [upstream[0] * slope(arrays[0])])

    return types.SimpleNamespace(
        names=["x"],
        point=[np.linspace(0.5, 2, 5)],
        indices=[np.arange(2)],
        forward=lambda arrays: [forward(arrays[0])],
        record=record,
    )


def test_a_target_is_examined():
    rng = np.random.default_rng(0)
    right = examine(target(np.sin, np.cos), rng)
    assert (right.verdict, right.results[0].resolution < 1e-5) == ("pass", True)
    (wrong,) = examine(target(np.cos, np.sin), rng).results
    assert (wrong.verdict, wrong.cause, wrong.evidence.backward.size) == ("fail", "sign", 5)
    assert examine(target(np.cos, np.sin), rng, False).results[0].cause is None
    assert examine(target(lambda x: np.log(-x), np.sin), rng).obstacle == "not-finite"


def test_the_targets_own_exception_comes_through():
    with pytest.raises(KeyError):
        examine(target(np.sin, lambda x: {}["slope"]), np.random.default_rng(0))
