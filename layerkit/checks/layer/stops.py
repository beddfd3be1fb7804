"""Holding constant the values whose gradient a layer stops on purpose.

A layer such as ``x + (round(x) - x).detach()`` does not claim to give the gradient of its forward.
It claims that of g(x) = x + c, where c is the value that the detached term has at the point. So one
call at the point records each such value, and all later calls get the recorded ones.

A value is *stopped* if it comes from ``detach`` or a ``no_grad`` block, or is computed from stopped
values and constants alone. It is replaced only where it enters the graph again. A value that goes
through ``.data`` or NumPy on its way loses the mark, so that such a cut still fails.
"""

from collections.abc import Iterable, Sequence
from typing import Any

from ...core.arrays import Array
from .user_code import Place, current_place


class Stops:
    """The stopped values of a layer at one point, in any framework's arrays.

    Attributes:
        point: Where they are recorded.
        places: The lines that stopped them. None stands for a line of the framework's.
        is_recording: Whether the first call is still to come, or running.
    """

    def __init__(self, point: Sequence[Array]) -> None:
        self.point = point
        self.places: dict[Place | None, None] = {}
        self.is_recording = True
        self._recorded: list[Any] = []
        self.start_call()

    def start_call(self) -> None:
        """Forget the last call's marks, and go back to the first recorded value."""
        #: By id, each stopped value and its place. It is kept, so that its id is not used again.
        self._marks: dict[int, tuple[Any, Place | None]] = {}
        self._count = 0

    def stop(self, results: Iterable[Any]) -> None:
        """Mark values as stopped by the line that is running."""
        place = current_place()
        self._marks |= {id(value): (value, place) for value in results}

    def pass_on(self, arguments: Iterable[Any], results: Iterable[Any]) -> None:
        """Mark the results of an operation outside the graph, if an argument is marked."""
        for argument in filter(self.is_stopped, arguments):
            _, place = self._marks[id(argument)]
            self._marks |= {id(value): (value, place) for value in results}
            return

    def add_place(self) -> None:
        """Count the line that is running among the places, without marking a value."""
        self.places[current_place()] = None

    def is_stopped(self, value: Any) -> bool:
        """Say whether a value is marked."""
        return id(value) in self._marks

    def held(self, value: Any, copy: Any) -> Any:
        """Return the array to use for a stopped ``value``, given a copy of its elements."""
        self.places[self._marks[id(value)][1]] = None
        if self.is_recording:
            self._recorded.append(copy)
            return copy
        self._count += 1
        # Far from the point, the layer may take another route. Then the value is left as it is.
        earlier = self._recorded[self._count - 1 : self._count]
        return earlier[0] if earlier and earlier[0].shape == copy.shape else copy
