"""Estimating how long a call takes, without reading the clock.

The searches try fewer and shorter lengths for a slow layer. If they timed it, a report would depend
on the machine and on its load. So they go by the call's *work*: the seconds that it would take on a
nominal machine, computed from counts that are the same in every run.

    work = lines of the user's code × _LINE + bytes allocated × _BYTE

The lines show a loop over time steps. The bytes show large intermediates, such as a matrix of
scores: NumPy reports its arrays to ``tracemalloc``, and each line is charged for the peak that it
adds. Python's own small objects are reported too, and vary with what ran before. So only whole
blocks count, and the garbage collector is paused. A backend adds what its framework does out of
sight, in ``OpenLayer.work``.

The estimate need only be right within a factor of a few. It misses a sleep, and a compiled kernel
that computes much and allocates little. For those, ``contract.reach`` keeps a limit on the clock.
"""

import gc
import itertools
import tracemalloc
from collections.abc import Callable
from contextlib import ExitStack

from .user_code import at_each_line

#: The seconds for a line, which is about one NumPy operation on a small array,
_LINE = 0.7e-6
#: and for computing one byte of an array.
_BYTE = 0.4e-9
#: A line's memory is counted in whole blocks of this many bytes.
_BLOCK = 2**14


def lines_of(run: Callable[[], object]) -> int:
    """Call ``run``, and return how many lines of the user's code it executes."""
    lines = itertools.count()
    at_each_line(run, lambda: next(lines))
    return next(lines)


def work_of(run: Callable[[], object]) -> float:
    """Call ``run``, and return its work. It should have run before, so that its caches are full."""
    lines = blocks = in_use = 0

    def count_line() -> None:
        nonlocal lines, blocks, in_use
        now, peak = tracemalloc.get_traced_memory()
        tracemalloc.reset_peak()
        if lines:  # until the first line, it was the backend that ran
            blocks += (peak - in_use) // _BLOCK
        lines += 1
        in_use = now

    with ExitStack() as undo:
        if gc.isenabled():
            gc.disable()
            undo.callback(gc.enable)
        if not tracemalloc.is_tracing():
            tracemalloc.start()
            undo.callback(tracemalloc.stop)
        at_each_line(run, count_line)
        count_line()  # for what the last line has allocated
    return lines * _LINE + blocks * _BLOCK * _BYTE
