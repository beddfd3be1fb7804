"""Each rule is checked by the harness: on arrays, and on Tracers, for the next derivative."""

import numpy as np
import pytest

import layerkit as lk
from layerkit.deriving.paths import Path
from layerkit.deriving.points import given_points
from layerkit.tracing.calls import TracedCall, as_tuple, fresh_call
from layerkit.tracing.nodes import variable
from layerkit.tracing.reverse import Reverse
from layerkit.tracing.rules import RULES
from layerkit.tracing.rules.linalg import DEGENERATE_RULES
from layerkit.tracing.trace import Trace
from layerkit.tracing.tracer import Tracer, node_of
from tests.tracing.expressions import EXPRESSIONS, WITH_SCIPY, inputs_for, polar_factor
from tests.tracing.loops import forwards

ALL = EXPRESSIONS | WITH_SCIPY


def layer_of(expression):
    class Layer(lk.Function):
        def forward(self, inputs):
            return expression(*inputs)

    return Layer()


def traced(expression, inputs):
    call = TracedCall(fresh_call(layer_of(expression), [True] * len(inputs), 0), inputs, Trace())
    return call, call.run("forward")


class ByRules(lk.Function):
    """The expression itself, with the table's backward."""

    def __init__(self, expression):
        self.expression = expression

    def forward(self, inputs):
        return self.expression(*inputs)

    def backward(self, inputs, grad_outputs):
        call, outputs = traced(self.expression, inputs)
        found = Reverse().run(outputs, grad_outputs)
        return [found.get(node) for node in call.inputs]


class GradientByRules(ByRules):
    """The table's backward as a layer, with the table's backward of that."""

    def forward(self, inputs):
        call, outputs = traced(self.expression, inputs)
        draws = [np.random.default_rng(0).uniform(1, 2, np.shape(y.value)) for y in outputs]
        upstream = [Tracer(call.trace, variable("", np.asarray(u))) for u in draws]
        found = Reverse(call.trace).run(outputs, upstream)
        self.inputs, self.outputs = call.inputs, [node_of(found[x]) for x in call.inputs]
        return [y.value for y in self.outputs]

    def backward(self, inputs, grad_outputs):
        found = Reverse().run(self.outputs, grad_outputs)
        return [found.get(node) for node in self.inputs]


@pytest.mark.parametrize("name", ALL)
@pytest.mark.parametrize("layer", [ByRules, pytest.param(GradientByRules, marks=pytest.mark.slow)])
def test_a_rule_is_right(layer, name):
    if name in WITH_SCIPY:
        pytest.importorskip("scipy")
    lk.check_gradients(layer(ALL[name]), *inputs_for(ALL[name], np.random.default_rng(1)))


@pytest.mark.parametrize("name", EXPRESSIONS)
def test_a_trace_gives_numpys_own_result(name):
    inputs = inputs_for(ALL[name], np.random.default_rng(1))
    _, outputs = traced(ALL[name], inputs)
    for node, wanted in zip(outputs, as_tuple(ALL[name](*inputs)), strict=True):
        np.testing.assert_allclose(node.value, wanted, rtol=1e-12, strict=True)


def test_every_rule_is_tried():
    pytest.importorskip("scipy")
    used = set()
    for expression in ALL.values():
        call, outputs = traced(expression, inputs_for(expression, np.random.default_rng(1)))
        upstream = [Tracer(call.trace, variable("", np.ones(np.shape(y.value)))) for y in outputs]
        Reverse(call.trace).run(outputs, upstream)
        used |= {node.operation.name for node in call.trace.nodes}
    tried = {id(RULES[name]) for name in used & RULES.keys()}
    for body in forwards.DERIVED:  # only a rolled loop has lists
        point = given_points(forwards.layer_of(body))[0]
        tried |= {id(RULES.get(node.operation.name)) for node in Path(point).forward}
    assert [name for name, rules in RULES.items() if id(rules) not in tried] == []


def clamped_logarithm(m):
    values, vectors = np.linalg.eigh(m + m.T)
    return vectors * np.log(np.maximum(values, 0.1)) @ vectors.T


@pytest.mark.parametrize(
    ("expression", "matrix"),
    [
        (lambda m: np.linalg.det(m), np.array([[1.0, 2, 3], [0, 0, 0], [4, 6, 5]])),
        (polar_factor, np.diag([2.0, 2, 1])),
        (clamped_logarithm, np.diag([0.0, 0, 1])),
        (lambda m: np.linalg.slogdet(m)[1] * np.linalg.qr(m)[1], np.eye(3) + np.tri(3)),
    ],
    ids=["singular", "equal singular values", "equal eigenvalues", "regular"],
)
def test_the_longer_rules_are_right_at_a_degenerate_matrix(monkeypatch, expression, matrix):
    for name, rules in DEGENERATE_RULES.items():
        monkeypatch.setitem(RULES, name, rules)
    lk.check_gradients(ByRules(expression), matrix)
