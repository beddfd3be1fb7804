import numpy as np
import pytest
from numpy.testing import assert_array_equal

import layerkit as lk
from layerkit.errors import StateError
from tests.model.helpers import Net, assert_same_state, tied


def test_a_state_is_a_copy_and_a_load_writes_in_place():
    net, state = Net(), Net().state_dict()
    before, data = net.state_dict(), net.my_bias.data
    assert net.load_state_dict(state) == ([], [])
    assert_same_state(net.state_dict(), state)
    assert net.my_bias.data is data
    assert not np.shares_memory(data, state["my_bias"])
    assert (before["my_bias"] != data).all()


def test_keys_that_differ_are_returned_without_strict():
    state = Net().state_dict() | {"extra": np.ones(1)}
    del state["calls"]
    result = Net().load_state_dict(state, strict=False)
    assert (result.missing_keys, result.unexpected_keys) == (["calls"], ["extra"])


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda s: s | {"extra": np.ones(1)}, "unexpected keys: 'extra'"),
        (lambda s: dict(list(s.items())[:-1]), "missing keys: 'linear.bias'"),
        (lambda s: s | {"linear.bias": np.ones(5)}, r"'linear.bias'.*\(5,\).*\(2,\)"),
        (lambda s: s | {"linear.weight": np.ones((5, 3))}, r"\(5, 3\).*\(2, None\)"),
        (lambda s: s | {"linear.bias": "text"}, "'linear.bias' is not an array"),
        (lambda s: s | {"linear.bias": np.full(2, 1e300)}, "float32 cannot hold"),
        (lambda s: s | {"calls": np.array(0.5)}, "int64 cannot hold"),
        (lambda s: {f"module.{key}": s[key] for key in s}, "extra prefix 'module.'"),
    ],
)
def test_a_refused_load_changes_nothing(edit, message):
    net = Net(None)
    before = net.my_bias.data.copy()
    with pytest.raises(StateError, match=message):
        net.load_state_dict(edit(Net().state_dict()))
    assert_array_equal(net.my_bias.data, before)
    assert net.has_uninitialized_params


def test_a_missing_prefix_is_named():
    with pytest.raises(StateError, match=r"lack the prefix 'net\.'"):
        lk.Chain(net=Net()).load_state_dict(Net().state_dict())


def test_a_read_only_parameter_is_found_before_anything_is_written():
    net = Net()
    before, net.linear.bias.data = net.state_dict(), np.broadcast_to(np.float32(0), (2,))
    with pytest.raises(StateError, match="read-only"):
        net.load_state_dict(Net().state_dict())
    assert_same_state(net.state_dict(), before)


def test_conflicting_values_for_a_tied_parameter():
    with pytest.raises(StateError, match="tied"):
        tied().load_state_dict({"0.weight": np.ones((2, 2)), "1.weight": np.eye(2)})


def test_a_load_sizes_a_lazy_parameter_and_keeps_its_dtype():
    net, donor = Net(None), Net(5)
    with pytest.raises(StateError, match="no values yet"):
        net.state_dict()
    expected = donor.state_dict()
    net.load_state_dict(donor.astype(np.float64).state_dict())
    assert_same_state(net.state_dict(), expected)


@pytest.mark.parametrize(
    "view",
    [lambda a: a, lambda a: a[:], lambda a: np.frombuffer(a.data)],
    ids=["itself", "view", "buffer"],
)
def test_a_state_may_hold_the_links_own_arrays(view):
    link = lk.ParameterList([lk.Parameter([1.0]), lk.Parameter([2.0])])
    link.load_state_dict({"0": view(link[1].data), "1": view(link[0].data)})
    assert (link[0].item(), link[1].item()) == (2, 1)


def test_a_lazy_parameter_does_not_keep_the_states_array():
    link, values = lk.ParameterList([lk.Parameter.lazy((None,))]), np.ones(2, np.float32)
    link.load_state_dict({"0": values})
    assert not np.shares_memory(link[0].data, values)
