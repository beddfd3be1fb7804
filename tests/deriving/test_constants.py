"""After a change to a value of the module or the class, backward follows it or else raises."""

import argparse
import dataclasses
import enum
import logging
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import layerkit as lk
from tests.deriving.test_api import completed, normal

VALUE = None


@dataclasses.dataclass(order=True)
class Config:
    scale: float
    unused: object = None

    def scaled(self, x):
        return self.scale * x


class Attributes(dict):
    __getattr__ = dict.__getitem__


class Level(enum.IntEnum):
    LOW = 1
    HIGH = 2


class Mode(enum.Enum):
    SOFT = 1
    WAVE = 2


class Base(lk.Function):
    signature = "x: 3 3"
    factor = 2.0
    act = np.tanh

    @classmethod
    def scaled(cls, x):
        return cls.factor * x


def derived_from(body):
    class Layer(Base):
        compute = body

        def forward(self, inputs):
            return self.compute(inputs[0])

    return completed(Layer)[1]


def weighted(x, a=1.0, b=1.0):
    return a * np.tanh(b * x)


def by_identity(self, x):
    return x**2 if VALUE is None else np.sin(x)


def logged(self, x):
    if VALUE:
        logging.getLogger(__name__).debug("a call")
    return x**2


FOLLOWED = {
    "dict": (lambda _, x: VALUE["s"] * x**2, {"s": 2.0, "t": None}, {"s": 3.0}),
    "default": (lambda _, x: VALUE.get("s", 1) * x**2, {"t": 0}, {"s": 3.0}),
    "tuple": (lambda _, x: VALUE[0] * x**2, (2.0, 1.0), (3.0,)),
    "nested list": (lambda _, x: np.array(VALUE) * x**2, [[1.0, 2.0, 3.0]], [[3.0, 2.0, 1.0]]),
    "namespace": (lambda _, x: VALUE.s * x**2, SimpleNamespace(s=2.0), argparse.Namespace(s=3.0)),
    "object": (lambda _, x: VALUE.scaled(x**2), Config(2.0), Config(3.0)),
    "class": (lambda _, x: VALUE.s * x**2, type("A", (), {"s": 2.0}), type("B", (), {"s": 3.0})),
    "empty dict": (lambda _, x: VALUE.get("s", 2.0) * x**2, {}, {"s": 3.0}),
    "attribute dict": (lambda _, x: VALUE.s * x**2, Attributes(s=2.0), Attributes(s=3.0)),
    "list of dicts": (lambda _, x: VALUE[0]["s"] * x**2, [{"s": 2.0}], [{"s": 3.0}]),
    "logging": (logged, False, True),
    "power": (lambda _, x: x**VALUE, 2, 3),
}
GUARDED = {
    "string": (lambda _, x: x**2 if VALUE == "square" else np.sin(x), "square", "wave"),
    "flag": (lambda _, x: x**2 if VALUE else np.sin(x), False, True),
    "from None": (by_identity, None, 1.0),
    "to None": (by_identity, 1.0, None),
    "name": (lambda _, x: getattr(np, VALUE)(x), "tanh", "sin"),
    "enum": (lambda _, x: np.tanh(x) if VALUE is Mode.SOFT else x**2, Mode.SOFT, Mode.WAVE),
    "integer enum": (lambda _, x: np.tanh(x) if VALUE == Level.LOW else x**2, *Level),
    "factor": (lambda _, x: (2 if VALUE else 3) * x**2, False, True),
    "alias": (lambda _, x: VALUE(x), np.tanh, np.sin),
    "set": (lambda _, x: np.tanh(x) if "soft" in VALUE else x**2, {"soft"}, {"wave"}),
    "items of a set": (lambda _, x: sum(x**k for k in VALUE), {2}, {2, 3}),
    "axis": (lambda _, x: np.sum(x**2, VALUE), 0, 1),
    "arguments": (lambda _, x: weighted(x, *VALUE), (2.0,), (2.0, 3.0)),
    "keywords": (lambda _, x: weighted(x, **VALUE), {"a": 2.0}, {"a": 2.0, "b": 3.0}),
    "function": (lambda _, x: VALUE.f(x), SimpleNamespace(f=np.tanh), SimpleNamespace(f=np.sin)),
}


def after_a_change(monkeypatch, body, before, after):
    """Derive with one value, check there, and return a layer whose module has the other."""
    monkeypatch.setattr(sys.modules[__name__], "VALUE", before)
    derived = derived_from(body)
    lk.check_gradients(derived(), normal(3, 3))
    derived.backward.__globals__["VALUE"] = after  # it was compiled with a copy of the globals
    monkeypatch.setattr(sys.modules[__name__], "VALUE", after)
    return derived()


