"""Each target is imported as itself, and from the same places, however the command is started."""

import json
import sysconfig
from pathlib import Path

import pytest

from layerkit.checks.collect.targets import by_source
from tests.checks.collect.files import SINE, check, checked, verdicts, write
from tests.environments import run

pytestmark = pytest.mark.slow

HELPED = SINE.replace("np.cos(", "helpers.slope(") + "import helpers\n"
HOOK = "@lk.hookimpl\ndef layerkit_register(registry):\n    registry.add(Sine)\n"
PYPROJECT = '[project]\nname = "wave"\n[project.entry-points.layerkit]\nwave = "layerkit_wave"\n'


def verdicts_in_order(*arguments):
    output = check(*arguments, "-k", "gradients", "--json", status=1).stdout
    return [layer["verdict"] for layer in json.loads(output)["layers"]]


@pytest.mark.parametrize("jobs", ["-j0", "-j1"])
def test_two_files_do_not_share_a_module_of_one_name(jobs):
    for folder, slope in {"a": "cos", "b": "sin"}.items():
        write(f"{folder}/layer.py", HELPED)
        write(f"{folder}/helpers.py", f"from numpy import {slope} as slope")
    assert verdicts_in_order("a/layer.py", "b/layer.py", jobs) == ["pass", "fail"]


@pytest.mark.parametrize("jobs", ["-j0", "-j1"])
def test_nor_do_two_projects_of_one_name(jobs):
    for folder, slope in {"a": "cos", "b": "sin"}.items():
        write(f"{folder}/pyproject.toml", PYPROJECT)
        source = HELPED.replace("import helpers", "from . import helpers")
        write(f"{folder}/layerkit_wave/__init__.py", source, HOOK)
        write(f"{folder}/layerkit_wave/helpers.py", f"from numpy import {slope} as slope")
    assert verdicts_in_order("./a", "./b", jobs) == ["pass", "fail"]


def test_only_a_run_of_names_or_of_one_files_layers_shares_a_process():
    arguments = ["ReLU", "linear", "a.py:A", "a.py:B", "a.py:A", "b.py", "./project"]
    expected = [["ReLU", "linear"], ["a.py:A", "a.py:B"], ["b.py"], ["./project"]]
    assert by_source(arguments) == expected


def test_the_program_and_the_module_import_alike_from_the_current_folder():
    write("helpers.py", "from numpy import cos as slope")
    for shadowed in ("click", "json"):
        write(f"{shadowed}.py", "raise ImportError('not this one')")
    arguments = [write("layers/a.py", HELPED), "-k", "gradients"]
    program = Path(sysconfig.get_path("scripts"), "layerkit")
    assert run(program, "check", *arguments).stdout == check(*arguments).stdout


@pytest.mark.parametrize("path", ["LAYER.PY", "package/LAYER.PY"])
def test_a_suffix_may_be_in_capitals(path):
    write("package/__init__.py", "")
    assert verdicts(checked(write(path, SINE), "-k", "gradients")) == {"Sine": "pass"}


def test_a_script_parses_an_empty_command_line():
    write("a.py", SINE, "import argparse\nargparse.ArgumentParser().parse_args()")
    assert verdicts(checked("a.py", "-k", "gradients")) == {"Sine": "pass"}


@pytest.mark.parametrize(
    ("path", "source", "message"),
    [
        ("a.py", "from . import helpers", "A relative import needs a package"),
        ("a.py", "breakpoint()", "Run with -j 0"),
        ("a.ipynb", "{}", "is a notebook"),
        (
            "a.py",
            "import argparse\np = argparse.ArgumentParser()\np.add_argument('x')\np.parse_args()",
            "parses the command line with argparse",
        ),
    ],
)
def test_a_file_that_cannot_be_imported_gets_its_cause(path, source, message):
    assert message in check(write(path, source), status=2).stderr
