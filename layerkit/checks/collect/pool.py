"""Checking the layers of some Batches in worker processes.

A worker imports one Batch. The first one lists its layers, and more are started while layers are
waiting and cores are free. No worker passes from one Batch to another, so two files never share a
module of the same name.

    IMPORTING --Started--> CHECKING --Checked--> CHECKING ... --Checked--> EXITING

A worker that ends in any other way has crashed or hung. That costs only the task that it was at.

The process of a program is the only worker for as long as it lives, since another would lack the
globals that the program has set. After it, workers load the calls that it has stored.
"""

import math
import os
import time
from collections.abc import Sequence
from enum import Enum, auto
from multiprocessing.connection import wait
from typing import NamedTuple

from ..report import unfinished
from ..steps import TimeIsUp
from . import dumps
from .batches import Batch, Layer
from .jobs import Listing
from .processes import Process, WorkerProcess
from .worker import GRACE, Checked, Started, import_limit

#: How long :meth:`Pool.advance` waits for a message, in seconds.
_TICK = 0.05
#: A worker ends itself soon after its task's limit. If it has not this much later, it is killed.
_LAST_RESORT = 2 * GRACE + 1.0


def cores() -> int:
    """Return how many cores this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


class _Task(Enum):
    IMPORTING = auto()
    CHECKING = auto()
    EXITING = auto()


class _Import(NamedTuple):
    """The first import of a Batch."""

    seconds: float
    ended_at: float
    #: Whether it serves several layers.
    takes_several: bool


class _Worker:
    """A process, and its task.

    Attributes:
        layer: The one that it is checking, or has checked last.
        takes_several: Whether it may be given a second layer.
    """

    layer: Layer

    def __init__(self, batch: Batch, process: Process | None = None) -> None:
        self.batch = batch
        is_repeat = batch.listing is not None
        self.process = process or WorkerProcess(batch.arguments, batch.options, is_repeat)
        self.takes_several = False
        self._begin(_Task.IMPORTING, import_limit(batch.options))

    def _begin(self, task: _Task, limit: float) -> None:
        self.task, self.limit, self._began = task, limit, time.monotonic()

    def begin_next(self, *, is_usable: bool) -> None:
        """Give it the next layer of its Batch, if it is usable and one waits. Else have it exit."""
        if is_usable and self.batch.waiting:
            self.layer = self.batch.waiting.popleft()
            self._begin(_Task.CHECKING, self.batch.options.time_limit)
            self.process.send(self.layer.index)
        else:
            # A program's exit handlers take as long as they need.
            self._begin(_Task.EXITING, limit=math.inf if self.process.is_program else 0)
            self.process.send(None)

    @property
    def seconds(self) -> float:
        """How long its task has taken so far."""
        return time.monotonic() - self._began

    @property
    def is_overdue(self) -> bool:
        """Whether it should have ended itself by now."""
        return self.seconds > self.limit + _LAST_RESORT

    def __str__(self) -> str:
        return (
            str(self.layer.progress) if self.task is _Task.CHECKING else f"importing {self.batch}"
        )


class Pool:
    """The workers of one run. Call :meth:`advance` until it is done, and always :meth:`close`.

    Args:
        batches: What to check.
        jobs: How many workers run at once. None is one for each core, as far as that pays.
        program: A process that has the layers of the first Batch already.

    Attributes:
        warnings: One for each process that died while no check was running.
    """

    def __init__(
        self, batches: Sequence[Batch], jobs: int | None, program: Process | None = None
    ) -> None:
        self.warnings: list[str] = []
        self._batches = batches
        self._size = jobs or cores()
        self._is_automatic = jobs is None
        self._workers = [_Worker(batches[0], program)] if program else []
        self._imports: dict[Batch, _Import] = {}
        #: The Batches that a further worker has failed to import.
        self._not_importable: set[Batch] = set()

    @property
    def is_done(self) -> bool:
        """Whether every layer is checked and every worker has exited."""
        return not self._workers and all(batch.is_done for batch in self._batches)

    def running(self) -> list[str]:
        """Say what each worker is doing."""
        return [str(worker) for worker in self._busy()]

    def advance(self) -> None:
        """Start the workers that are due, wait a moment, and take in what has happened."""
        self._start_workers()
        wait([worker.process.connection for worker in self._workers], _TICK)
        for worker in list(self._workers):
            is_needless = worker.task is _Task.IMPORTING and worker.batch.is_done
            if worker.process.exit_code is not None or worker.is_overdue or is_needless:
                self._remove(worker)
            else:
                self._receive(worker, is_alive=True)

    def close(self) -> None:
        """Kill the workers that are left, and keep what they have sent."""
        for worker in self._workers:
            worker.process.kill()
        while self._workers:
            worker = self._workers.pop()
            self._receive(worker, is_alive=False)
            self._take_position(worker)
            worker.process.close()

    # Starting workers

    def _busy(self, batch: Batch | None = None) -> list[_Worker]:
        """List the workers that are not exiting: all, or those of one Batch."""
        return [
            w for w in self._workers if w.task is not _Task.EXITING and batch in (None, w.batch)
        ]

    def _start_workers(self) -> None:
        for batch in self._batches:
            while len(self._busy()) < self._size and self._wants(batch):
                self._workers.append(_Worker(batch))

    def _wants(self, batch: Batch) -> bool:
        """Say whether a Batch has use for one more worker."""
        own = self._busy(batch)
        if batch.listing is None or any(worker.process.is_program for worker in own):
            return not own
        if len(batch.waiting) <= sum(worker.task is _Task.IMPORTING for worker in own):
            return False
        if not own:
            return True
        return batch not in self._not_importable and self._pays(batch, len(own))

    def _pays(self, batch: Batch, workers: int) -> bool:
        """Say whether the present workers would need longer than a new one does to import."""
        first = self._imports[batch]
        if not (self._is_automatic and first.takes_several):
            return True
        begun = len(batch.layers) - len(batch.waiting)
        seconds_per_layer = (time.monotonic() - first.ended_at) / max(begun, 1)
        return len(batch.waiting) * seconds_per_layer > first.seconds * workers

    # What a worker says

    def _receive(self, worker: _Worker, *, is_alive: bool) -> None:
        for message in worker.process.received():
            match message:
                case Started():
                    worker.takes_several = message.takes_several
                    has_same_layers = self._take_listing(worker, message.listing)
                    worker.begin_next(is_usable=is_alive and has_same_layers)
                case Checked():
                    worker.layer.is_done = True
                    worker.begin_next(is_usable=is_alive and worker.takes_several)
                case TimeIsUp():
                    self._take_position(worker)
                    worker.layer.add(message)
                case _:
                    worker.layer.add(message)

    def _take_position(self, worker: _Worker) -> None:
        if worker.task is _Task.CHECKING:
            worker.layer.add(dumps.last_position(worker.process.folder))

    def _take_listing(self, worker: _Worker, listing: Listing) -> bool:
        """Keep a Batch's first listing. Say whether this one has the same layers."""
        batch = worker.batch
        if batch.listing is None:
            batch.list_as(listing)
            self._imports[batch] = _Import(worker.seconds, time.monotonic(), worker.takes_several)
        elif listing.layers != batch.listing.layers:
            problems = [*listing.errors.values(), *(plugin.problem for plugin in listing.broken)]
            self._not_imported_again(worker, problems[0] if problems else "It found other layers.")
            return False
        return True

    # A worker's end

    def _remove(self, worker: _Worker) -> None:
        process = worker.process
        is_late = worker.is_overdue or dumps.has_timed_out(process.folder)
        process.kill()
        self._receive(worker, is_alive=False)
        self._take_position(worker)

        exit_code = process.exit_code or 0
        if worker.task is _Task.CHECKING:
            self._end_layer(worker, exit_code, is_late=is_late)
        elif worker.task is _Task.IMPORTING and not worker.batch.is_done:
            self._end_import(worker, exit_code, is_late=is_late)
        elif worker.task is _Task.EXITING and exit_code and not is_late:
            self.warnings.append(unfinished.died_later(exit_code, str(worker.batch)))
        self._workers.remove(worker)
        process.close()

    def _end_layer(self, worker: _Worker, exit_code: int, *, is_late: bool) -> None:
        progress, lines = worker.layer.progress, dumps.last_lines(worker.process.folder)
        if is_late:
            progress.add(TimeIsUp(worker.limit, lines))
        elif progress.is_running:
            progress.end(unfinished.died(exit_code, progress.position, lines))
        else:
            self.warnings.append(unfinished.died_later(exit_code, progress.name))
        worker.layer.is_done = True

    def _end_import(self, worker: _Worker, exit_code: int, *, is_late: bool) -> None:
        batch, folder = worker.batch, worker.process.folder
        if is_late:
            cause = f"it took more than {worker.limit:g} s, which --time-limit can raise"
        else:
            cause = f"its process {unfinished.how_it_ended(exit_code)}"
        lines, is_plugin = dumps.last_lines(folder), dumps.was_loading_a_plugin(folder)
        problem = unfinished.not_imported(str(batch), cause, lines, is_plugin=is_plugin)
        if batch.listing is None:
            batch.list_as(Listing(errors={" ".join(batch.arguments): problem}))
        else:
            self._not_imported_again(worker, problem)

    def _not_imported_again(self, worker: _Worker, problem: str) -> None:
        """Leave a Batch to its other workers. Without any, its waiting layers stay unchecked."""
        batch = worker.batch
        self._not_importable.add(batch)
        if all(other is worker for other in self._busy(batch)):
            batch.end_waiting(unfinished.not_imported_again(problem))
