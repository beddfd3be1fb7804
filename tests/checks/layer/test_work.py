import gc
import time
import tracemalloc

import numpy as np
import pytest

from layerkit.checks.layer.work import work_of
from tests.checks.twins import function, only

X = np.random.default_rng(0).standard_normal((2, 4))


def loop(steps):
    for _ in range(steps):
        np.sin(X)


def scores(length):
    x = np.ones(length)
    return np.outer(x, x).sum()


def test_work_grows_with_lines_and_with_intermediates():
    assert work_of(lambda: loop(1000)) / work_of(lambda: loop(100)) == pytest.approx(10, rel=0.1)
    assert work_of(lambda: scores(2000)) / work_of(lambda: scores(1000)) == pytest.approx(4, 0.1)
    assert gc.isenabled()
    assert not tracemalloc.is_tracing()


def test_the_lengths_that_are_tried_do_not_depend_on_the_machines_speed():
    def tried(delay):
        lengths = set()

        def forward(_, x):
            lengths.add(x.shape)
            time.sleep(delay)
            return x * 2

        only("lengths", function(forward, lambda _, x, gy: 2 * gy), X)
        return lengths

    assert tried(0) == tried(0.003)


def reach_of(layer, x):
    (outcome,) = only("lengths", layer, x).outcomes
    return int(outcome.summary.rpartition(" to ")[2])


@pytest.mark.parametrize("name", ["torch", "jax.numpy"])
def test_a_frameworks_intermediates_count_too(name):
    xp = pytest.importorskip(name)
    x = xp.asarray(X[0].astype(np.float32))
    assert reach_of(lambda x: xp.tanh(x), x) == 4097
    assert reach_of(lambda x: xp.tanh(xp.outer(x, x)).mean(0), x) < 4097
