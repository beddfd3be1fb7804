"""A program that was written against a release keeps working."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from tests.environments import layerkit, run
from tests.released import surface

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/surface.json"))
each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)


def read(file):
    return json.loads(file.read_text("utf-8"))


def takes_the_same_calls(old, new):
    """Say whether each call that fits the ``old`` arguments means the same to the ``new`` ones."""
    if old is None:
        return True
    if new is None:
        return False
    required = {name for name, _, default in old if default == "required"}
    new = [[name, kind, "required" if name in required else default] for name, kind, default in new]
    positional = [argument for argument in old if "POSITIONAL" in argument[1]]
    added = [argument for argument in new if argument not in old]
    return (
        new[: len(positional)] == positional
        and all(argument in new for argument in old)
        and all(default != "required" or kind.startswith("VAR") for _, kind, default in added)
    )


@pytest.mark.parametrize(
    ("changed", "is_kept"),
    [
        (lambda x, axis=0, *, seed=0: None, True),
        (lambda x=None, axis=0: None, True),
        (lambda x, axis: None, False),
        (lambda x, axis=0, *, seed: None, False),
        (lambda x, seed=0, axis=0: None, False),
        (lambda x, axis=1: None, False),
        (lambda x, dim=0: None, False),
        (lambda x, *, axis=0: None, False),
    ],
)
def test_a_breaking_change_of_arguments_is_noticed(changed, is_kept):
    old = surface.arguments_of(lambda x, axis=0: None)
    assert takes_the_same_calls(old, surface.arguments_of(changed)) == is_kept


@each_release
def test_every_name_stays_and_takes_the_same_calls(release):
    pytest.importorskip("torch")
    pytest.importorskip("sphinx")
    old, new = read(release / "surface.json"), surface.names()
    del old["flags"], old["checks"]
    assert [name for name in old if name not in new] == []
    assert [name for name in old if not takes_the_same_calls(old[name], new[name])] == []


@each_release
def test_every_flag_and_check_stays(release):
    old = read(release / "surface.json")
    assert set(old["flags"]) <= set(surface.flags())
    assert set(old["checks"]) <= set(surface.checks())


def keys_in(value, path=""):
    if isinstance(value, list):
        return {key for item in value for key in keys_in(item, path)}
    if isinstance(value, dict):
        return {key for name in value for key in keys_in(value[name], f"{path}.{name}")}
    return {path}


@each_release
def test_the_json_of_a_check_keeps_its_keys(release):
    old = read(release / "wrong_gain.json")
    new = json.loads(layerkit("check", "wrong_gain.py", "--json", cwd=release, status=1).stdout)
    assert keys_in(old) <= keys_in(new)
    for key in ("check", "verdict", "cause", "wrong", "location"):
        assert new["layers"][0]["findings"][0][key] == old["layers"][0]["findings"][0][key]


@pytest.mark.slow
@each_release
def test_a_project_that_it_generated_loads_and_passes(release, tmp_path):
    project = shutil.copytree(release / "layerkit-soft-gate", tmp_path / "layerkit-soft-gate")
    layers = json.loads(layerkit("check", project, "--json").stdout)["layers"]
    assert len(layers) == 9
    assert {layer["verdict"] for layer in layers} == {"pass"}
    run(sys.executable, "-m", "pytest", "-W", "error", cwd=project)
