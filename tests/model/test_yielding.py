"""A link that was written before ``apply`` and ``requires_grad_`` existed may use those names."""

import dataclasses

import numpy as np
import pytest

import layerkit as lk
from layerkit import links as L
from tests.model.helpers import each_clone, holding, names

pytestmark = pytest.mark.parametrize("name", ["apply", "requires_grad_"])


@each_clone
def test_a_member_or_data(name, clone):
    assert names(clone(holding(**{name: L.Linear(1, 1, bias=False)}))) == [f"{name}.weight"]
    assert names(clone(holding(**{name: lk.Parameter(1.0)}))) == [name]
    assert getattr(clone(holding(**{name: True})), name) is True


def test_every_way_to_register(name):
    child = L.Linear(1, 1, bias=False)
    for link in (lk.Chain(**{name: child}), lk.Sequential({name: child})):
        assert getattr(link, name) is child
    link = lk.Link()
    link.register_buffer(name, np.ones(2))
    assert list(link.state_dict()) == [name]
    link = lk.Link()
    link.register_parameter(name, None)
    assert getattr(link, name) is None


def test_a_method_is_not_called_by_the_parents(name):
    own = type("Own", (L.Linear,), {name: lambda self, x: 1 / 0})(1, 1)
    seen = []
    lk.Sequential(own).apply(seen.append).requires_grad_(False)
    assert seen[0] is own
    assert not own.weight.requires_grad
    with pytest.raises(TypeError, match="exists already"):
        own.register_buffer(name, np.ones(1))


def test_a_method_of_a_later_base(name):
    mixin = type("Mixin", (), {name: lambda self, x: x + 1})
    cls = type("Mine", (lk.Link, mixin), {})
    assert getattr(cls(), name)(1) == getattr(cls, name)(None, 1) == 2


def test_an_answer_of_getattr(name):
    class Wrapper(lk.Link):
        def __init__(self, inner):
            self.inner = inner

        def __getattr__(self, attribute):
            return getattr(self.inner, attribute)

    assert getattr(Wrapper(holding(**{name: 3})), name) == 3
    plain = Wrapper(L.ReLU())
    assert getattr(plain, name).__self__ is plain


def test_a_field_of_a_dataclass(name):
    cls = dataclasses.make_dataclass("Mine", [(name, bool), ("size", int)], bases=(lk.Link,))
    assert getattr(cls(False, 3), name) is False
