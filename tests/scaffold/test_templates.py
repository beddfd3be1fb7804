"""Every template, untouched, passes all that its README and workflow run."""

import os
import re
import sys

import pytest

from layerkit.scaffold import TEMPLATES, add_layer, new_file, new_project
from tests.environments import activated, layerkit, overlay, run
from tests.scaffold.test_generate import AWKWARD


@pytest.fixture(scope="module")
def projects(tmp_path_factory):
    """One project for each template, and last, one with a layer of each and the longest names."""
    parent = tmp_path_factory.mktemp("pröjects here")
    text = {"description": AWKWARD.replace("\x00", ""), "author": 'Zoë "Z", Jr. <z@example.org>'}
    made = [new_project(f"my-{name}", parent, name, **text).target for name in TEMPLATES]
    mixed = new_project("m" * 64, parent).target
    for name in TEMPLATES:
        add_layer(f"{name}-".ljust(64, "x"), mixed, name)
    return [*made, mixed]


@pytest.mark.slow
def test_a_project_of_every_template_passes_its_tests_uninstalled(projects):
    run(sys.executable, "-m", "pytest", "-W", "error", cwd=projects[-1])


@pytest.mark.parametrize(
    "template",
    [pytest.param(name, marks=[pytest.mark.slow] * (name != "connection")) for name in TEMPLATES],
)
def test_a_single_file_passes_until_a_sign_is_flipped(tmp_path, template):
    path = new_file("trial", tmp_path, template).target
    layerkit("check", "--strict", path)
    flipped = re.sub(r"(?s)(def backward.*?return )", r"\1-", path.read_text("utf-8"), count=1)
    path.write_text(flipped.replace("-gx,", "None if gx is None else -gx,"), "utf-8")
    first_input = "prediction" if template == "loss" else "x"
    assert re.search(rf"\b{first_input} +wrong", layerkit("check", path, status=1).stdout)


def test_the_printed_command_works_without_an_activated_environment(tmp_path):
    options = {"cwd": tmp_path, "env": {"PATH": os.defpath}}
    printed = layerkit("new", "soft-gate", "--dir", "it's a földer", **options).stdout
    (check,) = [line for line in printed.splitlines() if " check " in line]
    assert "SoftGate" in run("sh", "-c", check, **options).stdout


@pytest.mark.slow
@pytest.mark.parametrize(("index", "template"), list(enumerate(TEMPLATES)), ids=TEMPLATES)
def test_a_project_passes_its_tests_the_check_and_its_docs_build(projects, index, template):
    project = projects[index]
    run(sys.executable, "-m", "pytest", "-W", "error", cwd=project)
    layerkit("check", "--strict", ".", cwd=project)
    run(sys.executable, "-m", "sphinx", "-W", "docs", "docs/_build", cwd=project)
    page = (project / "docs/_build/index.html").read_text("utf-8")
    for part in (f'id="F.my_{template}"', "{{ 7 * 7 }}", "&lt;b&gt;*x*&lt;/b&gt;"):
        assert part in page


@pytest.mark.slow
def test_ruff_accepts_every_project(projects):
    for command in (["check"], ["format", "--diff"]):
        run(sys.executable, "-m", "ruff", *command, *projects, cwd=projects[0].parent)


@pytest.mark.slow
def test_mypy_accepts_every_project_and_single_file(projects, tmp_path):
    singles = [new_file(f"one-{name}", tmp_path, name).target for name in TEMPLATES]
    packages = [path for project in projects for path in project.glob("layerkit_*")]
    tests = [path for project in projects for path in project.glob("tests/*.py")]
    conf = projects[0] / "docs" / "conf.py"
    run(sys.executable, "-m", "mypy", "--strict", *singles, *packages, *tests, conf, cwd=tmp_path)


@pytest.mark.slow
def test_every_wheel_installs_and_is_discovered(projects, tmp_path):
    options = {"cwd": tmp_path, "env": activated(overlay(tmp_path / "venv"))}
    run("pip", "install", "hatchling", **options)
    run("pip", "install", "--no-build-isolation", *projects, **options)
    listed = run("layerkit", "list", **options).stdout
    examples = ""
    for name, project in zip(TEMPLATES, projects, strict=False):
        assert f"F.my_{name} " in listed
        assert f"F.{name}_x" in listed
        examples += re.search(r"(?s)```python\n(.*?)```", (project / "README.md").read_text())[1]
    run("python", "-c", examples, **options)
