import copy

import numpy as np
import pytest

import layerkit as lk
from layerkit import functions as F
from layerkit import links as L
from tests.model.helpers import each_clone, names


def times(factor):
    return L.Linear(1, 1, bias=False, initial_weight=factor)


def test_chain():
    assert names(lk.Chain(l1=times(1), l2=times(2))) == ["l1.weight", "l2.weight"]
    with pytest.raises(TypeError, match="link"):
        lk.Chain(l1=3)


@each_clone
def test_sequential_takes_links_and_functions(clone):
    model = clone(lk.Sequential(times(-2), F.relu, times(3)))
    assert [model([x]).item() for x in (-1.0, 1.0)] == [6, 0]
    assert names(model) == ["0.weight", "2.weight"]
    assert (len(model), model[-1]) == (3, list(model)[2])
    assert names(model[1:]) == ["2.weight"]
    assert model[1:]([1.0]).item() == 3


def test_sequential_can_be_edited():
    model = lk.Sequential({"a": times(2), "b": times(3)})
    model.c = times(5)
    model.extend([times(7)])
    model.a = times(11)
    model[1] = times(13)
    assert model([1.0]).item() == 11 * 13 * 5 * 7
    del model["b"], model[-1]
    assert model([1.0]).item() == 11 * 5
    assert names(model) == ["a.weight", "c.weight"]


def test_one_link_twice_in_a_sequential():
    double = times(2)
    model = lk.Sequential(double, double)
    assert (model([1.0]).item(), names(model)) == (4, ["0.weight"])


@pytest.mark.parametrize("step", [L.Linear, [abs], None])
def test_what_is_no_step(step):
    with pytest.raises(TypeError, match="step of a Sequential"):
        lk.Sequential(step)


def test_link_list():
    row = lk.LinkList([times(0)])
    row += [times(2)]
    row.extend([times(3)])
    row.insert(1, times(1))
    del row[0]
    assert [link.weight.item() for link in row] == [1, 2, 3]
    assert names(row[1:]) == ["0.weight", "1.weight"]
    with pytest.raises(NotImplementedError, match="no forward"):
        row(np.ones(1))
    with pytest.raises(TypeError, match="only Links"):
        row.append(lk.Parameter(1.0))


def test_a_parameter_list_goes_by_identity():
    first, equal = lk.Parameter(1.0), lk.Parameter(1.0)
    row = lk.ParameterList([first, equal])
    assert (row.index(equal), row.count(equal)) == (1, 1)
    row.remove(equal)
    assert row[0] is first
    assert equal not in row


@each_clone
def test_a_key_may_be_named_like_an_attribute(clone):
    table = clone(lk.LinkDict({"training": times(1), "keys": times(2)}).eval())
    assert names(table) == ["training.weight", "keys.weight"]
    assert names(clone(lk.ParameterDict(items=lk.Parameter(1.0)))) == ["items"]
    with pytest.raises(ValueError, match="without dots"):
        table["a.b"] = times(1)


@pytest.mark.parametrize("base", [lk.Sequential, lk.LinkList])
def test_a_subclass_without_super_init_and_its_shallow_copy(base):
    class Stack(base):
        def __init__(self):
            self.append(times(1))

    original = Stack()
    twin = copy.copy(original)
    twin.append(times(2))
    assert (len(list(original)), len(twin), twin[0]) == (1, 2, original[0])


def test_a_function_step_is_shown_by_its_own_name():
    assert "(0): ReLUFunction.apply" in repr(lk.Sequential(F.relu))


@pytest.mark.parametrize("child", [F.relu, L.ReLU])
def test_a_chain_asks_for_an_instance_of_a_link(child):
    with pytest.raises(TypeError, match=r"Chain\.act is to be a link.*instance"):
        lk.Chain(act=child)


def test_a_list_container_asks_for_one_list():
    for items in [(times(1),), (times(1), times(2))]:
        with pytest.raises(TypeError, match=r"LinkList\(\[a, b\]\)"):
            lk.LinkList(*items)
    with pytest.raises(TypeError, match="in one list"):
        lk.ParameterList(lk.Parameter(np.ones(2)))


@pytest.mark.parametrize("cls", [lk.LinkList, lk.LinkDict, lk.ParameterList, lk.ParameterDict])
def test_none_gives_an_empty_container(cls):
    assert len(cls(None)) == 0
