import copy
import weakref
from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import layerkit as lk
from layerkit import links as L
from layerkit.errors import LinkError
from tests.model.helpers import Net, assert_same_state, each_clone, holding, names, tied


def test_own_parameters_come_first():
    net = Net()
    net.plain = lk.Variable(np.ones(1))
    net.register_parameter("bias", None)
    assert names(net) == ["my_bias", "linear.weight", "linear.bias"]
    assert [name for name, _ in net.named_links()] == ["", "linear"]
    assert list(net.children()) == [net.linear]
    assert [name for name, _ in net.named_parameters("a", recurse=False)] == ["a.my_bias"]


@each_clone
def test_members_in_plain_containers(clone):
    link = holding(row=[lk.Parameter(1.0)], nested={"a": (3, [L.Linear(1, 1, bias=False)])})
    link.row.append(L.Linear(1, 1, bias=False))
    expected = ["row.0", "row.1.weight", "nested.a.1.0.weight"]
    twin = clone(link.eval())
    assert names(link) == names(twin) == list(link.state_dict()) == expected
    twin.train().row[1].weight.assign(7)
    assert [each.training for each in link.links()] == [False] * 3
    assert [each.training for each in twin.links()] == [True] * 3
    assert link.row[1].weight.item() != 7


def test_members_without_a_stable_name():
    with pytest.raises(LinkError, match="set"):
        holding(bag={L.Linear(1, 1)})
    link = holding(bag=set())
    link.bag.add(lk.Parameter(1.0))
    with pytest.raises(LinkError, match="set"):
        names(link)
    with pytest.raises(LinkError, match="both named"):
        names(holding(table={1: lk.Parameter(1.0), "1": lk.Parameter(2.0)}))


@pytest.mark.parametrize("name", ["my_bias", "linear", "calls"])
def test_a_member_keeps_its_kind_even_through_none(name):
    net, donor = Net(), Net()
    strangers = [getattr(donor, other) for other in {"my_bias", "linear", "calls"} - {name}]
    for _ in range(2):
        for value in [*strangers, "text"]:
            with pytest.raises(TypeError, match=f"Net.{name} is a"):
                setattr(net, name, value)
        setattr(net, name, None)
    assert not any(key.startswith(name) for key in net.state_dict())
    setattr(net, name, getattr(donor, name))
    assert sorted(net.state_dict()) == sorted(donor.state_dict())
    delattr(net, name)
    setattr(net, name, "text")


@pytest.mark.parametrize("wrap", [lambda w: w, lambda w: [w]])
def test_arithmetic_on_a_new_parameter(wrap):
    class Scaled(lk.Link):
        def __init__(self):
            self.w = wrap(lk.Parameter(np.ones(2)) * 0.1)

    with pytest.raises(TypeError, match=r"Scaled\.w.*computed Variable"):
        Scaled()


def test_an_augmented_assignment_does_not_lose_the_parameter():
    link = holding(w=lk.Parameter(2.0), row=[lk.Parameter(2.0)])
    with pytest.raises(TypeError, match="assign"):
        link.w *= 0.1
    with pytest.raises(TypeError, match="assign"):
        link.row[0] **= 2
    assert [p.item() for p in link.parameters()] == [2, 2]


@each_clone
def test_a_cache_is_no_parameter_and_copying_detaches_it(clone):
    net = Net()
    net.cache = net(np.ones(3))
    twin = clone(net)
    assert names(twin) == names(Net())
    assert (net.cache.requires_grad, twin.cache.requires_grad) == (True, False)


def test_without_super_init():
    @dataclass
    class Scale(lk.Link):
        size: int

        def __post_init__(self):
            self.w = lk.Parameter(np.ones(self.size))
            self.register_buffer("seen", np.zeros(1))

    assert list(holding(a=Scale(2), b=Scale(2)).eval().state_dict()) == [
        "a.w",
        "a.seen",
        "b.w",
        "b.seen",
    ]


def test_an_error_in_a_property_is_not_masked():
    class Broken(lk.Link):
        @property
        def size(self):
            return self.wieght

    with pytest.raises(AttributeError, match="wieght"):
        _ = Broken().size


def test_places_where_a_member_would_be_lost_are_refused():
    with pytest.raises(TypeError, match="__init__"):
        type("Shared", (lk.Link,), {"w": lk.Parameter(1.0)})
    with pytest.raises(TypeError, match="__slots__"):
        type("Slotted", (lk.Link,), {"__slots__": ("w",)})
    for attributes in [{"links": []}, {"train": True}, {"training": lk.Parameter(1.0)}]:
        with pytest.raises(TypeError, match="another name"):
            holding(**attributes)


def test_a_link_that_holds_its_parent():
    net = Net()
    with pytest.raises(LinkError, match="weakref"):
        net.linear.parent = net
    net.linear.others = []
    net.linear.others.append(net)
    for use in (names, Net.eval, Net.state_dict, Net.reset_parameters):
        with pytest.raises(LinkError, match="weakref"):
            use(net)
    assert "..." in repr(net)


