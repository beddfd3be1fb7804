"""Whole programs: the time of an import and of a check, and the MNIST example's memory."""

import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.benchmarks.worker import DATA_VARIABLE, ROOT

EXAMPLES = ROOT / "docs" / "examples"
SMALL_FILE = Path(__file__).with_name("small_file.py")
#: The unit of ``ru_maxrss``, in bytes.
MAXRSS_UNIT = 1 if sys.platform == "darwin" else 1024


def python(*args, **env):
    command = [sys.executable, *map(str, args)]
    result = subprocess.run(command, cwd=ROOT, env=os.environ | env, capture_output=True, text=True)
    if result.returncode:
        sys.exit(result.stderr)
    return result.stdout


def seconds_in_a_fresh_python(code):
    timed = f"from time import perf_counter as now; start = now(); {code}; print(now() - start)"
    # The first run writes the bytecode that an installed package has already.
    runs = [float(python("-c", timed, PYTHONDONTWRITEBYTECODE="")) for _ in range(6)]
    return statistics.median(runs[1:])


def import_layerkit():
    return seconds_in_a_fresh_python("import layerkit; layerkit.links.Linear(4, 3)")


def import_numpy():
    return seconds_in_a_fresh_python("import numpy")


def check_command(*options):
    """Return a run of ``layerkit check`` on a file with one small layer."""
    return lambda: python("-m", "layerkit", "check", *options, SMALL_FILE)


def peak_of_one_epoch(script, *options):
    with tempfile.TemporaryDirectory() as scratch:
        data = os.environ.get(DATA_VARIABLE)
        if not data:
            # In another process, since a child's peak starts from its parent's.
            make = "write_digits(pathlib.Path(sys.argv[1]), 60_000, 10_000)"
            data = Path(scratch)
            python("-c", f"import pathlib, sys; from tests.examples.digits import *; {make}", data)
        command = [sys.executable, script, "--data", data, *options]
        env = os.environ | {"PYTHONPATH": str(EXAMPLES)}
        child = subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode:
        sys.exit(child.returncode)
    return usage.ru_maxrss * MAXRSS_UNIT


def mnist_in_layerkit():
    return peak_of_one_epoch(EXAMPLES / "mnist.py", "--epochs", "1")


def mnist_in_torch():
    return peak_of_one_epoch(Path(__file__).with_name("mnist_torch.py"))
