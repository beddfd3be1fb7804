"""The tests that no Tracer can overload, and that are therefore looked for in forward's code."""

import dis
import itertools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from ..tracing.nodes import Node


class UntracedTests(NamedTuple):
    """What some code asks of its values."""

    #: For each ``name is None``, ``is True`` and ``is False``: the name, and that constant.
    identities: set[tuple[str, bool | None]]
    #: Whether it calls ``type`` or has a ``match`` on one.
    of_types: bool

    def compare_with(self, constant: bool | None) -> bool:
        """Say whether anything is compared with this constant by ``is``."""
        return any(other is constant for _, other in self.identities)


def untraced_tests(nodes: Iterable[Node]) -> UntracedTests:
    """Search the functions that have made these nodes."""
    codes = {node.site.code for node in nodes if node.site}
    instructions = [instruction for code in codes for instruction in dis.get_instructions(code)]
    has_a_match = any(instruction.opname.startswith("MATCH_") for instruction in instructions)
    return UntracedTests(set(_identities(instructions)), has_a_match or _calls_type(instructions))


def _calls_type(instructions: list[dis.Instruction]) -> bool:
    """Say whether it does so for anything but ``type(self)``."""
    for place, instruction in enumerate(instructions):
        if instruction.opname == "LOAD_GLOBAL" and instruction.argval == "type":
            argument, following = instructions[place + 1 : place + 3]
            if argument.argval != "self" or "CALL" not in following.opname:
                return True
    return False


def _identities(instructions: list[dis.Instruction]) -> Iterator[tuple[str, Any]]:
    """The name is that of the variable, the attribute or the key that was loaded last."""
    name = ""
    for instruction, following in itertools.pairwise(instructions):
        loaded = instruction.argval
        if instruction.opname.startswith("LOAD") and isinstance(loaded, str):
            name = loaded
        if following.opname.endswith("_NONE"):
            yield name, None
        elif following.opname == "IS_OP" and (loaded is None or type(loaded) is bool):
            yield name, loaded
