import dataclasses
from types import SimpleNamespace

import numpy as np
import pytest

import layerkit as lk
from layerkit import functions as F
from layerkit import links as L
from layerkit.errors import RegistryError, UnknownLayerError
from layerkit.registry import default_registry
from layerkit.registry.description import describe


@dataclasses.dataclass
class RMSScaleFunction(lk.Function):
    factor: float = 2.0
    signature = "x: ..., shift?: ..."

    def forward(self, inputs):
        return inputs[0] * self.factor


class RMSScale(lk.Link):
    """Scales
    its input.

    More.
    """

    def __init__(self, size, *, dtype=np.float32):
        super().__init__()


def twice(x, *more, axis=-1):
    return x + x


@pytest.fixture
def private():
    @lk.hookimpl
    def layerkit_register(registry):
        for layer in (RMSScaleFunction, RMSScale, twice):
            registry.add(layer)

    return lk.Registry(
        {"mine": SimpleNamespace(layerkit_register=layerkit_register)}, discover=False
    )


@pytest.fixture
def _forget_registered(monkeypatch):
    monkeypatch.setattr(default_registry, "_local", {})


def test_a_private_registry_shares_nothing(private):
    assert [entry.name for entry in private.entries()] == ["rms_scale", "RMSScale", "twice"]
    assert private.get("mine:RMSScale") is RMSScale
    assert not hasattr(L, "RMSScale")


def test_a_plugin_that_is_given_replaces_the_installed_one(site):
    site.install("my-gate", "1 / 0")
    registry = lk.Registry({"my_gate": "layerkit_linear"})
    assert registry.get("my-gate:Linear") is L.Linear
    assert "my-gate" not in [plugin.name for plugin in registry.plugins()]


@pytest.mark.usefixtures("_forget_registered")
def test_register_as_a_call_and_as_a_decorator():
    assert lk.register(RMSScaleFunction) is RMSScaleFunction
    assert lk.register(name="Scaler")(RMSScale) is L.Scaler is lk.get("local:Scaler")
    assert F.rms_scale(np.ones(1), factor=3).item() == 3
    lk.register(twice, name="rms_scale")
    assert F.rms_scale is twice


@pytest.mark.usefixtures("_forget_registered")
@pytest.mark.parametrize(
    ("layer", "name", "message"),
    [
        (RMSScale, "Linear", "bundled layer linear:Linear"),
        (RMSScaleFunction(), None, "not an instance"),
        (dict, None, "subclass of lk.Function"),
        (lambda x: x, None, "Pass name="),
        (RMSScale, "class", "Pass name="),
    ],
)
def test_what_cannot_be_registered(layer, name, message):
    with pytest.raises(RegistryError, match=message):
        lk.register(layer, name)


def test_a_failed_look_up_suggests_a_name():
    with pytest.raises(UnknownLayerError, match="Did you mean Linear"):
        lk.get("Linaer")
    with pytest.raises(UnknownLayerError, match="Did you mean linear:Linear"):
        lk.get("liner:Linear")
    with pytest.raises(AttributeError, match=r"use F\.linear"):
        _ = L.linear


def test_descriptions(private):
    function, link, plain = map(describe, private.entries())
    assert (function.usage, function.doc) == ("F.rms_scale(x, shift=None, factor=2.0)", "")
    assert link.usage == "L.RMSScale(size, *, dtype=float32)"
    assert link.summary == "Scales its input."
    assert plain.usage == "F.twice(x, *more, axis=-1)"


def test_a_class_is_no_name():
    with pytest.raises(TypeError, match="by its name"):
        lk.get(L.Linear)


def test_a_plugin_that_is_not_installed_is_not_to_be_uninstalled():
    hooks = SimpleNamespace(layerkit_register=lk.hookimpl(lambda registry: 1 / 0))
    (plugin,) = lk.Registry({"mine": hooks}, discover=False).plugins()
    assert "ZeroDivisionError" in plugin.cause
    assert "uninstall" not in plugin.fix
