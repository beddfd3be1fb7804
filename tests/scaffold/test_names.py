import re

import pytest

from layerkit.errors import ScaffoldError
from layerkit.scaffold import new_file, new_project
from tests.environments import files_in, layerkit
from tests.registry.installed import Site, offering


@pytest.mark.parametrize(
    "spelling", ["soft_gate", "SoftGate", "Soft Gate", "SOFT_GATE", "layerkit-soft-gate"]
)
def test_spellings_give_one_project(tmp_path, spelling):
    new_project("soft-gate", tmp_path / "a")
    new_project(spelling, tmp_path / "b")
    assert files_in(tmp_path / "a") == files_in(tmp_path / "b")


@pytest.mark.parametrize(
    ("name", "folder", "layers"),
    [
        ("RMSGate", "layerkit-rms-gate", ["F.rms_gate", "L.RMSGate"]),
        ("RMS gate", "layerkit-rms-gate", ["F.rms_gate", "L.RMSGate"]),
        ("OddConv2D", "layerkit-odd-conv2d", ["F.odd_conv2d", "L.OddConv2D"]),
    ],
)
def test_capitals_stay_in_the_class(tmp_path, name, folder, layers):
    made = new_project(name, tmp_path)
    assert (made.target.name, made.layers) == (folder, layers)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("lambda", "reserved"),
        ("none", "reserved"),
        ("iterator", "reserved"),
        ("3d-conv", "digit"),
        ("3", "digit"),
        ("../x", "path"),
        ("", "empty"),
        (" - ", "empty"),
        ("x" * 65, "limit is 64"),
        pytest.param("x" * 10**6, "limit is 64", id="huge"),
        ("porte-légère", "ASCII"),
        ("a\nb", "ASCII"),
        ("linear", "taken by the layer linear:linear"),
        ("ReLU", "taken"),
        ("torch", "taken by the plugin"),
        ("local", "lk.register"),
    ],
)
def test_a_name_is_refused_with_one_that_works(tmp_path, name, cause):
    with pytest.raises(ScaffoldError, match=cause) as refusal:
        new_project(name, tmp_path / "parent")
    assert not files_in(tmp_path)
    assert len(str(refusal.value)) < 250
    new_project(re.search(r"Try '(.+)'\.$", str(refusal.value))[1], tmp_path)


def test_a_single_file_may_not_hide_a_module(tmp_path):
    with pytest.raises(ScaffoldError, match="would hide"):
        new_file("random", tmp_path)


def test_an_installed_plugin_takes_a_name_unless_it_is_the_same_project(tmp_path):
    site = Site(tmp_path / "site")
    site.install("theirs", offering("Theirs"))
    site.install("mine", offering("Mine"), distribution="layerkit_mine")
    options = {"cwd": tmp_path, "env": {"PYTHONPATH": site.folder}}
    assert "theirs:Theirs" in layerkit("new", "theirs", status=2, **options).stderr
    layerkit("new", "mine", **options)
