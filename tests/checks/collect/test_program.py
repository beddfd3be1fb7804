"""Under ``layerkit run`` a program runs as under Python, and is checked however it ends."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.checks.collect.files import SINE, USE, WRONG, layers_in, run_program, verdicts, write
from tests.checks.collect.test_processes import COMMAND, wait_until
from tests.environments import layerkit, run

SHOWS_ITSELF = """
use(Sine)
atexit.register(print, "at exit")
names = [name for name in globals() if name.startswith("__")]
print(__name__, __file__, sys.argv, sys.path[0], sorted(names), sys.modules["__main__"].use is use)
print(np.random.default_rng(0).random(), "torch" in sys.modules, "jax" in sys.modules)
"""


@pytest.mark.parametrize(
    "program",
    [
        ["src/tráin.py"],
        pytest.param(["-m", "src.tráin"], marks=pytest.mark.slow),
        pytest.param(["src"], marks=pytest.mark.slow),
    ],
    ids=["script", "module", "folder"],
)
def test_the_program_sees_and_prints_what_it_does_under_python(program):
    for name in ("tráin", "__main__"):
        write(f"src/{name}.py", SINE, USE, SHOWS_ITSELF)
    program = [*program, "--json", "-k", "a b"]
    plain = run(sys.executable, *program).stdout.splitlines()
    ours = run_program(*program).stdout.splitlines()
    assert ours[:2] == plain[:2]
    assert "at exit" in ours
    assert any(line.startswith("Sine  pass") for line in ours)


def test_each_layer_has_one_entry_with_the_line_that_called_it():
    body = 'print("step")\nos.system("echo child")\nuse(Sine)\nuse(Wrong)\nuse(Wrong, (5, 2))\n'
    write("train.py", SINE, WRONG, USE, body)
    result = run_program("--json", "train.py", status=1)
    layers = layers_in(result.stdout)
    assert verdicts(layers) == {"Sine": "pass", "Wrong": "fail"}
    assert len(layers["Wrong"]["findings"]) == 1
    line = Path("train.py").read_text().splitlines().index("    layer()(x).sum().backward()") + 1
    assert layers["Wrong"]["called_at"] == f"train.py:{line}"
    assert {"step", "child"} <= set(result.stderr.split())
    program = {"arguments": ["train.py"], "status": 0, "stopped": False}
    assert json.loads(result.stdout)["program"] == program


@pytest.mark.parametrize(
    ("ending", "status", "ours"),
    [
        ("raise ValueError('bad batch')", 1, 1),
        ("os._exit(7)", 7, 1),
        pytest.param("sys.exit(5)", 5, 1, marks=pytest.mark.slow),
        pytest.param("sys.exit('a message')", 1, 1, marks=pytest.mark.slow),
        pytest.param("sys.exit()", 0, 0, marks=pytest.mark.slow),
        pytest.param("os._exit(0)", 0, 0, marks=pytest.mark.slow),
        pytest.param("ctypes.string_at(0)", -signal.SIGSEGV, 1, marks=pytest.mark.slow),
        pytest.param("raise KeyboardInterrupt", -signal.SIGINT, 130, marks=pytest.mark.slow),
    ],
)
def test_the_layers_are_checked_however_the_program_ends(ending, status, ours):
    write("train.py", SINE, USE, f"use(Sine)\n{ending}\n")
    output = run_program("--json", "train.py", status=ours).stdout
    assert verdicts(layers_in(output)) == {"Sine": "pass"}
    assert json.loads(output)["program"]["status"] == status


@pytest.mark.slow
def test_a_traceback_is_the_one_that_python_prints():
    write("train.py", SINE, USE, "use(Sine)\n1 / 0\n")
    result = run_program("train.py", status=1)
    assert run(sys.executable, "train.py", status=1).stderr in result.stderr
    assert "the program exited with status 1" in result.stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    "rest",
    ["while True:\n    use(Sine)\n", "use(Sine)\nctypes.PyDLL(None).pause()\nos.read(r, 1)\n"],
    ids=["a loop", "a call that waits"],
)
def test_stop_after_ends_a_program_that_would_go_on(rest):
    write("train.py", SINE, USE, "r, w = os.pipe()\n", rest)
    output = run_program("--json", "--stop-after", "4", "train.py").stdout
    assert verdicts(layers_in(output)) == {"Sine": "pass"}
    assert json.loads(output)["program"]["stopped"]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="sends signals")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_the_program_and_its_layers_are_checked(number):
    write("train.py", SINE, WRONG, USE, "use(Wrong)\nPath('ready').touch()\ntime.sleep(1000)\n")
    command = [sys.executable, "-c", COMMAND, "run", "--json", "-k", "gradients", "train.py"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True) as process:
        wait_until(Path("ready").exists)
        os.killpg(process.pid, number)
        output, _ = process.communicate(timeout=120)
    assert process.returncode == 128 + number
    assert verdicts(layers_in(output)) == {"Wrong": "fail"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("trouble", "verdict"), [("ctypes.string_at(0)", "fail"), ("time.sleep(99)", "inconclusive")]
)
def test_a_crash_or_a_hang_in_one_check_costs_no_other_verdict(trouble, verdict):
    source = f"""
    class Fragile(Sine):
        def forward(self, inputs):
            if not inputs[0].size:
                {trouble}
            return np.sin(inputs[0])

    use(Sine), use(Fragile), use(Wrong)
    """
    write("train.py", SINE, WRONG, USE, source)
    options = ["--json", "--time-limit", "5", "-k", "empty-batch"]
    layers = layers_in(run_program(*options, "train.py", status=1).stdout)
    assert verdicts(layers) == {"Sine": "pass", "Fragile": verdict, "Wrong": "fail"}


@pytest.mark.slow
def test_calls_in_a_thread_are_seen_and_those_in_a_fork_are_not():
    source = """
    import multiprocessing, threading
    child = multiprocessing.get_context("fork").Process(target=use, args=[Wrong])
    child.start(), child.join()
    threading.Timer(0.2, use, [Sine]).start()
    """
    write("train.py", SINE, WRONG, USE, source)
    result = run_program("--json", "train.py")
    assert verdicts(layers_in(result.stdout)) == {"Sine": "pass"}
    assert "Not seen: calls in a subprocess" in result.stderr


@pytest.mark.slow
def test_the_layers_that_a_test_suite_calls_are_checked():
    write("layers.py", SINE, WRONG, USE)
    write("tests/test_a.py", "from layers import *\ndef test_runs():\n    use(Wrong)\n")
    result = run_program("-m", "pytest", "-q", "tests", status=1)
    assert "1 passed" in result.stdout
    assert "FAIL  Wrong: wrong gradient" in result.stdout


def test_no_hand_written_layer_is_a_wrong_call():
    source = "x = lk.Variable(np.ones(3))\nlk.functions.relu(x * x).sum().backward()\n"
    write("train.py", SINE, source, "with lk.no_grad():\n    Sine()(x[None])\n")
    result = run_program("train.py", status=2)
    assert "Looked for: calls of a torch.autograd.Function" in result.stderr
    assert "subprocess" in result.stderr
    assert "Never given a gradient, so not checked: Sine." in result.stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Name the program"),
        (["-m"], "Name the program"),
        (["trian.py"], "There is no file trian.py"),
        (["--epochs", "3", "a.ipynb"], "No such option: --epochs"),
        (["a.ipynb"], "lk.capture()"),
        (["--stop-after", "0", "a.ipynb"], "seconds above 0"),
    ],
)
def test_a_wrong_call_names_its_cause(arguments, message):
    Path("a.ipynb").touch()
    assert message in layerkit("run", *arguments, status=2).stderr
