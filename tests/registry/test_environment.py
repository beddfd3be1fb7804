import json
import sys
import warnings

import pytest

import layerkit as lk
from layerkit.scaffold import new_project
from tests.registry.installed import offering


def warnings_of(*calls):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for call in calls:
            call()
    return [str(warning.message) for warning in caught]


@pytest.mark.parametrize("variable", ["LAYERKIT_DISABLE", "LAYERKIT_PLUGINS"])
@pytest.mark.parametrize(
    ("value", "advice"),
    [
        ("soft_gaet", "Did you mean soft_gate?"),
        ("Sequnce", "Did you mean sequence?"),
        ("layerkit-jax", "Did you mean jax?"),
        ("jax torch", "Separate names with commas."),
        ("zzz", "`layerkit plugins` shows them all."),
    ],
)
def test_an_unknown_name_is_warned_of_once(site, monkeypatch, variable, value, advice):
    site.install("soft_gate", offering("SoftGate"))
    monkeypatch.setenv(variable, f"jax,{value}, {value}")
    registry = lk.Registry()
    assert warnings_of(lambda: registry.get("Linear")) == [
        f"{variable} names {value!r}, but no plugin is called that. {advice}"
    ]
    assert "plugin_soft_gate" not in sys.modules
    assert warnings_of(registry.plugins, lambda: registry.plugin("linear")) == []


@pytest.mark.parametrize("value", ["", " , ", "JAX,", "Soft-Gate", "broken"])
def test_a_known_name_is_not(site, monkeypatch, value):
    site.install("soft_gate", offering("SoftGate"))
    site.install("broken", "1 / 0")
    monkeypatch.setenv("LAYERKIT_DISABLE", value)
    assert warnings_of(lk.Registry().plugins) == []


def test_a_given_plugin_is_known_and_a_private_registry_never_warns(monkeypatch):
    monkeypatch.setenv("LAYERKIT_DISABLE", "given")
    registry = lk.Registry()
    with registry._as_installed({"given": object()}):
        assert warnings_of(registry.plugins) == []
    assert warnings_of(registry.plugins, lk.Registry(discover=False).plugins) == []


@pytest.mark.slow
def test_the_warning_leaves_the_json_valid(site):
    result = site.layerkit("info", "Linear", "--json", LAYERKIT_DISABLE="sequnce")
    assert json.loads(result.stdout)["name"] == "Linear"
    assert result.stderr.count("Did you mean sequence?") == 1


@pytest.mark.slow
def test_the_plugin_of_a_checked_folder_is_known(site, tmp_path):
    folders = [new_project(name, tmp_path, "activation").target for name in ("first", "second")]
    result = site.layerkit("check", *folders, "--json", LAYERKIT_DISABLE="first,second,sequnce")
    assert len(json.loads(result.stdout)["layers"]) == 2
    assert result.stderr.count("no plugin is called") == 1
    assert "'sequnce'" in result.stderr
