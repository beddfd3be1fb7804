import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import layerkit as lk
from layerkit import optimizers
from layerkit.optimizers import Adam, _blocks
from tests.optimizers.helpers import SETTINGS, step


@pytest.mark.parametrize(("name", "settings"), SETTINGS)
def test_blocks_and_layouts_change_nothing(name, settings, monkeypatch):
    start, grad = np.random.default_rng(0).standard_normal((2, 3, 7, 4))
    grad.setflags(write=False)
    layouts = start.copy(), np.asfortranarray(start), start[::-1].copy()[::-1]
    for block, data in zip((1000, 9, 3), layouts, strict=True):
        monkeypatch.setattr(_blocks, "_BLOCK", block)
        p = lk.Variable(data)
        p.grad = grad
        optimizer = getattr(optimizers, name)([p], **settings)
        for _ in range(3):
            optimizer.step()
    assert (layouts[0] != start).all()
    assert_array_equal(layouts[1:], [layouts[0]] * 2)


def test_a_step_makes_no_large_temporary():
    p = lk.Parameter(np.ones((2, 1_000_000), np.float32))
    optimizer = Adam([p], weight_decay=0.1)
    step(optimizer)
    tracemalloc.start()
    optimizer.step()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < p.data.nbytes / 8
