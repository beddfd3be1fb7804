"""The checker raises no false alarm on any bundled layer, whatever the seed."""

import os

import pytest

import layerkit as lk
from layerkit.checks.examples import build
from tests.plugins.cases import bundled

ENTRIES = bundled()
#: Run with LAYERKIT_TEST_SEEDS=100 after a change to the checker. That is too long for CI.
SEEDS = int(os.environ.get("LAYERKIT_TEST_SEEDS", 5))


@pytest.mark.slow
@pytest.mark.parametrize("name", ENTRIES)
def test_the_gradients_pass_on_every_seed(name):
    entry = ENTRIES[name]
    for seed in range(SEEDS):
        for example in build(entry.layer, entry.examples, seed, seed):
            lk.check_gradients(example, seed=seed)
