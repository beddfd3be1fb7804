"""Every bundled layer keeps the whole contract with no note, checked as a plugin would be."""

import numpy as np
import pytest

from layerkit.testing import parametrize_layers
from tests.plugins.cases import bundled

ENTRIES = bundled()
PLUGINS = {entry.plugin for entry in ENTRIES.values()}
QUICK = {"activations", "linear"}


@parametrize_layers(*sorted(QUICK), strict=True)
def test_contract(layer_check):
    layer_check()


@pytest.mark.slow
@parametrize_layers(*sorted(PLUGINS - QUICK), strict=True)
def test_contract_of_the_other_plugins(layer_check):
    layer_check()


@pytest.mark.parametrize("name", ENTRIES)
def test_no_example_waives_a_check(name):
    entry = ENTRIES[name]
    examples = entry.examples or getattr(entry.layer, "examples", lambda rng: ())
    assert not any(example.waive for example in examples(np.random.default_rng(0)))
