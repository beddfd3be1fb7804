"""A string that picks a function gives one branch for each, and an error for any other."""

import numpy as np
import pytest

import layerkit as lk
from tests.deriving.test_api import completed, normal

TABLE = {"soft": np.tanh, "wave": np.sin}


class Chosen(lk.Function):
    signature = "x: n n"

    def __init__(self, name):
        self.name = name

    def forward(self, inputs):
        return self.compute(inputs[0])

    def _soft(self, x):
        return np.tanh(x)

    def _wave(self, x):
        return np.sin(x)


def layer_of(body):
    return type("Layer", (Chosen,), {"compute": body})


def by_getattr(self, x):
    return getattr(np, self.name)(x**2, axis=0)


def by_table(self, x):
    return TABLE[self.name](x)


def by_method(self, x):
    return getattr(self, f"_{self.name}")(x)


def by_subscripts(self, x):
    assert self.name.count(",") == 1, ("ij,jk->ik", "ij,kj->ik")
    return np.einsum(self.name, x, x)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("body", "given", "other"),
    [
        (by_getattr, "mean", "max"),
        (by_table, "soft", "wave"),
        (by_method, "soft", "wave"),
        (by_subscripts, "ij,jk->ik", "ij,kj->ik"),
    ],
)
def test_another_string_gets_its_own_gradient(body, given, other):
    cls = layer_of(body)
    _, derived = completed(cls, cls(given), normal(3, 3))
    lk.check_gradients(derived(other), normal(4, 4))


@pytest.mark.slow
def test_backward_raises_for_a_string_that_was_not_tried():
    cls = layer_of(by_getattr)
    _, derived = completed(cls, cls("mean"), normal(3, 3))
    with pytest.raises(ValueError, match="not derived for this name"):
        derived("median")(lk.Variable(normal(3, 3))).sum().backward()


def test_a_lookup_with_a_default_is_refused():
    cls = layer_of(lambda self, x: TABLE.get(self.name, np.cos)(x))
    with pytest.raises(lk.errors.DeriveError, match="takes any string"):
        lk.derive(cls("soft"), normal(3, 3))
