"""Whatever a layer does to its process, every verdict is reported."""

import json
from pathlib import Path

import pytest

from tests.checks.collect.files import SINE, WRONG, check, checked, verdicts, write
from tests.registry.installed import Site

CRASHES = """
class Crashes(Sine):
    def forward(self, inputs):
        if not inputs[0].size:
            ctypes.string_at(0)
        return super().forward(inputs)

class Exits(Sine):
    def backward(self, inputs, grad_outputs):
        os._exit(0)

class CrashesInExamples(Sine):
    @classmethod
    def examples(cls, rng):
        os.abort()
"""


@pytest.mark.parametrize("spawned", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_layer_that_dies_fails_alone(spawned):
    write("a.py", SINE, CRASHES, WRONG)
    layers = checked("a.py", "-k", "gradients", "-k", "empty", status=1, spawned=spawned)
    assert verdicts(layers) == dict.fromkeys(layers, "fail") | {"Sine": "pass"}
    crash, exit_, in_examples, wrong = (layers[name]["findings"][0] for name in list(layers)[1:])

    assert crash["check"] == "empty-batch"
    assert "killed by SIGSEGV (signal 11" in crash["message"]
    assert "an empty batch: x (0, 3)" in crash["message"]
    assert "a.py:20 in forward\n    ctypes.string_at(0)" in crash["message"]
    assert crash["reproduce"] == "layerkit check a.py:Crashes --seed 0 -k empty-batch"
    assert layers["Crashes"]["checks"][0]["status"] == "pass"

    assert (exit_["check"], in_examples["check"]) == ("gradients", "examples")
    assert "exited with status 0" in exit_["message"]
    assert "SIGABRT" in in_examples["message"]
    assert wrong["cause"] == "sign"


def test_a_fault_is_kept_if_shrinking_its_input_crashes():
    layer = """
    class Both(Sine):
        def backward(self, inputs, grad_outputs):
            batch, n = inputs[0].shape
            if n > 64 and batch == 1:
                os.abort()
            return super().backward(inputs, grad_outputs) * (1 + (n > 64))
    """
    write("a.py", SINE, layer)
    (finding,) = checked("a.py:Both", "-k", "lengths", status=1)["Both"]["findings"]
    assert finding["message"].startswith("a gradient is wrong\nExposed by a length of 65")
    assert "SIGABRT" in finding["message"]


@pytest.mark.slow
def test_a_call_that_never_returns_ends_at_the_time_limit():
    layers = """
    class Hangs(Sine):
        def forward(self, inputs):
            if not inputs[0].size:
                ctypes.PyDLL(None).sleep(1000)  # it keeps the GIL
            return super().forward(inputs)

    class WrongThenHangs(Hangs):
        def backward(self, inputs, grad_outputs):
            return super().backward(inputs, grad_outputs) * (inputs[0] != 0)
    """
    write("a.py", SINE, layers)
    found = checked("a.py", "-k", "zeros", "-k", "empty", "--time-limit", "3", "-j3", status=1)
    assert verdicts(found) == {"Sine": "pass", "Hangs": "inconclusive", "WrongThenHangs": "fail"}
    (finding,), (note,) = found["Hangs"]["findings"], found["Hangs"]["notes"]
    assert "time limit of 3 s" in finding["message"]
    assert "an empty batch: x (0, 3)" in finding["message"]
    assert "sleep(1000)" in finding["message"]
    assert "empty-batch went unchecked" in note["message"]
    assert [f["check"] for f in found["WrongThenHangs"]["findings"]] == ["zeros", "empty-batch"]


def test_a_slow_layer_is_inconclusive_and_says_what_was_left():
    slow = """
    class Slow(Sine):
        def forward(self, inputs):
            time.sleep(0.1)
            return super().forward(inputs)
    """
    write("a.py", SINE, slow)
    text = check("a.py:Slow", "--time-limit", "0.3", status=3).stdout
    assert "it passed the time limit of 0.3 s" in text
    assert "went unchecked" in text


@pytest.mark.parametrize("limit", ["0", "-1", "nan", "soon"])
def test_a_time_limit_is_above_zero(limit):
    assert "--time-limit" in check("ReLU", "--time-limit", limit, status=2).stderr


@pytest.mark.slow
def test_the_report_is_the_same_for_any_number_of_workers():
    more = """
    SCALE = np.random.random()

    class Drawn(Sine):
        def backward(self, inputs, grad_outputs):
            return super().backward(inputs, grad_outputs) * SCALE

    class Loops(Sine):
        def forward(self, inputs):
            columns = [np.sin(column) for column in inputs[0].T]
            return np.stack(columns, axis=1)
    """
    targets = [write("a.py", SINE, CRASHES, WRONG, more), "LayerNorm", "linear"]
    reports = set()
    for jobs in (1, 2, 8):
        options = ["-v", f"-j{jobs}", "--html", "page.html"]
        text = check(*targets, *options, status=1, env={"PYTHONHASHSEED": jobs}).stdout
        reports.add((text, Path("page.html").read_text("utf-8")))
    assert len(reports) == 1


#: After this, a worker may not fork.
THREAD = "import threading\nthreading.Thread(target=time.sleep, args=[1000], daemon=True).start()\n"


@pytest.mark.parametrize("at_import", ["", THREAD], ids=["forked", "imported again"])
def test_a_layer_cannot_change_the_verdict_of_a_later_one(at_import):
    more = """
    class Patches(Sine):
        def forward(self, inputs):
            np.cos = np.sin
            return super().forward(inputs)

    class Later(Sine):
        pass
    """
    write("a.py", SINE, at_import, more)
    found = verdicts(checked("a.py", "-j1", "-k", "gradients", status=1))
    assert found == {"Sine": "pass", "Patches": "fail", "Later": "pass"}


def test_a_layer_may_use_a_thread_that_its_import_has_started():
    more = """
    from concurrent.futures import ThreadPoolExecutor

    pool = ThreadPoolExecutor(1)
    pool.submit(int).result()

    class Threaded(Sine):
        def forward(self, inputs):
            return pool.submit(np.sin, inputs[0]).result(timeout=30)
    """
    found = checked(write("a.py", SINE, more), "-j1", "-k", "gradients")
    assert verdicts(found) == {"Sine": "pass", "Threaded": "pass"}


@pytest.mark.parametrize("place", ["import", "forward"])
def test_a_death_at_exit_is_a_warning(place):
    statement = "atexit.register(os.abort)"
    in_forward = f"Sine.forward = lambda _, inputs: {statement} and np.sin(inputs[0])"
    write("a.py", SINE, statement if place == "import" else in_forward)
    result = check("a.py", "-k", "gradients")
    assert "SIGABRT (signal 6, Aborted) while no check was running" in result.stderr


def test_a_plugin_that_crashes_at_import_is_blamed_on_no_layer(tmp_path):
    site = Site(tmp_path / "site")
    site.install("crashes", "import os; os.abort()")
    result = site.layerkit("check", write("a.py", SINE), status=2)
    assert "plugin_crashes.py" in result.stderr
    assert "LAYERKIT_DISABLE" in result.stderr


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("import no_such_module", "no_such_module"),
        ("import os; os._exit(0)", "exited with status 0"),
        ("import ctypes; ctypes.string_at(0)", "SIGSEGV"),
    ],
)
def test_a_file_that_fails_to_import_stops_no_other_target(source, cause):
    targets = [write("bad.py", source), write("good.py", SINE, WRONG)]
    result = check(*targets, "-k", "gradients", "--json", "--html", "page.html", status=2)
    found = json.loads(result.stdout)
    assert [layer["verdict"] for layer in found["layers"]] == ["pass", "fail"]
    assert [target["name"] for target in found["failed_targets"]] == ["bad.py"]
    assert cause in found["failed_targets"][0]["cause"]
    assert cause in result.stderr
    assert cause in Path("page.html").read_text("utf-8")


def test_a_file_that_imports_only_once_is_left_to_its_first_worker():
    write("a.py", SINE, "os.mkdir('cache')\n", WRONG)
    found = verdicts(checked("a.py", "-j2", "-k", "gradients", status=1))
    assert found == {"Sine": "pass", "Wrong": "fail"}


def test_if_that_cannot_fork_the_other_layers_are_inconclusive():
    write("a.py", SINE, THREAD, "os.mkdir('cache')\n", WRONG)
    result = check("a.py", "-j1", "-k", "gradients", status=3)
    assert "-j 0" in result.stdout
    assert "FileExistsError" in result.stdout
