"""Watching the user's own code run: which lines it reaches, and which numbers it names.

Python's trace function is set for one run at a time, and whichever was set before is put back. So
this works under a coverage tool or a debugger, which miss only that run.
"""

import dis
import inspect
import math
import sys
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from types import CodeType, FrameType, ModuleType
from typing import Any, NamedTuple

import numpy as np

#: The bundled plugins that stand between the checks and a framework.
BRIDGES = frozenset({"layerkit_jax", "layerkit_torch", "layerkit_triton"})
#: The libraries whose lines count as work, since they interpret the user's kernels.
_INTERPRETERS = frozenset({"triton"})
#: The packages that layers are built with. All other code is the user's, installed or not.
_LIBRARIES = sys.stdlib_module_names | {
    *("layerkit", *BRIDGES, *_INTERPRETERS),
    *("cupy", "equinox", "flax", "jax", "jaxlib", "numpy", "scipy", "torch"),
}
#: Numbers are followed through this many attributes, as in ``self.config.block``.
_ATTRIBUTES_DEEP = 2
#: A longer list or tuple holds data, and no settings.
_LONGEST = 16
#: A function that is called in a loop is read this many times.
_CALLS_READ = 8


class Place(NamedTuple):
    """A line of source code."""

    filename: str
    line: int


def _package(scope: Mapping[str, Any]) -> str:
    return str(scope.get("__name__")).partition(".")[0]


def is_users(frame: FrameType) -> bool:
    """Say whether a frame runs the user's code."""
    return _package(frame.f_globals) not in _LIBRARIES


def users_modules() -> list[ModuleType]:
    """List the imported modules that are no library's."""
    return [
        module
        for name, module in list(sys.modules.items())
        if name.partition(".")[0] not in _LIBRARIES and type(module) is ModuleType
    ]


def current_place() -> Place | None:
    """Return the user's line that is running, inside the layer; None if only a library's is."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if is_users(frame):
            return Place(frame.f_code.co_filename, frame.f_lineno)
        if frame.f_globals["__name__"].startswith("layerkit.checks.contract"):
            break  # further out is the code that asked for the check
    return None


def _traced(run: Callable[[], object], on_call: Callable[..., Any]) -> None:
    before = sys.gettrace()
    sys.settrace(on_call)
    try:
        run()
    finally:
        sys.settrace(before)


def at_each_line(run: Callable[[], object], action: Callable[[], object]) -> None:
    """Call ``run``, and ``action`` before each line of the user's code, or of an interpreter's."""

    def on_line(frame: FrameType, event: str, argument: object) -> Any:
        if event == "line":
            action()
        return on_line

    def on_call(frame: FrameType, event: str, argument: object) -> Any:
        return on_line if is_users(frame) or _package(frame.f_globals) in _INTERPRETERS else None

    _traced(run, on_call)


class LineRecorder:
    """Collects the lines that run in some functions, and in the helpers that they call.

    Attributes:
        lines: By function that was entered, the lines that ran. A helper counts if it is in the
            same file as its caller.
    """

    def __init__(self, roots: Collection[CodeType]) -> None:
        self._roots = roots
        self.lines: dict[CodeType, set[int]] = {}

    def record(self, run: Callable[[], object]) -> None:
        """Add the lines that ``run`` reaches."""
        _traced(run, self._on_call)

    def _on_call(self, frame: FrameType, event: str, argument: object) -> Any:
        code, caller = frame.f_code, frame.f_back and frame.f_back.f_code
        is_helper = caller in self.lines and caller.co_filename == code.co_filename
        if not (code in self._roots or is_helper):
            return None
        self.lines.setdefault(code, set())
        return self._on_line

    def _on_line(self, frame: FrameType, event: str, argument: object) -> Any:
        if event == "line":
            self.lines[frame.f_code].add(frame.f_lineno)
        return self._on_line


def numbers_named(run: Callable[[], object]) -> dict[float, set[str]]:
    """Collect the literals, arguments, globals and attributes of the functions that ``run`` calls.

    Those are the user's functions, and each ``forward`` of a library's.

    Returns:
        Each number in the order in which it was met, with its names. A literal's name is empty.
    """
    found: dict[float, set[str]] = {}
    calls: Counter[CodeType] = Counter()

    def on_call(frame: FrameType, event: str, argument: object) -> None:
        code = frame.f_code
        is_layers = is_users(frame) or (
            code.co_name == "forward" and _package(frame.f_globals) != "layerkit"
        )
        if not is_layers or calls[code] == _CALLS_READ:
            return
        calls[code] += 1
        values = [("", constant) for constant in code.co_consts]
        values += frame.f_locals.items()
        values += [(name, frame.f_globals.get(name)) for name in code.co_names]
        for name, value in values:
            for own_name, number in _numbers_in(name, value, code.co_names, _ATTRIBUTES_DEEP):
                found.setdefault(number, set()).add(own_name)

    _traced(run, on_call)
    return found


def runs_a_while_loop(run: Callable[[], object]) -> bool:
    """Say whether ``run`` calls a function of the user's that has a ``while``, or JAX's."""
    codes: set[CodeType] = set()

    def on_call(frame: FrameType, event: str, argument: object) -> None:
        if is_users(frame):
            codes.add(frame.f_code)

    _traced(run, on_call)
    return any("while_loop" in code.co_names or _has_while(code) for code in codes)


def _has_while(code: CodeType) -> bool:
    """Look for a jump back that does not lead to the head of a ``for``. It needs no source."""
    instructions = {step.offset: step for step in dis.get_instructions(code)}
    targets = [step.argval for step in instructions.values() if "JUMP_BACKWARD" in step.opname]
    return any(instructions[at].opname not in ("FOR_ITER", "EXTENDED_ARG") for at in targets)


def _numbers_in(
    name: str, value: Any, attributes: Collection[str], depth: int
) -> Iterator[tuple[str, float]]:
    """Yield the finite numbers that ``value`` is, lists, or has among these ``attributes``."""
    kind = type(value)
    if kind in (int, float) or issubclass(kind, np.integer | np.floating):
        if abs(value) < math.inf:
            yield name, value if kind in (int, float) else value.item()
    elif not depth or issubclass(kind, ModuleType | np.ndarray | str):
        return
    elif kind in (list, tuple, dict):
        items = value.items() if kind is dict else ((name, item) for item in value)
        for key, item in items if len(value) <= _LONGEST else ():
            yield from _numbers_in(str(key), item, attributes, depth - 1)
    else:
        for attribute in attributes:
            member = inspect.getattr_static(value, attribute, None)  # it runs none of their code
            if member is not None:
                yield from _numbers_in(attribute, member, attributes, depth - 1)
