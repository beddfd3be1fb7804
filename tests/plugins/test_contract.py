"""Every bundled layer keeps the whole contract with no note, checked as a plugin would be."""

import numpy as np
import pytest

from layerkit.testing import parametrize_layers
from tests.plugins.cases import bundled

ENTRIES = bundled()


@parametrize_layers(*sorted({entry.plugin for entry in ENTRIES.values()}), strict=True)
def test_contract(layer_check):
    layer_check()


@pytest.mark.parametrize("name", ENTRIES)
def test_no_example_waives_a_check(name):
    entry = ENTRIES[name]
    examples = entry.examples or getattr(entry.layer, "examples", lambda rng: ())
    assert not any(example.waive for example in examples(np.random.default_rng(0)))
