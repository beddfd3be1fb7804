"""Each test fails if Python drops, or changes, a private name that the commands use."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

from layerkit.checks.collect import cpython
from tests.environments import run


def printed_by(code, cwd=None):
    imports = "import atexit, os, threading\nfrom layerkit.checks.collect import cpython\n"
    return run(sys.executable, "-u", "-c", f"{imports}{code}\nos._exit(0)", cwd=cwd).stdout.split()


def test_a_module_runs_in_the_real_main(tmp_path):
    (tmp_path / "train.py").write_text("import __main__\nprint(vars(__main__) is globals())\n")
    assert printed_by("cpython.run_module_as_main('train')", tmp_path) == ["True"]


def test_the_exit_handlers_are_cleared_and_run():
    code = """
atexit.register(print, "cleared")
cpython.clear_exit_handlers()
atexit.register(print, "run")
cpython.run_exit_handlers()
"""
    assert printed_by(code) == ["run"]


def test_the_threads_are_joined():
    code = "threading.Timer(0.2, print, ['joined']).start()\ncpython.shut_down_threads()"
    assert printed_by(code) == ["joined"]


def test_an_executors_threads_are_known():
    with ThreadPoolExecutor(1) as executor:
        assert executor.submit(threading.current_thread).result() in cpython.executor_threads()
    assert threading.current_thread() not in cpython.executor_threads()
