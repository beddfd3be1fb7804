"""Runs one workload in a process of its own.

A workload returns either its figure, or a function to be timed.
"""

import importlib
import os
import statistics
import subprocess
import sys
import time
import tracemalloc
from pathlib import Path

ROOT = Path(__file__).parents[2]
#: Names the MNIST folder to a workload, if the user gave one.
DATA_VARIABLE = "LAYERKIT_BENCHMARK_DATA"
WARM_UP_SECONDS, TIMED_SECONDS = 0.2, 0.6
#: A sample holds as many calls as take this long, so that reading the clock does not count.
SAMPLE_SECONDS = 0.002


class WorkloadError(Exception):
    """A workload's process failed."""


def run(workload, threads, data=None, cpu=False):
    """Return the figure of ``workload``, with every thread pool at the same size."""
    env = {f"{pool}_NUM_THREADS": str(threads) for pool in ("OMP", "OPENBLAS", "MKL")}
    env[DATA_VARIABLE] = str(data.resolve()) if data else ""
    command = [sys.executable, "-m", "tests.benchmarks.worker", workload, "cpu" if cpu else "clock"]
    result = subprocess.run(command, cwd=ROOT, env=os.environ | env, capture_output=True, text=True)
    if result.returncode:
        reason = result.stderr.strip().rpartition("\n")[2] or f"exit status {result.returncode}"
        raise WorkloadError(f"{workload}: {reason}")
    return float(result.stdout.split()[-1])


def prepare(workload):
    path, *words = workload.split()
    module, name = path.split(".")
    function = getattr(importlib.import_module(f"tests.benchmarks.{module}"), name)
    return function(*(int(word) if word.isdecimal() else word for word in words))


def median_seconds(step, clock=time.perf_counter):
    warm_up = _samples(step, 1, WARM_UP_SECONDS, clock)
    if warm_up[0] > TIMED_SECONDS * 2:  # so long that starting cold makes no difference
        return warm_up[0]
    calls = max(1, round(SAMPLE_SECONDS / min(warm_up)))
    return statistics.median(_samples(step, calls, TIMED_SECONDS, clock))


def _samples(step, calls, seconds, clock):
    samples, end = [], clock() + seconds
    while (start := clock()) < end:
        for _ in range(calls):
            step()
        samples.append((clock() - start) / calls)
    return samples


def peak_bytes(work):
    """Return the most memory that ``work`` held at once, NumPy's arrays included."""
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


if __name__ == "__main__":
    result = prepare(sys.argv[1])
    clock = time.process_time if sys.argv[2:] == ["cpu"] else time.perf_counter
    print(median_seconds(result, clock) if callable(result) else result)
