"""Making every call of a layer start from the same state."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Generic, TypeVar

from ...core.arrays import Array
from .slots import Slot, same_bytes
from .snapshots import Snapshot

_State = TypeVar("_State", bound=Snapshot)
_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Replay(Generic[_State, _Result]):
    """The state from which each call starts.

    Attributes:
        start: That state.
        first: What a first call from it returned.
        dirty: The slots that this call changed. Only they are put back between calls.
    """

    start: _State
    first: _Result
    dirty: Sequence[Slot]

    def rewind(self) -> None:
        """Undo what the last call did to the layer."""
        for slot in self.dirty:
            slot.restore()


@contextmanager
def replaying(
    snapshot: Callable[[], _State], call: Callable[[], _Result], seed: int
) -> Iterator[Replay[_State, _Result]]:
    """Call a layer once to see what that changes. After the block, it is as it was found.

    Args:
        snapshot: Takes a Snapshot of the layer.
        call: Calls the layer at its inputs.
        seed: What the random numbers start from.
    """
    with ExitStack() as stack:
        stack.enter_context(snapshot().undisturbed(seed))
        start = snapshot()
        before = start.parameter_values()
        first = call()

        later = snapshot()
        if _differ(before, later.parameter_values()):
            # The call made or set parameters, as a lazy layer's does. Go on from there.
            stack.enter_context(later.undisturbed(seed))
            start = snapshot()
            first = call()

        replay = Replay(start, first, start.dirty())
        replay.rewind()
        stack.callback(start.restore)
        yield replay


def _differ(before: dict[str, Array], after: dict[str, Array]) -> bool:
    return before.keys() != after.keys() or not all(same_bytes(before[n], after[n]) for n in before)
