"""Whether calls are recorded for a backward pass. Each thread has its own setting."""

import inspect
import threading
from collections.abc import Callable
from contextlib import ContextDecorator
from typing import Any, TypeVar, overload

_Callable = TypeVar("_Callable", bound=Callable[..., Any])


class _Mode(threading.local):
    recording = True
    #: The settings to return to, one for each open block.
    outer: tuple[bool, ...] = ()
    #: The harness sets this to see, or replace, what each forward returns:
    #: ``watch(call, inputs, result) -> result``.
    watch: Any = None
    #: The harness sets this to follow the values whose gradient is stopped. Its ``call`` then makes
    #: each call of a Function, and its ``detached`` is told of each ``detach``.
    stops: Any = None
    #: The harness sets this to run each Function's ``reference_forward``, where it has one.
    references = False


mode = _Mode()


class _Recording(ContextDecorator):
    """Sets the mode for a block. It keeps nothing itself, so it can be used again, anywhere."""

    def __init__(self, enabled: bool) -> None:
        self._enabled = enabled

    def __enter__(self) -> None:
        mode.outer += (mode.recording,)
        mode.recording = self._enabled

    def __exit__(self, *error: object) -> None:
        mode.recording = mode.outer[-1]
        mode.outer = mode.outer[:-1]

    def __call__(self, func: _Callable) -> _Callable:
        if not callable(func):
            raise TypeError(f"This takes a function to decorate, or no argument; not {func!r}.")
        late = inspect.isgeneratorfunction, inspect.iscoroutinefunction, inspect.isasyncgenfunction
        if any(runs_late(func) for runs_late in late):
            raise TypeError(
                "The body of a generator or a coroutine runs after the decorator has ended. "
                "Put a `with` block inside it, around the calls."
            )
        return super().__call__(func)


@overload
def no_grad() -> _Recording: ...
@overload
def no_grad(function: _Callable, /) -> _Callable: ...
def no_grad(function: Any = None, /) -> Any:
    """Record nothing in this thread, inside a ``with`` block or a decorated function."""
    return _Recording(False) if function is None else _Recording(False)(function)


@overload
def enable_grad() -> _Recording: ...
@overload
def enable_grad(function: _Callable, /) -> _Callable: ...
def enable_grad(function: Any = None, /) -> Any:
    """Record again, inside a ``no_grad`` block."""
    return _Recording(True) if function is None else _Recording(True)(function)
