import copy
import os
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import layerkit as lk
from layerkit import links as L

each_clone = pytest.mark.parametrize(
    "clone", [copy.deepcopy, lambda link: pickle.loads(pickle.dumps(link))], ids=["copy", "pickle"]
)
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions and limits")


def names(link):
    return [name for name, _ in link.named_parameters()]


def holding(**attributes):
    link = lk.Link()
    for name, value in attributes.items():
        setattr(link, name, value)
    return link


def assert_same_state(actual, expected):
    assert list(actual) == list(expected)
    for key in expected:
        assert_array_equal(actual[key], expected[key], strict=True, err_msg=key)


class Net(lk.Link):
    def __init__(self, in_size=3):
        super().__init__()
        self.linear = L.Linear(in_size, 2)
        self.my_bias = lk.Parameter.lazy((2,), init=lk.initializers.Normal())
        self.register_buffer("calls", np.array(0))
        self.register_buffer("scratch", np.zeros(2, np.float32), persistent=False)

    def forward(self, x):
        self.calls = self.calls + 1
        return self.linear(x) + self.my_bias


def tied(in_size=2):
    link = lk.Sequential(L.Linear(in_size, 2, bias=False), L.Linear(2, 2, bias=False))
    link[1].weight = link[0].weight
    return link
