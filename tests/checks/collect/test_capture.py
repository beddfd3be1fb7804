import numpy as np
import pytest

import layerkit as lk
from layerkit.checks.layer import recorder


class Scale(lk.Function):
    def __init__(self, factor=2.0, flips=False):
        self.factor, self.flips = factor, flips

    def forward(self, inputs):
        if not inputs[0].ndim:
            raise lk.InputError("it takes no scalar")
        return inputs[0] * (-self.factor if self.flips else self.factor)

    def backward(self, inputs, grad_outputs):
        return grad_outputs[0] * self.factor  # wrong if it flips


def variable(*shape):
    return lk.Variable(np.random.default_rng(0).standard_normal(shape))


def shapes(examples):
    return [example.inputs[0].shape for example in examples]


def test_the_examples_replay_the_calls_on_copies():
    x = variable(2, 3)
    values = x.data.copy()
    with lk.capture() as examples:
        y = lk.functions.relu(Scale()(x))
        Scale(flips=True)(x)
        x.data[...] = 0
    Scale()(variable(7))
    assert np.array_equal(y.data, np.maximum(2 * values, 0))
    assert np.array_equal(examples[0].inputs[0].data, values)
    assert [lk.check_gradients(e, raises=False).verdict for e in examples] == ["pass", "fail"]


def test_many_lengths_leave_room_for_a_call_of_another_kind():
    with lk.capture() as examples:
        for length in [1, 1, *range(2, 50)]:
            Scale()(variable(length))
        Scale(flips=True)(variable(99))
        for rank in range(2, 9):
            Scale()(variable(*[2] * rank))
    assert shapes(examples) == [(1,), (2,), (3,), (99,), (2, 2)]


def test_a_call_that_raises_needs_no_gradient_or_is_a_checks_own_is_left_out():
    with lk.capture() as examples:
        with pytest.raises(lk.InputError):
            Scale()(variable())
        with lk.no_grad():
            Scale()(variable(2))
        lk.check_gradients(Scale(), np.arange(3.0))
    assert examples == []


def test_the_copies_stay_within_their_bound(monkeypatch):
    monkeypatch.setattr(recorder, "MOST_BYTES", 8 * 100)
    with lk.capture() as examples:
        for length in (101, 60, 50, 40):
            Scale()(variable(length))
    assert shapes(examples) == [(60,), (40,)]


def test_blocks_nest_and_end_at_an_exception():
    real = lk.Function.__call__

    def program():
        with lk.capture() as inner:
            Scale()(variable(2))
        assert shapes(inner) == [(2,)]
        Scale()(variable(3))
        raise ValueError("bad batch")

    with pytest.raises(ValueError, match="bad batch"), lk.capture() as outer:
        program()
    assert shapes(outer) == [(2,), (3,)]
    assert lk.Function.__call__ is real
