"""A recorded call of a real size is cut down, and checked once more as it was."""

import numpy as np
import pytest

import layerkit as lk
from layerkit.checks.contract.cutting import cut_down
from layerkit.checks.contract.subject import Subject
from layerkit.checks.runner import Suite
from layerkit.registry import default_registry


def normal(*shape):
    return np.random.default_rng(0).standard_normal(shape)


def cut(layer, *inputs):
    return cut_down(Subject(lk.Example(layer, *inputs), 0, default_registry, None))


def test_a_small_call_stays_as_it_is():
    assert cut(lambda x: x * x, normal(16, 32)) is None


def test_axes_of_one_length_are_cut_together():
    x, weight = cut(lambda x, weight: x @ weight, normal(200, 300), normal(300, 100))
    assert x.shape[1] == weight.shape[0]
    assert x.size + weight.size < 1000


def test_a_length_that_the_layer_needs_is_kept():
    (x,) = cut(lambda x: x @ np.ones((70, 2)), normal(500, 70))
    assert x.shape[0] < 20
    assert x.shape[1] == 70


def test_lengths_in_a_ratio_are_cut_by_one_factor():
    def gated(x, gain):
        half = x.shape[1] // 2
        return x[:, :half] * x[:, half:] * gain

    x, gain = cut(gated, normal(3, 1024), normal(512))
    assert x.shape[1] == 2 * len(gain) < 64


def test_labels_stay_in_range():
    labels = np.random.default_rng(0).integers(500, size=100)
    logits, labels = cut(lk.functions.cross_entropy, normal(100, 500), labels)
    assert labels.max() < logits.shape[1] < 20


class Square(lk.Function):
    def __init__(self, limit):
        self.limit = limit

    def forward(self, inputs):
        return inputs[0] ** 2

    def backward(self, inputs, grad_outputs):
        gx = 2 * inputs[0] * grad_outputs[0]
        gx.reshape(-1)[self.limit :] = 0
        return gx


@pytest.mark.parametrize(("limit", "status"), [(2**30, "pass"), (2**15, "fail")])
def test_a_fault_that_needs_the_full_size_is_found(limit, status):
    calls = [[lk.Example(Square(limit), normal(256, 256))]]
    suite = Suite("Square", None, recorded=lambda: calls)
    report = suite.report(0, suite.matching(0, ["gradients", "full-size"]))
    statuses = {outcome.check: outcome.status for outcome in report.outcomes}
    assert statuses == {"gradients": "pass", "full-size": status}
