"""One run of the user's code, and all that was recorded in it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from types import FrameType
from typing import Any, NamedTuple, NoReturn

import numpy as np

from ..core.arrays import read_only
from .nodes import Evaluation, Node, Operation, ancestors, found_in, values_in
from .operations import FLAT, IS, PLAIN
from .sites import Site, Untraceable, site_of, users_frame

#: A trace keeps every intermediate value, so it is refused beyond these.
MOST_OPERATIONS, MOST_BYTES = 200_000, 8 * 2**30


def is_inexact(value: Any) -> bool:
    """Say whether a value is made of floats or complex numbers, or holds any that is."""
    if isinstance(value, tuple | list):
        return any(map(is_inexact, value))
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind in "fc"
    return isinstance(value, float | complex)


class Condition(NamedTuple):
    """A node that has decided a branch."""

    node: Node
    outcome: bool
    site: Site | None
    #: How many conditions came before it.
    number: int


class Moment(NamedTuple):
    """The variables of a function that runs a loop: between two iterations, or at a condition."""

    #: How many nodes the trace has by then.
    position: int
    variables: Mapping[str, Any]
    condition: Condition | None = None


class UnrolledLoop(NamedTuple):
    """A ``for`` loop that has run to its end. An iteration's nodes follow its item."""

    sequence: Node
    #: The number of iterations, which is pinned. It comes just before the first item.
    length: Node
    items: Sequence[Node]
    #: Comes just after the last iteration.
    end: Node
    site: Site
    #: Before each iteration, and after the last.
    starts: Sequence[Moment]
    #: At each condition that was decided in it.
    decisions: Sequence[Moment]
    #: Whether iterations were left out, so that its results are not forward's.
    is_partial: bool


class Trace:
    """Makes nodes, and keeps what the graph alone does not show.

    Args:
        is_symbolic: Whether lengths, shapes, dtypes and settings are recorded too.

    Attributes:
        nodes: All, in the order in which they ran.
        conditions: Those that have decided a branch.
        choices: The conditions that compare a string with the value that it has here.
        pinned: The nodes whose plain value Python took, as for a loop, and where.
        settings: What a symbolic trace has read from ``self``.
        loops: Those over a traced sequence, in the order in which they have ended.
        open_loops: For each that is running, what is to hear of a condition.
        last_frame: Where the last operation came from. Its variables give the nodes their names.
        skipped: The iterations to leave out, each as the site of its loop and its number.
        forced: The outcome to give the condition with this number, whatever its value is.
        probes: The same graph at other points, where a rule may ask about them.
    """

    def __init__(self, *, is_symbolic: bool = False) -> None:
        self.is_symbolic = is_symbolic
        self.nodes: list[Node] = []
        self.conditions: list[Condition] = []
        self.choices: list[Node] = []
        self.pinned: list[tuple[Node, Site]] = []
        self.settings: list[Node] = []
        self.loops: list[UnrolledLoop] = []
        self.open_loops: list[Callable[[Condition], None]] = []
        self.last_frame: FrameType | None = None
        self.skipped: Collection[tuple[Site, int]] = ()
        self.forced: Mapping[int, bool] = {}
        self.probes: Sequence[Evaluation] = ()
        self.is_in_users_code = True
        #: The globals of the layer's module, whose names printed source may use.
        self.module_globals: Mapping[str, Any] = {}
        self.uses_xp = False
        self._bytes = 0
        self._refusal: Untraceable | None = None

    def add(self, operation: Operation, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Node:
        """Apply an operation to nodes and constants, and record that."""
        value = operation.function(*values_in(args), **values_in(kwargs))
        if type(value) is np.ndarray:
            self._bytes += value.nbytes if value.base is None else 0
            value = read_only(value)  # a write that went unrecorded would change the past
        is_reached = any(node.is_active for node in found_in((args, kwargs), Node))
        is_active = is_reached and is_inexact(value) and operation.name not in FLAT
        site = site_of(users_frame()) if self.is_in_users_code else None
        node = Node(operation, args, kwargs, value, is_active, site)
        self.nodes.append(node)
        if len(self.nodes) > MOST_OPERATIONS or self._bytes > MOST_BYTES:
            self.refuse(
                f"It needs more than {MOST_OPERATIONS:,} operations or {MOST_BYTES // 2**30} GiB. "
                "Use smaller inputs, or operations on whole arrays in place of loops."
            )
        return node

    def may_be_active(self, node: Node) -> bool:
        """In a loop, any float may be: a state that starts as a constant gets a gradient later."""
        return node.is_active or (bool(self.open_loops) and is_inexact(node.value))

    def decide(self, node: Node) -> bool:
        """Return the truth of a node, for a branch."""
        outcome = self.forced.get(len(self.conditions), bool(node.value))
        if self.is_symbolic:
            site = site_of(users_frame()) if self.is_in_users_code else None
            self.conditions.append(Condition(node, outcome, site, len(self.conditions)))
            for note in self.open_loops:
                note(self.conditions[-1])
        return outcome

    def choose(self, node: Node) -> Any:
        """Return a string's plain value. Each other value is then another branch."""
        for source in ancestors(node) if self.is_symbolic else ():  # as in "_" + self.method
            is_built = any(isinstance(parent.value, str) for parent in source.parents())
            if isinstance(source.value, str) and not is_built:
                self.choices.append(self.add(PLAIN["eq"], (source, source.value), {}))
                self.decide(self.choices[-1])
        return node.value

    def chosen_in(self, condition: Node) -> list[Node]:
        """List the strings in a condition that :meth:`choose` has given away."""
        strings = [choice.args[0] for choice in self.choices]
        return [parent for parent in condition.parents() if parent in strings]

    def note_whether_none(self, node: Node) -> None:
        """Python's ``is None`` cannot be overloaded, so take it that the code has asked."""
        self.decide(self.add(IS, (node, None), {}))

    def pin(self, node: Node) -> Any:
        """Return a node's plain value, from which the trace cannot be followed further."""
        if self.is_symbolic and self.is_in_users_code:
            self.pinned.append((node, site_of(users_frame())))
        return node.value

    def refuse(self, problem: str) -> NoReturn:
        """Stop tracing, at the user's line."""
        site = site_of(users_frame()) if self.is_in_users_code else None
        self._refusal = Untraceable(problem, site)
        raise self._refusal

    def finish(self) -> None:
        """End the user's code. Raise a refusal again that a bare ``except`` has swallowed."""
        self.is_in_users_code = False
        if self._refusal is not None:
            raise self._refusal