def test_a_weak_parent_follows_a_deep_copy():
    net = Net()
    net.linear.parent, net.linear.proxy = weakref.ref(net), weakref.proxy(net)
    twin = copy.deepcopy(net)
    assert names(twin) == names(Net())
    assert twin.linear.parent() is twin
    assert twin.linear.proxy.my_bias is twin.my_bias


@each_clone
@pytest.mark.parametrize("in_size", [2, None])
def test_a_tied_parameter_stays_tied(clone, in_size):
    link = clone(tied(in_size)).astype(np.float64)
    link.load_state_dict(tied().state_dict())
    assert link[0].weight is link[1].weight
    assert link[0].weight.dtype == np.float64
    assert names(link) == ["0.weight"]
    assert list(link.state_dict()) == ["0.weight", "1.weight"]


def test_buffers():
    net = Net()
    net.other = np.ones(2)
    net(np.ones(3))
    net.astype(np.float16)
    assert [name for name, _ in net.named_buffers()] == ["calls", "scratch"]
    assert list(net.state_dict()) == ["my_bias", "calls", "linear.weight", "linear.bias"]
    assert_array_equal(net.calls, np.array(1), strict=True)
    assert (net.scratch.dtype, net.other.dtype) == (np.float16, np.float64)


def test_gradients_follow_astype_and_zero_grad():
    net = Net()
    net(np.ones(3)).sum().backward()
    assert {p.grad.dtype.name for p in net.astype("float16").parameters()} == {"float16"}
    net.zero_grad()
    assert [p.grad for p in net.parameters()] == [None] * 3


def test_reset_parameters_draws_again_from_the_seed():
    lk.seed(1)
    linear = L.Linear(3, 2)
    first = linear.state_dict()
    holding(child=linear).reset_parameters()
    assert (linear.weight.data != first["weight"]).all()
    lk.seed(1)
    linear.reset_parameters()
    assert_same_state(linear.state_dict(), first)
    with pytest.raises(LinkError, match="define reset_parameters"):
        holding(w=lk.Parameter(1.0)).reset_parameters()


def test_repr_shows_the_tree():
    link = lk.Sequential(holding(w=lk.Parameter([1.0]), row=[lk.Link()]), abs)
    assert repr(link).splitlines() == [
        "Sequential(",
        "  (0): Link(",
        "    w=(1,)",
        "    (row.0): Link()",
        "  )",
        "  (1): abs",
        ")",
    ]


def test_overriding_call_works():
    class Old(Net):
        def __call__(self, x):
            return self.linear(x)

    assert Old()(np.ones(3)).shape == (2,)


def test_names_and_their_order_are_pytorchs():
    torch = pytest.importorskip("torch")

    def build(kit, base, linear, row, array):
        link = base()
        link.body = kit.Sequential(linear(2, 2), row([linear(2, 2)]))
        link.scale = kit.Parameter(array(2))
        link.register_buffer("mean", array(2))
        link.again = link.body[0]
        return link

    ours = build(lk, lk.Link, L.Linear, lk.LinkList, np.ones)
    theirs = build(torch.nn, torch.nn.Module, torch.nn.Linear, torch.nn.ModuleList, torch.ones)
    assert names(ours) == names(theirs)
    assert list(ours.state_dict()) == list(theirs.state_dict())
    assert list(dict(ours.named_links())) == list(dict(theirs.named_modules()))
    ours.load_state_dict(theirs.state_dict())
    assert_array_equal(ours.again.weight.data, theirs.again.weight.detach())


def test_a_buffer_can_be_registered_from_a_list():
    link = lk.Link()
    link.register_buffer("mean", [0.5, 0.25])
    assert_array_equal(link.state_dict()["mean"], [0.5, 0.25])


def test_a_parameter_that_cannot_be_reset_is_named():
    link = lk.Link()
    link.gain = lk.Parameter(1.0)
    with pytest.raises(LinkError, match=r"^Link\.gain: .*made from an array"):
        lk.Sequential(link).reset_parameters()


def test_apply_visits_each_link_once_and_children_first():
    first, shared = L.Linear(2, 2), L.ReLU()
    inner = lk.Sequential(first, shared)
    model, seen = lk.Sequential(inner, shared), []
    assert model.apply(seen.append) is model
    assert seen == [first, shared, inner, model]
    with pytest.raises(TypeError, match="To run a link"):
        model.apply(np.ones(2))


def test_requires_grad_freezes_and_unfreezes_all_below():
    model = lk.Sequential(L.Linear(None, 2))
    model.count = lk.Parameter(np.arange(2), requires_grad=False)
    assert model.requires_grad_(False) is model
    assert not model(np.ones((1, 3), np.float32)).requires_grad
    assert [p.requires_grad for p in model.requires_grad_().parameters()] == [False, True, True]
