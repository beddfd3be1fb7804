import numpy as np
import pytest
from safetensors.numpy import save_file

import layerkit as lk
from layerkit.errors import CheckpointError
from layerkit.optimizers import SGD
from tests.model.helpers import Net, each_clone


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


def test_metadata_comes_back_with_its_types(path):
    plain = {"step": 2**70, "best": float("inf"), "name": "été", "more": {"a": [None, True]}}
    reserved = {"layerkit_format_version": "9", "layerkit_optimizer": "", "pruned": "my_bias"}
    numpy = {"epoch": np.int64(3), "losses": np.float32([0.5]), "shape": (2, 3)}
    expected = plain | reserved | {"epoch": 3, "losses": [0.5], "shape": [2, 3]}
    for obj in (Net(), SGD(Net().parameters())):
        lk.save(obj, path, metadata=plain | reserved | numpy)
        assert repr(lk.load(obj, path).metadata) == repr(expected)


@each_clone
def test_the_result_is_still_a_pair(path, clone):
    lk.save(Net(), path, metadata={"step": 1})
    missing, unexpected = result = clone(lk.load(Net(), path))
    assert (missing, unexpected, result.metadata) == ([], [], {"step": 1})
    assert repr(result) == "LoadResult(missing_keys=[], unexpected_keys=[])"
    assert clone(Net().load_state_dict(Net().state_dict())).metadata == {}


def test_no_metadata_another_programs_and_damaged(path):
    lk.save(Net(), path)
    assert lk.load(Net(), path).metadata == {}
    save_file(Net().state_dict(), path, {"step": "5"})
    assert lk.load(Net(), path).metadata == {"step": "5"}
    save_file(Net().state_dict(), path, {"layerkit_format_version": "1", "layerkit_metadata": "3"})
    with pytest.raises(CheckpointError, match="its metadata"):
        lk.load(Net(), path)


def cyclic():
    metadata = {}
    metadata["self"] = metadata
    return metadata


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: 100, "is a dict"),
        (lambda: {"losses": {1: 0.5}}, "the key 1"),
        (lambda: {"loss": lk.Variable(1.0)}, r"Variable.*loss\.item\(\)"),
        (cyclic, "contains itself"),
        pytest.param(lambda: {"log": "x" * 40_000_000}, "over 40 MB", marks=pytest.mark.slow),
    ],
)
def test_wrong_metadata_is_named_and_nothing_is_written(path, make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        lk.save(Net(), path, metadata=make())
    assert not list(path.parent.iterdir())