def assert_is_stopped(layer, name):
    y = layer(lk.Variable(normal(3, 3)))
    with pytest.raises(ValueError, match=f"backward was not derived for .*{name}"):
        y.sum().backward()


@pytest.mark.slow
@pytest.mark.parametrize("case", FOLLOWED)
def test_a_number_is_read_wherever_the_module_keeps_it(monkeypatch, case):
    lk.check_gradients(after_a_change(monkeypatch, *FOLLOWED[case]), normal(3, 3))


@pytest.mark.slow
@pytest.mark.parametrize("case", GUARDED)
def test_a_value_that_has_steered_the_trace_is_guarded(monkeypatch, case):
    assert_is_stopped(after_a_change(monkeypatch, *GUARDED[case]), "VALUE")


@pytest.mark.parametrize(
    "body",
    [
        lambda self, x: type(self).factor * x**2,
        lambda self, x: self.__class__.factor * x**2,
        lambda self, x: self.scaled(x**2),
    ],
)
def test_a_subclass_may_change_what_is_read_through_the_class(body):
    lk.check_gradients(type("Other", (derived_from(body),), {"factor": 3.0})(), normal(3, 3))


def test_a_guard_reads_as_a_person_would_write_it(monkeypatch):
    layer = after_a_change(monkeypatch, *GUARDED["string"])
    assert_is_stopped(layer, "VALUE != 'square'$")


def test_a_function_of_the_class_is_guarded():
    layer = derived_from(lambda self, x: self.act(x))()
    layer.act = np.sin
    assert_is_stopped(layer, "self.act")


def test_an_object_whose_method_was_followed_keeps_its_class():
    class Other(Config):
        def scaled(self, x):
            return np.sin(x)

    class Layer(Base):
        def __init__(self, kernel):
            self.kernel = kernel

        def forward(self, inputs):
            return self.kernel.scaled(inputs[0] ** 2)

    _, derived = completed(Layer, Layer(Config(2.0)), normal(3, 3))
    lk.check_gradients(derived(Config(3.0)), normal(3, 3))
    assert_is_stopped(derived(Other(2.0)), "kernel")


class Gate(lk.Function):
    signature = "x: 3 3"

    def forward(self, inputs):
        return inputs[0] * self.gate(self.inner(inputs[0]))

    def gate(self, x):
        return np.tanh(x)

    def inner(self, x):
        return 2 * x


class WaveGate(Gate):
    def gate(self, x):
        return np.sin(x)


def test_a_method_is_guarded_if_a_subclass_overrides_it(monkeypatch):
    source, derived = completed(Gate)
    assert "inner" not in source
    monkeypatch.setattr(Gate, "backward", derived.backward)
    assert_is_stopped(WaveGate(), "gate")


SHIFT = 0.5


class Shifted(lk.Function):
    signature = "x: n"

    def forward(self, inputs):
        return np.tanh(inputs[0] + SHIFT) + np.zeros(inputs[0].shape)


class Doubled(Shifted):
    def forward(self, inputs):
        return 2 * super().forward(inputs)


def test_an_inherited_forward_reads_the_module_too():
    assert "SHIFT" in lk.derive(Doubled)


MODES = ("square", "wave")
SMOOTH = ("wave",)
COEFFICIENTS = (2.0, 3.0)
MESSAGE = "no such mode"


def test_values_that_only_validate_or_are_unpacked_need_no_guard():
    class Layer(lk.Function):
        signature = "x: 3"
        mode = "square"

        def forward(self, inputs):
            if self.mode not in MODES:
                raise ValueError(MESSAGE)
            a, b = COEFFICIENTS
            return a * np.sin(b * inputs[0]) if self.mode in SMOOTH else a * inputs[0] ** 2

    source, derived = completed(Layer)
    assert "raise" not in source
    layer = derived()
    layer.mode = "wave"
    lk.check_gradients(layer, normal(3))


SETTINGS = {"cell": Config(0.5)}


def step(h, x):
    return np.tanh(SETTINGS["cell"].scale * h + x)


@pytest.mark.slow
def test_a_helper_in_a_loop_may_read_a_configuration():
    class Scan(lk.Function):
        signature = "x: time n"

        def forward(self, inputs):
            h = inputs[0][0]
            for x in inputs[0][1:]:
                h = step(h, x)
            return h

    assert 'SETTINGS["cell"].scale' in lk.derive(Scan)
