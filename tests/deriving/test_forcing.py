"""A chain of branches that ends with an error is no mere validation."""

import numpy as np
import pytest

import layerkit as lk
from tests.deriving.test_api import completed, normal


class Chain(lk.Function):
    signature = "x: n"

    def __init__(self, mode):
        self.mode = mode

    def forward(self, inputs):
        (x,) = inputs
        if self.mode == "sine":
            return np.sin(x)
        if self.mode == "tanh":
            return np.tanh(x)
        raise ValueError(f"unknown mode {self.mode}")


class NumberedChain(Chain):
    def forward(self, inputs):
        if self.mode == 5:
            return np.sin(inputs[0])
        if self.mode == 17:
            return np.tanh(inputs[0])
        raise ValueError(self.mode)


@pytest.mark.parametrize(
    ("cls", "given", "other"), [(Chain, "sine", "tanh"), (NumberedChain, 5, 17)]
)
def test_a_later_branch_of_the_chain_is_derived(cls, given, other):
    _, derived = completed(cls, cls(given), normal(3))
    lk.check_gradients(derived(other), normal(4))


def test_one_that_no_setting_reaches_is_refused():
    class Hidden(Chain):
        def forward(self, inputs):
            if self.mode == "sine":
                return np.sin(inputs[0])
            if len(self.mode) == 17:
                return np.tanh(inputs[0])
            raise ValueError(self.mode)

    with pytest.raises(lk.errors.DeriveError, match="No example takes the other branch"):
        lk.derive(Hidden("sine"), normal(3))


def test_a_branch_that_needs_a_setting_which_the_example_lacks_is_refused():
    class Norm(Chain):
        running = None

        def forward(self, inputs):
            if self.mode == "train":
                return np.sin(inputs[0] - inputs[0].mean())
            assert self.running is not None
            return np.sin(inputs[0] - self.running)

    with pytest.raises(lk.errors.DeriveError, match="No example takes the other branch"):
        lk.derive(Norm("train"), normal(3))
