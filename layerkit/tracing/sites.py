"""The place in the user's code that an operation comes from."""

import ast
import dis
import functools
import inspect
import itertools
import linecache
import os
from types import CodeType, FrameType
from typing import NamedTuple

_NOT_THE_USERS = ("layerkit.", "numpy.", "scipy.")
_UNPACKING = ("UNPACK_SEQUENCE", "UNPACK_EX", "LIST_EXTEND", "CALL_FUNCTION_EX")


class Site(NamedTuple):
    """One instruction. A loop's iterations, and a helper's calls, come to the same one."""

    code: CodeType
    offset: int
    line: int

    def __str__(self) -> str:
        return f"{os.path.basename(self.code.co_filename)}:{self.line}"

    def whole_line(self) -> str:
        """Return the line of source; it is empty if the source is not at hand."""
        return linecache.getline(self.code.co_filename, self.line).strip()

    def expression(self) -> str:
        """Return the source of the expression that the instruction completes, on one line."""
        positions = itertools.islice(self.code.co_positions(), self.offset // 2, None)
        first, last, start, stop = next(positions)
        if first is None or last is None or start is None:
            return self.whole_line()
        name = self.code.co_filename
        lines = [linecache.getline(name, n).encode() for n in range(first, last + 1)]
        lines[-1] = lines[-1][:stop]  # the columns count bytes
        lines[0] = lines[0][start:]
        return " ".join(b" ".join(lines).decode(errors="replace").split())

    def is_on_the_way_to_an_error(self) -> bool:
        """Say whether this is an ``assert``, or lies in a block that ends with ``raise``."""
        if self.instruction().opname == "RAISE_VARARGS":
            return True
        for node in ast.walk(ast.parse("".join(linecache.getlines(self.code.co_filename)))):
            for block in (node.body, node.orelse) if isinstance(node, ast.If) else ():
                is_raising = block and isinstance(block[-1], ast.Raise)
                if is_raising and block[0].lineno <= self.line <= (block[-1].end_lineno or 0):
                    return True
        return self.whole_line().startswith("assert")

    def is_an_unpacking(self) -> bool:
        """Say whether this takes a sequence apart, as ``a, b = pair`` and ``f(*pair)`` do."""
        return self.instruction().opname in _UNPACKING

    def leaves(self, loop: "Site", outcome: bool) -> bool:
        """Say whether a condition with this outcome goes straight on to a loop's next iteration.

        It does for ``continue``, and where it passes over an ``if`` that ends the loop's body.
        """
        instructions = list(dis.get_instructions(self.code))
        places = {instruction.offset: place for place, instruction in enumerate(instructions)}
        place, is_decided = places[self.instruction().offset], False
        while True:
            name, target = instructions[place].opname, instructions[place].argval
            if name.startswith("POP_JUMP") and name.endswith(("TRUE", "FALSE")) and not is_decided:
                is_decided = True
                place = places[target] if name.endswith(str(outcome).upper()) else place + 1
            elif name in ("JUMP_BACKWARD", "JUMP_FORWARD"):
                place = places[target]
            elif name in ("TO_BOOL", "NOP", "NOT_TAKEN", "EXTENDED_ARG"):
                place += 1
            else:
                return self.code is loop.code and instructions[place] == loop.instruction()

    def instruction(self) -> dis.Instruction:
        """Return the instruction itself."""
        return _instruction_at(self.code, self.offset)


@functools.lru_cache(maxsize=1024)
def _instruction_at(code: CodeType, offset: int) -> dis.Instruction:
    """Once Python has specialised an instruction, a frame may give an offset inside it."""
    earlier = (i for i in dis.get_instructions(code) if i.offset <= offset)
    return max(earlier, key=lambda instruction: instruction.offset)


def is_users(frame: FrameType) -> bool:
    """Say whether a frame runs other code than layerkit's, NumPy's or SciPy's."""
    module = str(frame.f_globals.get("__name__"))
    return module == "layerkit.core.operators" or not module.startswith(_NOT_THE_USERS)


def users_frame() -> FrameType:
    """Return the innermost frame that runs the user's code."""
    frame = inspect.currentframe()
    assert frame is not None
    while frame.f_back and not is_users(frame):
        frame = frame.f_back
    return frame


def site_of(frame: FrameType) -> Site:
    """Return what a frame is executing."""
    return Site(frame.f_code, frame.f_lasti, frame.f_lineno)


def sites_of(error: BaseException) -> list[Site]:
    """List the user's instructions in a traceback, from the outermost to the innermost."""
    sites, entry = [], error.__traceback__
    while entry is not None:
        if is_users(entry.tb_frame):
            sites.append(Site(entry.tb_frame.f_code, entry.tb_lasti, entry.tb_lineno))
        entry = entry.tb_next
    return sites


class Untraceable(BaseException):
    """The tracer cannot follow this code. It is no Exception, or the code might swallow it.

    Args:
        problem: What happens, and what to write instead.
        site: Where, if that is known.
    """

    def __init__(self, problem: str, site: Site | None = None) -> None:
        super().__init__(problem)
        self.problem, self.site = problem, site

    def __str__(self) -> str:
        if self.site is None:
            return self.problem
        return f"{self.problem}\n  line {self.site.line}, at {self.site}: {self.site.whole_line()}"
