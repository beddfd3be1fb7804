from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import layerkit as lk
from layerkit.errors import StateError
from layerkit.optimizers import SGD, Adam, AdamW
from tests.model.helpers import Net, each_clone, tied
from tests.optimizers.helpers import step


@pytest.mark.parametrize("make", [Adam, lambda ps: SGD(ps, momentum=0.9)])
def test_the_moments_of_a_dead_unit_reach_zero(make):
    p = lk.Parameter(np.ones(1, np.float32))
    optimizer = make([p])
    step(optimizer, 1e-19)
    for _ in range(600):
        step(optimizer, 0)
    assert not any(np.any(value) for name, value in optimizer.state[p].items() if name != "step")


def test_lazy_frozen_and_converted_parameters():
    net = Net(None)
    optimizer = Adam(net.named_parameters(), 0.5)
    optimizer.step()
    for dtype in (np.float32, np.float64):
        net.astype(dtype)(np.ones(3)).sum().backward()
        net.my_bias.requires_grad = False
        before = net.state_dict()
        optimizer.step()
        assert_allclose(net.linear.weight.data, before["linear.weight"] - 0.5, atol=1e-5)
        assert_array_equal(net.my_bias.data, before["my_bias"])
        assert optimizer.state[net.linear.weight]["exp_avg"].dtype == dtype
        optimizer.zero_grad(set_to_none=False)


def test_a_tied_parameter_is_stepped_once():
    link = tied()
    before = link[0].weight.data.copy()
    step(SGD([*link[0].parameters(), *link[1].parameters()], 1))
    assert_array_equal(link[0].weight.data, before - 1)
    with pytest.raises(ValueError, match="two groups"):
        SGD([{"params": child.parameters()} for child in link])


def test_float16_does_not_underflow():
    p = lk.Parameter(np.ones(1, np.float16))
    step(Adam([p], 0.25), 1e-4)
    assert_array_equal(p.data, np.float16([0.75]), strict=True)


def test_a_closure_is_recorded_even_under_no_grad():
    p = lk.Parameter(3.0)

    def closure():
        loss = p * p
        loss.backward()
        return loss

    with lk.no_grad():
        assert SGD([p], 0.5).step(closure).item() == 9
    assert p.item() == 0


def test_a_gradient_of_another_shape_stops_the_whole_step():
    first, second = lk.Parameter([1.0]), lk.Parameter([1.0, 2.0])
    first.grad = second.grad = np.ones(1)
    with pytest.raises(lk.InputError, match=r"\(2,\).*\(1,\)"):
        SGD([first, second]).step()
    assert first.item() == 1


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda p: SGD([]), "no parameters"),
        (lambda p: SGD(p), "list of parameters"),
        (lambda p: SGD({p}), "not a set"),
        (lambda p: SGD(Net()), r"link\.parameters"),
        (lambda p: SGD([p.data]), "not a ndarray"),
        (lambda p: SGD([p * 2]), "computed"),
        (lambda p: SGD([p], -1), "lr"),
        (lambda p: SGD([p], nesterov=True), "nesterov"),
        (lambda p: Adam([{"params": p, "lr": float("nan")}]), "lr"),
        (lambda p: Adam([p], betas=(0.9, 1)), "betas"),
    ],
)
def test_wrong_arguments(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make(lk.Parameter([1.0]))


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda s: s.pop("state"), "lacks the key 'state'"),
        (lambda s: s["param_groups"][0]["params"].pop(), r"\[2\] parameters.*\[3\]"),
        (lambda s: s["param_groups"][0].update(lr="fast"), "lr"),
        (lambda s: s["param_groups"][0].update(decoupled_weight_decay=False), "not of AdamW"),
        (lambda s: s["state"][2].update(exp_avg=np.ones(9)), r"2.exp_avg.*\(9,\).*\(2,\)"),
        (lambda s: s["state"][2].pop("exp_avg"), "lacks the key 'exp_avg'"),
        (lambda s: s["state"][2].pop("step"), "lacks the key 'step'"),
        (lambda s: s["state"].update({7: {}}), "none of its groups"),
    ],
)
def test_a_refused_load_changes_nothing(edit, message):
    donor, optimizer = AdamW(Net().parameters(), 0.5), AdamW(Net().parameters(), 0.1)
    step(donor)
    edit(state := donor.state_dict())
    with pytest.raises(StateError, match=message):
        optimizer.load_state_dict(state)
    assert (optimizer.state, optimizer.param_groups[0]["lr"]) == ({}, 0.1)


