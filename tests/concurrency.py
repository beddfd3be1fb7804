"""Running a function in several threads at once, or in a forked child."""

import os
import pickle
import signal
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")


def in_threads(function, count=4):
    """Return what ``function`` gives in each of ``count`` threads that start together."""
    start = threading.Barrier(count)

    def run(_):
        start.wait()
        return function()

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(count) as pool:
            return list(pool.map(run, range(count)))
    finally:
        sys.setswitchinterval(interval)


def in_child(function):
    """Return what ``function`` gives in a forked child. One that hangs is ended, and fails."""
    reader, writer = os.pipe()
    with warnings.catch_warnings(action="ignore"):  # Python and JAX warn of forks beside threads
        child = os.fork()
    if child == 0:
        try:
            signal.alarm(60)
            os.write(writer, pickle.dumps(function()))
        finally:
            os._exit(0)
    os.close(writer)
    with open(reader, "rb") as pipe:
        answer = pipe.read()
    os.waitpid(child, 0)
    assert answer, "The child raised or hung."
    return pickle.loads(answer)
