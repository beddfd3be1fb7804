import warnings

import numpy as np
import pytest
import safetensors.numpy

import layerkit as lk
from layerkit.errors import LoadWarning, StateError
from tests.model.helpers import Net, assert_same_state


def prefixed(prefix):
    return {prefix + key: value for key, value in Net().state_dict().items()}


@pytest.mark.parametrize("from_file", [False, True])
@pytest.mark.parametrize("prefix", ["module.", "_orig_mod.", "model.", "module._orig_mod."])
def test_no_key_in_common_warns_at_the_callers_line(tmp_path, prefix, from_file):
    net, state, path = Net(), prefixed(prefix), tmp_path / "model.safetensors"
    before = net.state_dict()
    safetensors.numpy.save_file(state, path)
    with pytest.warns(LoadWarning, match=f"extra prefix '{prefix}'") as caught:
        result = lk.load(net, path, False) if from_file else net.load_state_dict(state, False)
    assert [warning.filename for warning in caught] == [__file__]
    assert result.missing_keys == list(before)
    assert_same_state(net.state_dict(), before)


@pytest.mark.parametrize(
    ("make_state", "message"),
    [
        (lambda: prefixed(""), "lack the prefix 'model.'"),
        (lambda: prefixed("module."), "prefix 'module.' where the link's have 'model.'"),
        (lambda: {f"h{i}": 0 for i in range(9)} | prefixed("ema.model."), "extra prefix 'ema.'"),
        (lambda: {"other": np.ones(1)}, "unexpected keys: 'other'$"),
        (lambda: {"x." * 100_000: np.ones(1)}, r"unexpected keys: .{200}$"),
        (dict, "missing keys: 'model.my_bias'"),
    ],
)
def test_the_warning_and_the_error_name_the_difference(make_state, message):
    link = lk.Chain(model=Net())
    with pytest.warns(LoadWarning, match=message):
        link.load_state_dict(make_state(), strict=False)
    with pytest.raises(StateError, match=message):
        link.load_state_dict(make_state())


def test_one_key_in_common_or_none_on_either_side_is_no_cause_to_warn():
    with warnings.catch_warnings(action="error"):
        assert len(Net().load_state_dict({"calls": 3}, strict=False).missing_keys) == 3
        assert lk.Link().load_state_dict({}, strict=False) == ([], [])
