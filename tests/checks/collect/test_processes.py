"""An interrupted run reports what it knows, and leaves no process behind."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.checks.collect.files import SINE, WRONG, checked, layers_in, verdicts, write

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

#: A test run in the background, or under nohup, would pass on that these signals are ignored.
COMMAND = """
import signal
from layerkit.cli import main
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)
main()
"""
HANGS = """
class Hangs(Sine):
    def forward(self, inputs):
        child = subprocess.Popen(["sleep", "1000"])
        Path("pids.tmp").write_text(f"{os.getpid()} {child.pid}")
        os.rename("pids.tmp", "pids")
        ctypes.PyDLL(None).sleep(1000)  # it keeps the GIL

class NotBegun(Sine):
    pass
"""


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def has_ended(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "Z"
    except (FileNotFoundError, ProcessLookupError):
        return True


def signalled(number, *options):
    """Send a signal, as a terminal would, to a command whose third layer hangs."""
    write("a.py", SINE, WRONG, HANGS)
    Path("temporary").mkdir()
    command = [sys.executable, "-c", COMMAND, "check", "a.py", "-j1", "-k", "gradients"]
    with subprocess.Popen(
        [*command, *options],
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
        env=os.environ | {"TMPDIR": str(Path("temporary").absolute())},
    ) as process:
        wait_until(Path("pids").exists)
        os.killpg(process.pid, number)
        output, _ = process.communicate(timeout=60)
    wait_until(lambda: all(map(has_ended, Path("pids").read_text().split())))
    assert not list(Path("temporary").iterdir())
    return process.returncode, output


def test_ctrl_c_prints_and_writes_what_is_known():
    status, text = signalled(signal.SIGINT, "--html", "page.html")
    assert status == 130
    assert "FAIL  Wrong: wrong gradient" in text
    assert "it was interrupted\n  Its last call was with x (4, 3)." in text
    assert text.endswith("; interrupted (seed 0)\n")
    assert "wrong gradient" in Path("page.html").read_text("utf-8")


@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
def test_so_does_a_termination_or_a_closed_terminal(name):
    status, output = signalled(getattr(signal, name), "--json")
    assert (status - 128, json.loads(output)["interrupted"]) == (getattr(signal, name), True)
    found = list(verdicts(layers_in(output)).values())
    assert found == ["pass", "fail", "inconclusive", "inconclusive"]


def test_workers_do_not_outlive_a_command_that_is_killed():
    assert signalled(signal.SIGKILL)[0] == -signal.SIGKILL


def test_a_layer_may_start_processes_of_its_own():
    parallel = """
    import multiprocessing

    class Parallel(Sine):
        def forward(self, inputs):
            with multiprocessing.Pool(1) as pool:
                return pool.apply(np.sin, inputs)
    """
    write("a.py", SINE, parallel)
    assert verdicts(checked("a.py:Parallel", "-k", "gradients")) == {"Parallel": "pass"}


@pytest.mark.slow
@pytest.mark.parametrize("spawned", [False, True])
def test_the_layers_of_both_frameworks_run_in_workers(spawned):
    pytest.importorskip("torch")
    pytest.importorskip("jax")
    in_torch = """
    import os, torch, layerkit as lk
    torch.set_num_threads(2), torch.rand(10**6).sin()  # this starts a pool, which a fork would lack

    class Square(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x * x + 0 * torch.ones(10**5).sin()[0])
        backward = staticmethod(lambda ctx, gy: gy)
        examples = classmethod(lambda cls, rng: [lk.Example(cls, torch.randn(3))])

    class Aborts(Square):
        backward = staticmethod(lambda ctx, gy: os.abort())
    """
    in_jax = """
    import jax.numpy as jnp, layerkit as lk

    def wave(x):
        return jnp.sin(x)

    lk.register(wave, examples=lambda rng: [lk.Example(wave, jnp.arange(3.0))])
    """
    targets = [write("t.py", in_torch), write("j.py", in_jax)]
    found = checked(*targets, "-k", "gradients", status=1, spawned=spawned)
    assert verdicts(found) == {"Square": "fail", "Aborts": "fail", "wave": "pass"}
    assert "t.py:11" in found["Aborts"]["findings"][0]["message"]
