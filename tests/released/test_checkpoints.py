"""Release 0.1.0 reads today's checkpoints, and today's code reads those that it writes.

``0.1.0/layerkit-reader`` holds three files of that release's ``layerkit/model``, unchanged.
"""

import importlib
import sys
from pathlib import Path
from types import ModuleType

import numpy as np
import pytest

import layerkit as lk
from layerkit.model import members
from layerkit.optimizers import Adam
from tests.model.helpers import Net, assert_same_state
from tests.optimizers.helpers import step

PACKAGE = "layerkit.released_model"  # inside layerkit, where its relative imports lead


@pytest.fixture
def released():
    """Import the release's files in place of today's ``layerkit.model``."""
    package = ModuleType(PACKAGE)
    package.__path__ = [str(Path(__file__).parent / "0.1.0" / "layerkit-reader")]
    sys.modules.update({PACKAGE: package, f"{PACKAGE}.members": members})
    importlib.import_module(f"{PACKAGE}.checkpoint")
    yield package
    for name in [name for name in sys.modules if name.startswith(PACKAGE)]:
        del sys.modules[name]


def trained():
    net = Net()
    optimizer = Adam(net.parameters(), lr=0.5)
    step(optimizer)
    return net, optimizer


def test_the_release_reads_a_file_with_metadata_and_a_random_stream(released, tmp_path):
    (net, optimizer), path = trained(), tmp_path / "model.safetensors"
    metadata = {"step": 1, "pruned": "my_bias", "layerkit_format_version": "2"}
    lk.save(net, path, optimizer, metadata=metadata, rng=True)

    other = Net(None)
    other.load_state_dict = lambda state, strict: released.state.restore(other, state, strict)
    its_optimizer = Adam(other.parameters())
    assert released.checkpoint.load(other, path, optimizer=its_optimizer) == ([], [])
    assert_same_state(other.state_dict(), net.state_dict())
    np.testing.assert_equal(its_optimizer.state_dict(), optimizer.state_dict())


def test_a_file_of_the_release_opens_whole(released, tmp_path):
    (net, optimizer), path = trained(), tmp_path / "model.safetensors"
    released.checkpoint.save(net, path, optimizer)

    other = Net(None)
    its_optimizer = Adam(other.parameters())
    assert lk.load(other, path, optimizer=its_optimizer).metadata == {}
    assert_same_state(other.state_dict(), net.state_dict())
    np.testing.assert_equal(its_optimizer.state_dict(), optimizer.state_dict())
