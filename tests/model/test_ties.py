import numpy as np
import pytest
from numpy.testing import assert_array_equal
from safetensors.numpy import save_file

import layerkit as lk
from layerkit.errors import StateError
from tests.model.helpers import holding, tied

WEIGHT = np.float32([[1, 2], [3, 4]])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


@pytest.mark.parametrize("strict", [True, False])
def test_a_note_that_names_a_tensor_is_no_tie(path, strict):
    stored = {"weight": WEIGHT, "bias": -WEIGHT}
    save_file(stored, path, {"pruned": "weight", "bias": "weight", "format": "pt"})
    link = holding(weight=lk.Parameter.lazy(), bias=lk.Parameter.lazy())
    assert lk.load(link, path, strict) == ([], [])
    np.testing.assert_equal(link.state_dict(), stored)


def test_a_note_does_not_fill_a_place_of_another_shape(path):
    save_file({"weight": WEIGHT}, path, {"pruned": "weight"})
    link = holding(weight=lk.Parameter.lazy(), pruned=lk.Parameter([0.0]))
    assert lk.load(link, path, strict=False) == (["pruned"], [])
    with pytest.raises(StateError, match="missing keys: 'pruned'"):
        lk.load(link, path)


@pytest.mark.parametrize("is_tied_here", [True, False])
def test_a_tie_loads_also_through_a_hook_that_renames(path, is_tied_here):
    def rename(link, state, prefix):
        for key in list(state):
            state[key.removeprefix("net.")] = state.pop(key)

    notes = {"net.1.weight": "net.0.weight", "net.pruned": "net.0.weight"}
    save_file({"net.0.weight": WEIGHT}, path, notes)
    link = tied()
    if not is_tied_here:
        link[1].weight = lk.Parameter.lazy()
    link.register_load_state_dict_pre_hook(rename)
    assert lk.load(link, path) == ([], [])
    assert_array_equal([link[0].weight.data, link[1].weight.data], [WEIGHT, WEIGHT])
    assert type(link[1].weight.data) is np.ndarray
