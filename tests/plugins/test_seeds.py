"""The checker raises no false alarm on any bundled layer, whatever the seed."""

import pytest

import layerkit as lk
from layerkit.checks.examples import build
from tests.plugins.cases import bundled

ENTRIES = bundled()


@pytest.mark.slow
@pytest.mark.parametrize("name", ENTRIES)
def test_the_gradients_pass_on_a_hundred_seeds(name):
    entry = ENTRIES[name]
    for seed in range(100):
        for example in build(entry.layer, entry.examples, seed, seed):
            lk.check_gradients(example, seed=seed)
