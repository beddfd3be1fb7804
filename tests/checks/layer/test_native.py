import functools
import pickle
import random

import numpy as np
import pytest

import layerkit as lk
from layerkit import functions as F
from layerkit import links as L
from tests.checks.twins import Gain, function

X = np.random.default_rng(0).standard_normal((4, 3))


def halve(x):
    """Wrong by a factor of two."""
    return function(lambda _, x: x / 2, lambda _, x, gy: gy)(x)


class WrongGain(Gain):
    def forward(self, x):
        return x * halve(self.gain)


class Busy(Gain):
    """Changes every kind of state in each call."""

    def __init__(self):
        super().__init__()
        self.register_buffer("total", np.zeros(3, np.float32))
        self.generator, self.legacy = np.random.default_rng(1), np.random.RandomState(2)
        self.history, self.calls = [], 0
        self.lazy = L.Linear(None, 2)

    def forward(self, x):
        self.total += 1
        self.calls += 1
        self.history.append(None)
        noise = self.generator.random() + self.legacy.rand() + np.random.rand() + lk.rng().random()
        scale = noise * self.calls * len(self.history) * float(self.total[0])
        return self.lazy(F.dropout(x * self.gain * scale, 0.3))


@pytest.mark.parametrize("check", [lk.check_gradients, lk.check_layer])
def test_all_state_is_replayed_and_left_as_found(check):
    link, x = Busy(), lk.Variable(X.copy())
    link.gain.grad = grad = np.ones(3, np.float32)
    data = link.gain.data

    def state():
        held = link.total, link.generator, link.legacy, link.history, link.calls, link.training
        return pickle.dumps((held, data, x.data, x.grad, np.random.get_state(), lk.rng()))

    before = state()
    report = check(link, x, raises=False)
    assert {outcome.check: outcome.status for outcome in report.outcomes}["gradients"] == "pass"
    assert state() == before
    assert link.gain.data is data
    assert link.gain.grad is grad
    assert link.has_uninitialized_params


def test_state_is_put_back_when_forward_raises():
    link = Busy()
    with pytest.raises(ValueError, match="broadcast"):
        lk.check_gradients(link, np.ones((2, 5)))
    assert (link.calls, link.history) == (0, [])


def test_a_graph_made_before_the_check_still_runs():
    class Clipping(Gain):
        def forward(self, x):
            self.gain.assign(np.clip(self.gain.data, -2, 2))
            return x * self.gain

    link = Clipping()
    loss = link(X).sum()
    lk.check_gradients(link, X)
    loss.backward()
    np.testing.assert_allclose(link.gain.grad, X.sum(0), rtol=1e-6)


def test_randomness_that_cannot_be_replayed_is_inconclusive():
    report = lk.check_layer(lambda x: x * random.random(), X, raises=False)
    assert report.verdict == "inconclusive"
    assert [finding.check for finding in report.findings] == ["gradients"]


def test_parameters_are_blamed_by_dotted_name():
    model = lk.Chain(first=Gain(), second=WrongGain())
    model.forward = lambda x: model.second(model.first(x))
    assert lk.check_gradients(model, X, raises=False).wrong == ["second.gain"]


def test_links_that_a_plain_callable_holds_are_checked():
    link, unused = WrongGain(), Gain()
    for layer, name in [
        (lambda x: link(x) if unused else None, "link.gain"),
        (functools.partial(lambda x, net: net(x), net=link), "net.gain"),
        (link.forward, "gain"),
    ]:
        report = lk.check_gradients(layer, X, raises=False)
        assert report.wrong == [name]
        assert "unused" not in str(report)


def test_constants_and_frozen_parameters_are_left_out():
    link = WrongGain()
    link.gain.requires_grad = False
    lk.check_gradients(link, X)
    lk.check_gradients(lambda a, b: a * halve(b), X, lk.Variable(X, requires_grad=False))


def test_arrays_inside_containers_are_inputs():
    def layer(x, state, axis):
        return (x * state["pair"][0] * halve(state["pair"][1])).sum(axis)

    report = lk.check_gradients(layer, X, {"pair": (X + 1, X + 2)}, 0, raises=False)
    assert report.wrong == [1]
    assert "input state['pair'][1]" in report.findings[0].message


def test_buffers_follow_the_dtype_of_the_call():
    class Strict(lk.Link):
        def __init__(self):
            self.register_buffer("shift", np.ones(3, np.float32))

        def forward(self, x):
            seen.add((x.dtype.name, self.shift.dtype.name))
            return x + self.shift

    seen = set()
    lk.check_gradients(Strict(), X.astype(np.float32))
    assert seen == {("float32", "float32"), ("float64", "float64")}


def test_it_works_under_no_grad():
    with lk.no_grad():
        assert lk.check_gradients(halve, X, raises=False).wrong == [0]
        assert lk.check_layer(Gain(), X).verdict == "pass"


def test_a_detached_path_is_a_missing_gradient():
    (finding,) = lk.check_gradients(lambda x: np.sin(x.data), X, raises=False).findings
    assert finding.cause == "missing"
    assert ".detach()" in finding.message


def test_a_wrong_shape_blames_only_what_lies_behind_it():
    add = function(lambda _, a, b: a + b, lambda _, a, b, gy: (gy, gy))
    report = lk.check_gradients(lambda x, b: add(x, b * 2), X, X[0], raises=False)
    assert [(finding.wrong, finding.cause) for finding in report.findings] == [(1, "shape")]


def test_the_wrong_function_of_a_composite_is_named():
    class Culprit(lk.Function):
        def forward(self, inputs):
            return np.sin(inputs[0])

        def backward(self, inputs, grad_outputs):
            return grad_outputs[0] * np.sin(inputs[0])

    (finding,) = lk.check_gradients(
        lambda x: F.tanh(Culprit()(F.tanh(x))), X, raises=False
    ).findings
    assert "Culprit is wrong on its own" in finding.message
    assert finding.location.endswith(f"test_native.py:{Culprit.backward.__code__.co_firstlineno}")


@pytest.mark.parametrize(("slope", "verdict"), [(1, "pass"), (0, "fail")])
def test_a_surrogate_stands_in_inside_a_composite(slope, verdict):
    quantize = function(lambda _, x: np.round(x), lambda _, x, gy: gy * slope)
    type(quantize).surrogate_forward = lambda _, inputs: inputs[0]
    assert lk.check_gradients(lambda x: quantize(x) ** 3, X, raises=False).verdict == verdict


@pytest.mark.parametrize("in_size", [3, None])
def test_a_hidden_state_from_earlier_calls_is_a_constant(in_size):
    class Recurrent(lk.Link):
        def __init__(self):
            self.step, self.state = L.Linear(in_size, 3), 0

        def forward(self, x):
            self.state = F.tanh(self.step(x) + self.state)
            return self.state

    link = Recurrent()
    lk.check_gradients(link, X)
    state = link(X)
    lk.check_gradients(link, X)
    assert link.state is state
    state.sum().backward()
    assert link.step.weight.grad is not None
