import json
import os
import py_compile
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from layerkit.cli import main
from layerkit.registry import default_registry
from tests.environments import run

LAYER = """
import numpy as np
import layerkit as lk

class Sine(lk.Function):
    signature = "x: ... n"

    def forward(self, inputs):
        return np.sin(inputs[0])

    def backward(self, inputs, grad_outputs):
        return +grad_outputs[0] * np.cos(inputs[0])
"""
WRONG = LAYER.replace("+grad", "-grad")
HOOK = """
@lk.hookimpl
def layerkit_register(registry):
    registry.add(Sine, name="sine")
"""
PYPROJECT = '[project]\nname = "wave"\n[project.entry-points.layerkit]\nwave = "layerkit_wave"\n'


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(path, text, encoding="utf-8"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(text.encode(encoding))
    return path


def check(*arguments):
    return CliRunner().invoke(main, ["check", "-j0", *arguments], catch_exceptions=False)


def verdicts(*arguments):
    layers = json.loads(check(*arguments, "--json", "-k", "gradients").stdout)["layers"]
    return {layer["name"]: layer["verdict"] for layer in layers}


def project(source, folder="wave", inside=""):
    write(f"{folder}/pyproject.toml", PYPROJECT.replace("\n", "\r\n"), "utf-8-sig")
    return write(f"{folder}/{inside}layerkit_wave/__init__.py", source)


def test_a_pass_is_a_row_and_a_summary():
    result = check(write("sine.py", LAYER))
    row, _, summary = result.stdout.splitlines()
    assert (result.exit_code, summary) == (0, "1 layer: 1 passed (seed 0)")
    assert row.startswith("Sine  pass")
    assert "no integer input" in check("sine.py", "-v", "-k", "indices", "-k", "runs").stdout


def test_the_printed_command_reproduces_a_failure():
    source = LAYER.replace("inputs[0])\n", "inputs[0]) * inputs[0] / inputs[0]\n")
    source = source.replace("sin(inputs[0]) * inputs[0] / inputs[0]", "sin(inputs[0])")
    first = check(write("é d/my layer.py", source, "utf-8-sig"), "--seed", "7")
    failure = first.stdout.split("\n\n")[1]
    assert first.exit_code == 1
    assert failure.startswith("FAIL  Sine [zeros]: wrong gradient for input x")
    assert failure in check(*shlex.split(failure.partition("Reproduce: layerkit check")[2])).stdout


def test_names_of_layers_and_plugins():
    assert list(verdicts("linear")) == ["linear", "Linear"]
    assert list(verdicts("linear:linear", "ReLU")) == ["linear", "ReLU"]


def test_no_target_checks_everything_and_reports_a_failed_plugin(monkeypatch):
    broken = type(default_registry)({"broken": "no_such_module"})._given
    monkeypatch.setattr(default_registry, "_given", broken)
    result = check("--json", "-k", "sigmoid-gradients")
    found = json.loads(result.stdout)
    assert (result.exit_code, found["verdict"]) == (1, "fail")
    assert [layer["name"] for layer in found["layers"]] == ["sigmoid", "Sigmoid"]
    assert [plugin["name"] for plugin in found["failed_plugins"]] == ["broken"]
    assert check("broken").exit_code == 1


def test_a_file_gives_its_own_layers_but_not_their_helpers():
    more = """
from layerkit.links import Linear

class Helper(Sine):
    signature = None

class Untried(Helper):
    pass

class Wave(lk.Link):
    def forward(self, x):
        return Helper()(x)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), rng.standard_normal(3))

def twice(x):
    return x + x

lk.register(twice, examples=lambda rng: [lk.Example(twice, rng.standard_normal(3))])
"""
    write("random.py", LAYER + more)
    found = verdicts("random.py")
    assert found == {"twice": "pass", "Sine": "pass", "Untried": "inconclusive", "Wave": "pass"}
    assert check("random.py:Helper").exit_code == 3
    assert "twice" not in default_registry._local


def test_a_file_in_a_package_may_import_its_neighbours():
    write("pack/__init__.py", "")
    write("pack/base.py", WRONG)
    write("pack/child.py", "from .base import Sine\nclass Child(Sine): pass\n")
    assert verdicts("pack/child.py") == {"Child": "fail"}


@pytest.mark.parametrize("inside", ["", "src/"])
def test_a_project_is_checked_as_it_is_on_disk(inside, monkeypatch):
    write("older/layerkit_wave/__init__.py", LAYER + HOOK)
    monkeypatch.syspath_prepend("older")
    monkeypatch.setitem(sys.modules, "layerkit_wave", older := type(sys)("layerkit_wave"))
    file = project(LAYER + HOOK, inside=inside)
    assert verdicts("./wave") == {"sine": "pass"}
    # An edit of the same length in the same second, which a .pyc would hide.
    py_compile.compile(file)
    time = os.stat(file).st_mtime_ns
    os.utime(write(file, WRONG + HOOK), ns=(time, time))
    assert verdicts("wave") == verdicts("./wave:sine") == {"sine": "fail"}
    assert sys.modules["layerkit_wave"] is older


def test_a_project_may_use_its_own_layers_by_name():
    composite = """    registry.add(twice, examples=lambda rng: [lk.Example(twice, rng.random(3))])

def twice(x):
    return lk.functions.sine(lk.functions.sine(x))
"""
    project(LAYER + HOOK + composite)
    assert verdicts("./wave") == {"sine": "pass", "twice": "pass"}


def test_a_project_that_does_not_load_fails():
    project("import no_such_module")
    result = check("./wave")
    assert result.exit_code == 1
    assert "no_such_module" in result.stdout


@pytest.mark.parametrize(
    ("files", "arguments", "message"),
    [
        ({}, ["Lineer"], "Did you mean Linear"),
        ({}, ["absent.py:Sine"], "no file or folder absent.py"),
        ({}, ["torch"], "nothing to check"),
        ({}, ["."], "has no pyproject.toml"),
        ({}, ["ReLU", "-k", "unheard-of"], "matches no check"),
        ({}, ["ReLU", "--seed", "-1"], "--seed"),
        ({}, ["ReLU", "--html", "absent/page.html"], "no folder absent"),
        ({"a.py": LAYER}, ["--html", "a.py"], "would be overwritten"),
        ({"a.py": LAYER}, ["a.py:Sin"], "Did you mean Sine"),
        ({"a.py": "x = 1"}, ["a.py"], "nothing to check"),
        ({"a.py": "\ndef f(:"}, ["a.py"], "line 2"),
        ({"a.py": "\nimport no_such_module"}, ["a.py"], "a.py:2"),
        ({"a.py": "raise SystemExit(0)"}, ["a.py"], "sys.exit(0)"),
        ({"a.txt": ""}, ["./a.txt"], "not a Python file"),
        ({"pyproject.toml": "[project"}, ["."], "cannot be read"),
        ({"pyproject.toml": "project = 1"}, ["."], "declares no plugin"),
        ({"pyproject.toml": PYPROJECT}, ["."], "not in that project"),
    ],
)
def test_a_wrong_call_names_its_cause(files, arguments, message):
    for name, text in files.items():
        write(name, text)
    result = check(*arguments)
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr


def test_a_check_that_applies_to_no_layer_is_no_pass():
    assert check("relu", "-k", "repeated-indices").exit_code == 3
    assert check("relu", "embedding", "-k", "repeated-indices").exit_code == 0


def test_a_layer_that_raises_or_exits_fails_alone():
    more = """
class Exits(Sine):
    def forward(self, inputs):
        raise SystemExit(0)

class Raises(Sine):
    def backward(self, inputs, grad_outputs):
        return undefined_name

class Last(Sine):
    pass
"""
    write("a.py", LAYER + more)
    assert verdicts("a.py") == {"Sine": "pass", "Exits": "fail", "Raises": "fail", "Last": "pass"}
    assert "a.py:20 in backward\n      return undefined_name" in check("a.py:Raises").stdout


def test_the_page_is_written():
    assert check(write("a.py", WRONG), "-k", "gradients", "--html", "page.html").exit_code == 1
    assert 'aria-label="difference"' in Path("page.html").read_text("utf-8")


def in_a_process(*arguments, **environment):
    command = [sys.executable, "-m", "layerkit", "check", "-k", "gradients", *arguments]
    return subprocess.run(command, capture_output=True, env=os.environ | environment)


def test_json_stands_alone_whatever_a_layer_prints():
    noisy = WRONG.replace("return np.sin", "print(1); os.write(1, b'2'); return np.sin")
    result = in_a_process(write("a.py", f"import os\nprint(0)\n{noisy}"), "--json")
    found = json.loads(result.stdout)
    (finding,) = found["layers"][0]["findings"]
    assert (result.returncode, found["schema_version"]) == (1, 1)
    assert (finding["check"], finding["cause"], finding["wrong"]) == ("gradients", "sign", 0)


@pytest.mark.parametrize("encoding", ["ascii", "cp1252"])
def test_piped_text_is_plain_in_any_encoding(encoding):
    result = in_a_process(write("a.py", WRONG), PYTHONIOENCODING=encoding)
    assert (result.returncode, result.stderr) == (1, b"")
    assert "backward = -measured" in result.stdout.decode(encoding)
    assert b"\x1b" not in result.stdout


@pytest.mark.parametrize("name", ["soft-gate", "SoftGate"])
def test_the_name_of_a_project_that_is_not_installed_points_to_its_folder(name):
    Path("layerkit-soft-gate").mkdir()
    result = CliRunner().invoke(main, ["check", name])
    assert result.exit_code == 2
    assert "layerkit check ./layerkit-soft-gate" in result.output


def test_a_note_shows_in_each_output_and_fails_only_a_strict_run():
    write(
        "noted.py",
        LAYER.replace(
            "        return +",
            "        if self is None:\n            return inputs\n        return +",
        ),
    )
    result = check("noted.py", "--html", "page.html")
    assert result.exit_code == 0
    assert "NOTE  Sine [coverage]: 1 line of Sine.backward never ran" in result.stdout
    assert "1 passed; 1 note" in result.stdout
    assert "never ran" in Path("page.html").read_text("utf-8")
    (layer,) = json.loads(check("noted.py", "--json").stdout)["layers"]
    assert [note["location"] for note in layer["notes"]] == ["noted.py:13"]
    strict = check("noted.py", "--strict")
    assert strict.exit_code == 1
    assert "-k coverage --strict" in strict.stdout


CALLER = """
import multiprocessing, sys, threading
import layerkit as lk
from layerkit.cli import main
from a import Sine

lk.register(Sine, name="mine")
if sys.argv.pop() == "daemon":
    multiprocessing.current_process().daemon = True
else:
    threading.Thread(target=threading.Event().wait, daemon=True).start()
main(["check", "-k", "gradients", *sys.argv[1:]])
"""


@pytest.mark.parametrize(
    ("arguments", "warning"),
    [
        (["mine", "thread"], "they would lack the layers"),
        (["a.py", "daemon"], "a daemonic process"),
        (["a.py", "-j1", "thread"], ""),
    ],
)
def test_a_program_that_cannot_have_workers_is_told_so(arguments, warning):
    write("a.py", LAYER)
    result = run(sys.executable, "-c", CALLER, *arguments)
    assert "1 layer: 1 passed" in result.stdout
    assert warning in result.stderr if warning else not result.stderr
