"""Ways of reading a setting that a trace does not show. Each is derived, or else refused."""

from typing import NamedTuple

import numpy as np
import pytest

import layerkit as lk
from tests.deriving.test_api import completed, normal


def layer_of(body):
    class Layer(lk.Function):
        signature = "x: 2"
        compute = body

        def __init__(self, option):
            self.option = option

        def forward(self, inputs):
            return self.compute(inputs[0])

    return Layer


def test_none_may_differ_from_both_values_of_a_flag():
    cls = layer_of(lambda self, x: np.sin(x) if self.option is None or self.option else x**2)
    lk.check_gradients(completed(cls, cls(False), normal(2))[1](None), normal(2))


@pytest.mark.slow
def test_a_mask_may_be_boolean_where_the_examples_is_additive():
    class Masked(lk.Function):
        signature = "x: n, mask: n"

        def forward(self, inputs):
            x, mask = inputs
            return np.tanh(np.where(mask, x, -9) if mask.dtype == bool else x + mask)

    lk.check_gradients(completed(Masked)[1](), normal(3), np.array([True, False, True]))


def by_identity(self, x):
    return x**2 if self.option is False else np.sin(self.option * x)


def by_type(self, x):
    a, b = self.option if type(self.option) is tuple else (self.option, self.option)
    return a * x**2 + b * x


def passed_on(self, x):
    return np.std(x, **self.option)


def perhaps_absent(self, x):
    try:
        return self.scale * x**2
    except AttributeError:
        return x**2


def by_match(self, x):
    match self.option:
        case str():
            return np.tanh(x)
    return x**2


def from_dict(self, x):
    return vars(self).get("scale", 1) * x**2


def activation(x, name):
    return np.tanh(x) if name == "tanh" else x**2


def one_test_for_two_items(self, x):
    return activation(x, self.option[0]) * activation(x, self.option[1])


@pytest.mark.parametrize(
    ("body", "option"),
    [
        (by_identity, 0.5),
        (by_type, 2.0),
        (by_match, None),
        (from_dict, 1),
        (passed_on, {}),
        (perhaps_absent, 1),
        (one_test_for_two_items, ("tanh", "square")),
    ],
)
def test_what_another_instance_would_do_otherwise_is_refused(body, option):
    with pytest.raises(lk.errors.DeriveError):
        lk.derive(layer_of(body)(option), normal(2))


class Options(NamedTuple):
    axis: int


@pytest.mark.parametrize(
    ("hold", "read"),
    [
        (lambda axis: {"axis": axis}, lambda option: option["axis"]),
        (lambda axis: (1, axis), lambda option: option[1]),
        (Options, lambda option: option.axis),
    ],
)
def test_an_integer_is_changed_wherever_the_instance_keeps_it(hold, read):
    cls = layer_of(lambda self, x: np.sum(x**2, read(self.option)))
    cls.signature = "x: n n"
    _, derived = completed(cls, cls(hold(0)), normal(3, 3))
    lk.check_gradients(derived(hold(1)), normal(3, 3))
