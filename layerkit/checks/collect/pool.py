"""Checking the layers of some Batches in worker processes.

A worker imports one Batch. The first one lists its layers, and more are started while layers are
waiting and cores are free. No worker passes from one Batch to another, so two files never share a
module of the same name.

Where the import is quick, each layer gets a new worker, and so cannot affect another. Where it is
slow, as PyTorch's is, a worker takes one layer after another. If it then dies, an earlier layer may
have damaged its memory, so the running layer gets one more try in a new worker.
"""

import os
import time
from collections.abc import Sequence
from multiprocessing.connection import wait

from ..report import unfinished
from ..steps import TimeIsUp
from . import dumps
from .batches import Batch, Layer
from .jobs import Listing
from .processes import WorkerProcess
from .worker import GRACE, Checked, import_limit

#: How long :meth:`Pool.advance` waits for a message, in seconds.
_TICK = 0.05
#: A worker that takes longer than this to start and import is kept for further layers.
_QUICK_IMPORT = 0.15
#: A worker ends itself at its limit, or when it is told to. This many seconds later, it is killed.
_LAST_RESORT = GRACE + 3.0


def cores() -> int:
    """Return how many cores this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


class _Worker:
    """A process, and the one task that it is at: importing, checking a layer, or exiting."""

    def __init__(self, batch: Batch) -> None:
        self.batch = batch
        self.process = WorkerProcess(batch.arguments, batch.options, batch.listing is not None)
        self.is_importing = True
        self.layer: Layer | None = None
        #: The names of the layers that it has finished.
        self.checked: list[str] = []
        self.begin(import_limit(batch.options))

    def begin(self, limit: float) -> None:
        """Start the clock for a task that may take ``limit`` seconds."""
        self.limit, self.began = limit, time.monotonic()

    @property
    def seconds(self) -> float:
        """How long its task has taken so far."""
        return time.monotonic() - self.began

    @property
    def is_past_limit(self) -> bool:
        """Whether its task has taken so long that it ends itself."""
        return self.seconds > self.limit + GRACE

    @property
    def is_exiting(self) -> bool:
        """Whether it has been told that there is no more to do."""
        return not self.is_importing and self.layer is None


class Pool:
    """The workers of one run. Call :meth:`advance` until it is done, and always :meth:`close`.

    Args:
        batches: What to check.
        jobs: How many workers run at once. None is one for each core, as far as that pays.

    Attributes:
        warnings: One for each death of a worker that no single layer causes.
    """

    def __init__(self, batches: Sequence[Batch], jobs: int | None) -> None:
        self.warnings: list[str] = []
        self._batches = batches
        self._size = jobs or cores()
        self._is_automatic = jobs is None
        self._workers: list[_Worker] = []
        #: For each listed Batch: the seconds that its import took, and when that ended.
        self._imports: dict[Batch, tuple[float, float]] = {}
        #: The Batches that a further worker has failed to import.
        self._not_importable: set[Batch] = set()
        #: For each layer that gets a second try: the warning, should it survive that.
        self._first_tries: dict[tuple[Batch, int], str] = {}

    @property
    def is_done(self) -> bool:
        """Whether every layer is checked and every worker has exited."""
        return not self._workers and all(batch.is_done for batch in self._batches)

    def running(self) -> list[str]:
        """Say what each worker is doing."""
        busy = [worker for worker in self._workers if not worker.is_exiting]
        return [str(w.layer.progress) if w.layer else f"importing {w.batch}" for w in busy]

    def advance(self) -> None:
        """Start the workers that are due, wait a moment, and take in what has happened."""
        self._start_workers()
        wait([worker.process.connection for worker in self._workers], _TICK)
        for worker in list(self._workers):
            is_overdue = worker.seconds > worker.limit + _LAST_RESORT
            is_needless = worker.is_importing and worker.batch.is_done
            has_ended = is_overdue or is_needless or worker.process.exit_code is not None
            if has_ended:
                worker.process.kill()
            self._receive(worker, is_alive=not has_ended)
            if has_ended:
                self._remove(worker)

    def close(self) -> None:
        """Kill the workers that are left, and keep what they have sent."""
        for worker in self._workers:
            worker.process.kill()
        while self._workers:
            worker = self._workers.pop()
            self._receive(worker, is_alive=False)
            worker.process.close()

    # Starting workers

    def _start_workers(self) -> None:
        for batch in self._batches:
            while sum(not w.is_exiting for w in self._workers) < self._size and self._wants(batch):
                self._workers.append(_Worker(batch))

    def _working_on(self, batch: Batch) -> list[_Worker]:
        return [w for w in self._workers if w.batch is batch and not w.is_exiting]

    def _wants(self, batch: Batch) -> bool:
        """Say whether a Batch has use for one more worker."""
        own = self._working_on(batch)
        if batch.listing is None:
            return not own
        if len(batch.waiting) <= sum(worker.is_importing for worker in own):
            return False
        if not own:
            return True
        return batch not in self._not_importable and self._pays(batch, len(own))

    def _pays(self, batch: Batch, workers: int) -> bool:
        """Say whether the present workers would need longer than a new one does to import."""
        if not self._is_automatic:
            return True
        import_seconds, listed_at = self._imports[batch]
        begun = len(batch.layers) - len(batch.waiting)
        seconds_per_layer = (time.monotonic() - listed_at) / max(begun, 1)
        return len(batch.waiting) * seconds_per_layer > import_seconds * workers

    # What a worker says

    def _receive(self, worker: _Worker, *, is_alive: bool) -> None:
        for message in worker.process.received():
            is_usable = True
            if worker.layer is None:
                is_usable = self._take_listing(worker, message)
            elif isinstance(message, Checked):
                self._take_checked(worker, worker.layer)
            else:
                if isinstance(message, TimeIsUp):
                    worker.layer.add(dumps.last_position(worker.process.folder))
                worker.layer.add(message)
                continue
            worker.is_importing, worker.layer = False, None
            if is_alive:
                self._give_next(worker, is_usable=is_usable)
        if worker.layer is not None and not is_alive:
            worker.layer.add(dumps.last_position(worker.process.folder))

    def _take_checked(self, worker: _Worker, layer: Layer) -> None:
        layer.is_done = True
        worker.checked.append(layer.progress.name)
        if warning := self._first_tries.get((worker.batch, layer.index)):
            self.warnings.append(warning)

    def _take_listing(self, worker: _Worker, listing: Listing) -> bool:
        """Keep a Batch's first listing. Say whether this one has the same layers."""
        batch = worker.batch
        if batch.listing is None:
            batch.list_as(listing)
            self._imports[batch] = worker.seconds, time.monotonic()
        elif listing.layers != batch.listing.layers:
            problems = [*listing.errors.values(), *(plugin.problem for plugin in listing.broken)]
            self._not_imported(worker, problems[0] if problems else "It found other layers.")
            return False
        return True

    def _give_next(self, worker: _Worker, *, is_usable: bool) -> None:
        is_spent = worker.checked and self._imports[worker.batch][0] < _QUICK_IMPORT
        if is_usable and worker.batch.waiting and not is_spent:
            worker.layer = worker.batch.waiting.popleft()
            worker.begin(worker.batch.options.time_limit)
            worker.process.send(worker.layer.index)
        else:
            worker.begin(0)
            worker.process.send(None)

    # A worker's end

    def _remove(self, worker: _Worker) -> None:
        exit_code = worker.process.exit_code or 0
        if worker.layer is not None:
            self._end_layer(worker, worker.layer, exit_code)
        elif worker.is_importing and not worker.batch.is_done:
            self._end_import(worker, exit_code)
        elif exit_code and worker.checked and not worker.is_past_limit:
            self.warnings.append(unfinished.died_later(exit_code, worker.checked))
        self._workers.remove(worker)
        worker.process.close()

    def _end_layer(self, worker: _Worker, layer: Layer, exit_code: int) -> None:
        progress, lines = layer.progress, dumps.last_lines(worker.process.folder)
        if worker.is_past_limit:
            progress.add(TimeIsUp(worker.limit, lines))
        elif worker.checked:
            warning = unfinished.died_later(exit_code, [*worker.checked, progress.name])
            self._first_tries[worker.batch, layer.index] = warning
            worker.batch.start_over(layer)
        else:
            progress.end(unfinished.died(exit_code, progress.position, lines))
        layer.is_done = True

    def _end_import(self, worker: _Worker, exit_code: int) -> None:
        batch = worker.batch
        if worker.is_past_limit:
            cause = f"it took more than {worker.limit:g} s, which --time-limit can raise"
        else:
            cause = f"its process {unfinished.how_it_ended(exit_code)}"
        lines = [f"{batch} cannot be imported: {cause}", *dumps.last_lines(worker.process.folder)]
        problem = "\n  ".join(lines)
        if batch.listing is None:
            batch.list_as(Listing(errors={" ".join(batch.arguments): problem}))
        else:
            self._not_imported(worker, problem)

    def _not_imported(self, worker: _Worker, problem: str) -> None:
        """Leave a Batch to its other workers. Without any, its waiting layers stay unchecked."""
        batch = worker.batch
        self._not_importable.add(batch)
        if all(other is worker for other in self._working_on(batch)):
            batch.end_waiting(unfinished.not_imported_again(problem))