@each_clone
def test_copies_share_nothing(clone):
    p = lk.Parameter([1.0])
    optimizer = Adam([p])
    step(optimizer)
    saved, (q, twin) = optimizer.state_dict(), clone((p, optimizer))
    optimizer.load_state_dict(saved)
    step(optimizer, 5)
    step(twin, 5)
    assert p.item() == q.item()
    assert_allclose(saved["state"][0]["exp_avg"], [0.1])


def test_a_setting_assigned_to_the_optimizer_points_to_the_groups():
    optimizer = SGD([lk.Parameter(1.0)], 0.1)
    with pytest.raises(AttributeError, match="param_groups"):
        optimizer.lr = 5


def test_a_group_added_later_has_its_own_settings():
    first, second = lk.Parameter(1.0), lk.Parameter(1.0)
    optimizer = SGD([first], 0.5)
    optimizer.add_param_group({"params": [second], "lr": 0.25})
    step(optimizer)
    assert (first.item(), second.item()) == (0.5, 0.75)
    with pytest.raises(ValueError, match="two groups"):
        optimizer.add_param_group({"params": [first]})


@pytest.mark.parametrize(
    ("make", "lacking"),
    [
        (Adam, ["decoupled_weight_decay"]),
        (AdamW, ["decoupled_weight_decay"]),
        (partial(Adam, decoupled_weight_decay=True), ["decoupled_weight_decay"]),
        (Adam, ["decoupled_weight_decay", "maximize", "amsgrad"]),
        (AdamW, ["decoupled_weight_decay", "maximize"]),
        (partial(SGD, momentum=0.9), ["maximize", "nesterov"]),
    ],
)
def test_a_state_of_an_older_pytorch_resumes_exactly(make, lacking):
    p = lk.Parameter([1.0])
    donor = make([p], weight_decay=0.5)
    step(donor)
    state = donor.state_dict()
    for name in lacking:
        del state["param_groups"][0][name]
    q = lk.Parameter(p.data)
    optimizer = make([q], maximize="maximize" in lacking)
    optimizer.load_state_dict(state)
    step(donor, 3)
    step(optimizer, 3)
    assert q.item() == p.item()


@pytest.mark.parametrize("entry", [{"momentum_buffer": None}, {}])
def test_pytorchs_entry_of_a_parameter_without_momentum_counts_as_no_step(entry):
    p = lk.Parameter(1.0)
    optimizer = SGD([p], 1, momentum=0.5, dampening=0.5)
    optimizer.load_state_dict(optimizer.state_dict() | {"state": {0: entry}})
    step(optimizer)
    assert p.item() == 0  # the first gradient is not dampened


@pytest.mark.slow
def test_pytorchs_settings_may_be_tensors():
    torch = pytest.importorskip("torch")
    lr, *betas = torch.tensor([0.5, 0.25, 0.75])
    theirs = torch.optim.Adam([("w", torch.ones(1, requires_grad=True))], lr, tuple(betas))
    ours = Adam([lk.Parameter([1.0])])
    ours.load_state_dict(theirs.state_dict())
    step(ours)
    assert ours.param_groups[0]["betas"] == (0.25, 0.75)
    assert ours.param_groups[0]["params"][0].item() == pytest.approx(0.5)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["RAdam", "NAdam", "Adamax", "RMSprop", "Adagrad", "SparseAdam"])
@pytest.mark.parametrize("kind", [SGD, Adam, AdamW])
def test_the_state_of_another_of_pytorchs_optimizers_is_refused(kind, name):
    torch = pytest.importorskip("torch")
    theirs = getattr(torch.optim, name)([torch.ones(1, requires_grad=True)])
    with pytest.raises(StateError, match="another optimizer's"):
        kind([lk.Parameter([1.0])]).load_state_dict(theirs.state_dict())
