import bdb
import sys
from dataclasses import dataclass

import numpy as np

import layerkit as lk
from tests.checks.twins import only

normal = np.random.default_rng(0).standard_normal


def flipped(x, really):
    if really:
        return x[..., ::-1]
    return x


@dataclass
class Flip(lk.Function):
    really: bool = False

    def forward(self, inputs):
        return flipped(inputs[0], self.really)

    def backward(self, inputs, grad_outputs):
        return flipped(grad_outputs[0], self.really)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(really=False), rng.standard_normal(3))
        yield lk.Example(cls(really=True), rng.standard_normal(3))


def test_the_note_quotes_the_line_also_of_a_helper():
    (note,) = only("coverage", Flip(), normal(3)).notes
    assert note.location.endswith(f"test_coverage.py:{flipped.__code__.co_firstlineno + 2}")
    assert "1 line of flipped never ran" in note.message
    assert "return x[..., ::-1]" in note.message


def test_all_examples_count_together():
    assert lk.check_layer(Flip).notes == []


class Careful(lk.Function):
    """Each branch is reached by some derived input, or holds no formula."""

    signature = "x: ... n, w: n, b?: n"

    def forward(self, inputs):
        x, w, b = inputs
        if x.ndim > 9:
            message = "too many axes"
            raise lk.InputError(message)
        if x.dtype.itemsize > 99:
            x = x.astype(float)  # pragma: no cover
        if b is None:
            return x * w
        if x.shape[-1] > 50:
            return b + w * x
        return x * w + b

    def backward(self, inputs, grad_outputs):
        (x, w, _), (gy,) = inputs, grad_outputs
        if gy is None:
            return (None,) * 3
        if not gy.flags.c_contiguous:
            gy = np.ascontiguousarray(gy)
        gx = gy * w
        if not self.needs_grad[0]:
            gx = np.zeros_like(x)
        return gx, lk.unbroadcast(gy * x, w.shape), lk.unbroadcast(gy, w.shape)


def test_a_careful_layer_gets_no_note():
    report = only("coverage", Careful(), normal((4, 3)), normal(3), normal(3))
    assert (report.verdict, report.notes) == ("pass", [])


def test_it_works_under_a_debugger_which_goes_on_afterwards():
    class Debugger(bdb.Bdb):
        def user_line(self, frame):
            lines.append(frame.f_code.co_name)
            self.set_next(frame)

    def after():
        return sys.gettrace()

    def program():
        return only("coverage", Flip(), normal(3)), after()

    lines, before, debugger = [], sys.gettrace(), Debugger()
    try:
        report, tracer = debugger.runcall(program)
    finally:
        sys.settrace(before)
    assert [note.check for note in report.notes] == ["coverage"]
    assert tracer == debugger.trace_dispatch
    assert "program" in lines
