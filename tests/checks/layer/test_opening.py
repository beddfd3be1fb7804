"""A stranger's framework comes in through either hook."""

import types
from contextlib import nullcontext
from typing import NamedTuple

import numpy as np
import pytest

import layerkit as lk
from layerkit.backends import Backend, OpenLayer, Reading
from layerkit.checks.runner import Suite
from tests.checks import twins


class Tensor(NamedTuple):
    values: np.ndarray


class Op(NamedTuple):
    value: object
    slope: object

    def __call__(self, x):
        return Tensor(self.value(x.values))


class OpLayer(OpenLayer):
    def vjp(self, arrays, needs_grad=None):
        (x,), op = arrays, self.example.layer
        return [op(Tensor(x)).values], lambda upstream: [upstream[0] * op.slope(x)]


class OpBackend(Backend):
    def read(self, layer, values):
        return [Reading(x.values, x.values.dtype.name, True) for x in values]

    def native(self, array, leaf, given):
        return Tensor(array)

    def open(self, example, seed):
        return nullcontext(OpLayer(example, seed))


def layerkit_backend(example):
    return OpBackend() if isinstance(example.layer, Op) else None


def layerkit_adapt(layer, inputs):
    function = twins.function(lambda _, x: layer.value(x), lambda _, x, gy: gy * layer.slope(x))
    return lk.Example(function, *(x.values for x in inputs))


def report_on(op, *hooks):
    plugin = types.SimpleNamespace(**{hook.__name__: lk.hookimpl(hook) for hook in hooks})
    example = lk.Example(op, Tensor(np.linspace(0.5, 2, 6).reshape(3, 2)))
    registry = lk.Registry({"ops": plugin}, discover=False)
    return Suite("Op", op, given=example, registry=registry).report(0)


@pytest.mark.parametrize("hook", [layerkit_backend, layerkit_adapt])
def test_its_layers_get_the_whole_contract(hook):
    assert report_on(Op(np.sin, np.cos), hook).verdict == "pass"
    (finding,) = report_on(Op(np.cos, np.sin), hook).findings
    assert (finding.check, finding.wrong, finding.cause) == ("gradients", 0, "sign")


def test_a_finding_has_its_arrays_and_a_kink_is_not_put_down_to_the_chain_rule():
    op = Op(np.abs, lambda x: np.where(x == 0, 3, np.sign(x)))
    finding = report_on(op, layerkit_backend).findings[0]
    assert finding.check == "zeros"
    assert op(*finding.inputs).values.min() == 0


def test_a_plugins_check_gets_any_layer_as_a_function_of_arrays():
    def sums_the_slopes(example, rng):
        x = lk.Variable(example.inputs[0])
        example.layer(x).sum().backward()
        np.testing.assert_allclose(x.grad, np.cos(x.data))

    def layerkit_checks():
        return [lk.Check("slopes", sums_the_slopes)]

    report = report_on(Op(np.sin, np.cos), layerkit_backend, layerkit_checks)
    assert (report.outcomes[-1].check, report.outcomes[-1].status) == ("slopes", "pass")
