"""A bundled name that release 0.1.0 did not have yields to a plugin's or a script's layer."""

import json

import pytest

import layerkit as lk
from layerkit import functions as F
from layerkit import links as L
from layerkit.errors import AmbiguousLayerError
from layerkit.registry import default_registry
from layerkit.registry.reserved import RESERVED
from tests.environments import ROOT
from tests.plugins.cases import bundled
from tests.registry.installed import offering

NEWER = {name: entry for name, entry in bundled().items() if name not in RESERVED}


@pytest.fixture(autouse=True)
def _forget_registered(monkeypatch):
    monkeypatch.setattr(default_registry, "_local", {})


def test_the_reserved_names_are_those_of_the_first_release():
    surface = json.loads((ROOT / "tests/released/0.1.0/surface.json").read_text("utf-8"))
    layers = {key.split()[1].partition(".")[0] for key in surface if key.startswith("layer ")}
    assert layers == RESERVED


@pytest.mark.parametrize("name", NEWER)
def test_a_scripts_layer_wins_even_after_the_bundled_one_was_used(name):
    entry = NEWER[name]
    home, own = (L, type(name, (lk.Link,), {})) if entry.kind == "link" else (F, lambda x: x)
    assert getattr(home, name) is not own
    lk.register(own, name)
    assert getattr(home, name) is lk.get(name) is own
    assert lk.get(entry.qualified_name) is entry.layer


def test_a_plugins_layer_wins_even_once_the_bundled_plugin_is_loaded(site):
    site.install("mine", "def silu(x): pass\n" + offering("Conv1d") + "    registry.add(silu)")
    site.python("""
        F.relu, L.Conv2d
        assert F.silu.__module__ == L.Conv1d.__module__ == "plugin_mine"
        assert lk.get("convolution:Conv1d") is not L.Conv1d
        assert F.softplus.__module__.startswith("layerkit_activations")
    """)


def test_a_layer_of_the_other_kind_leaves_the_bundled_one_in_its_place(site):
    site.install("mine", offering("silu"))
    registry = lk.Registry()
    assert registry.entry("silu").plugin == registry.entry("silu", "link").plugin == "mine"
    assert registry.entry("silu", "function").plugin == "activations"


def test_two_plugins_stay_ambiguous(site):
    for plugin in "ab":
        site.install(plugin, offering("Conv1d"))
    with pytest.raises(AmbiguousLayerError, match="a:Conv1d and b:Conv1d"):
        lk.Registry().get("Conv1d")


def test_standing_in_for_a_failed_plugin_of_that_name_gives_a_warning(site):
    site.install("silu", "1 / 0")
    registry = lk.Registry()
    assert registry.entry("softplus").plugin == "activations"
    with pytest.warns(UserWarning, match="activations:SiLU.*'silu' failed to load"):
        registry.get("SiLU")


def test_a_star_import_leaves_the_importers_own_name():
    scope = {}
    exec("from math import sin, exp\nfrom layerkit.functions import *", scope)
    assert scope["sin"].__module__ == "math"
    assert (scope["cos"], scope["exp"]) == (F.cos, F.exp)
