import numpy as np
import pytest
from numpy.testing import assert_array_equal

import layerkit as lk
from layerkit import links as L
from tests.model.helpers import each_clone


@pytest.fixture
def double():
    return L.Linear(1, 1, bias=False, initial_weight=2)


def add_one(link, args, output):
    return output + link.weight[0] / 2


def test_forward_hooks_replace_the_input_and_the_output(double):
    before = double.register_forward_pre_hook(lambda link, args: [args[0][0] * 10])
    with double.register_forward_hook(add_one):
        assert double([1.0]).item() == 21
    assert double([1.0]).item() == 20
    before.remove()
    before.remove()
    assert double([1.0]).item() == 2


@pytest.mark.parametrize(
    "kind", ["forward_pre", "forward", "backward", "state_dict", "load_state_dict_pre"]
)
def test_a_hook_may_remove_itself(double, kind):
    calls, register = [], getattr(double, f"register_{kind}_hook")
    handle = register(lambda *_: (calls.append("once"), handle.remove())[0])
    register(lambda *_: calls.append("always"))
    for _ in range(2):
        double([1.0]).backward()
        double.load_state_dict(double.state_dict())
    assert calls == ["once", "always", "always"]


def test_a_backward_hook_sees_and_replaces_only_its_links_gradient(double):
    seen = []

    def hook(link, grad_inputs, grad_outputs):
        seen.append((grad_inputs[0].item(), grad_outputs[0].item()))
        return (grad_inputs[0] * 10,)

    double.register_backward_hook(hook)
    x = lk.Variable(np.ones(1))
    (double(x) * 3 + x).backward()
    assert seen == [(6, 3)]
    assert (x.grad.item(), double.weight.grad.item()) == (61, 3)


def test_state_hooks_get_their_prefix(double):
    def rename(old, new):
        return lambda link, state, prefix: state.update({prefix + new: state.pop(prefix + old)})

    double.register_state_dict_hook(rename("weight", "W"))
    double.register_load_state_dict_pre_hook(rename("W", "weight"))
    model, state = lk.Chain(a=double), {"a.W": np.array([[5.0]])}
    model.load_state_dict(state)
    assert list(state) == list(model.state_dict()) == ["a.W"]
    assert_array_equal(double.weight.data, [[5]])


@each_clone
def test_a_copy_has_hooks_of_its_own(double, clone):
    handle = double.register_forward_hook(add_one)
    twin = clone(double)
    handle.remove()
    twin.weight.assign(4)
    assert (double([1.0]).item(), twin([1.0]).item()) == (2, 6)
