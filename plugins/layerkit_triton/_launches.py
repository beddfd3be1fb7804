"""Running a kernel in the interpreter as a GPU would, or saying that it cannot be done.

In a check, a lane outside the arguments is an error, and so is what the interpreter gets wrong. A
program under ``layerkit run`` should reach its end, so there the lane is dropped, with a warning.
"""

import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch
import triton

import layerkit as lk

from . import _libdevice, _private, has_gpu
from ._bounds import Bounds, tensors_in

__tracebackhide__ = True  # a report shows the kernel's own lines

_NO_BFLOAT16 = "Triton's interpreter computes wrongly in bfloat16. Check in float32, or on a GPU."
_NO_GPU = (
    "there is no GPU, and Triton's interpreter is off. Set TRITON_INTERPRET=1 before Triton is "
    "imported, or use the commands, which do."
)


@dataclass
class _Launch:
    """The kernel that is running."""

    name: str
    #: None until its arguments are known, and once it has made a pointer of an integer.
    bounds: Bounds | None = None
    #: The modules, by the id of their globals, for which the language has been patched.
    patched: dict[int, Any] = field(default_factory=dict)


_launch: ContextVar[_Launch] = ContextVar("launch")
#: For each open block of :func:`mended`, whether it is a check's.
_blocks: list[bool] = []


@contextmanager
def mended(*, is_checking: bool) -> Iterator[None]:
    """Replace parts of the interpreter for a block, unless an outer block has."""
    with ExitStack() as undo:

        def replace(owner: Any, name: str, new: Any) -> None:
            undo.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, new)

        if triton.knobs.runtime.interpret and not _blocks:
            for (owner, name), wrapper in _WRAPPERS.items():
                replace(owner, name, _wrapping(wrapper, getattr(owner, name)))
            for replacement in _libdevice.replacements():
                replace(*replacement)
        if is_checking and not has_gpu():
            replace(*_private.COMPILED_LAUNCH, _refuse_compiled)
        _blocks.append(is_checking)
        undo.callback(_blocks.pop)
        yield


def _wrapping(wrapper: Callable[..., Any], real: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args, **kwargs: wrapper(real, *args, **kwargs)


def _refuse_compiled(*args: Any, **kwargs: Any) -> None:
    raise lk.errors.CannotCheckError(_NO_GPU)


def _report(error: Exception) -> None:
    if any(_blocks):
        raise error
    warnings.warn(str(error), RuntimeWarning, stacklevel=1)


def _reported_lanes(pointers: Any, mask: lk.Array, verb: str, fix: str) -> lk.Array | None:
    """Report and return the active lanes that lie outside the arguments; None if none does."""
    launch = _launch.get()
    if not launch.bounds:
        return None
    addresses, width = _private.lanes_of(pointers), _private.width_of(pointers)
    outside = launch.bounds.outside(addresses, mask, width)
    if outside is None:
        return None
    where = launch.bounds.describe(addresses, outside, width)
    message = f"the kernel {launch.name} {verb} {where}\nOn a GPU that is undefined. {fix}"
    _report(lk.errors.OutOfBoundsError(message))
    return outside


# The wrappers. Each takes the real function first.


def _run(real: Any, executor: Any, /, *args: Any, **kwargs: Any) -> Any:
    if any(x.dtype == torch.bfloat16 for x in tensors_in((*args, *kwargs.values()))):
        _report(lk.errors.CannotCheckError(_NO_BFLOAT16))
    name = _private.kernel_name(executor)
    token = _launch.set(_Launch(name))
    try:
        return real(executor, *args, **kwargs)
    except _private.InterpreterError as wrapped:
        error: BaseException = wrapped
        while isinstance(error, _private.InterpreterError) and error.__cause__:
            error = error.__cause__
        if isinstance(error, lk.LayerkitError | NameError | MemoryError):
            raise error from None
        if not any(_blocks):
            raise
        # The compiler may take what the interpreter does not, so this is no verdict.
        message = f"Triton's interpreter cannot run {name}: {error!r}"
        raise lk.errors.CannotCheckError(message).with_traceback(error.__traceback__) from None
    finally:
        _launch.reset(token)


def _to_host(real: Any, executor: Any, args: Any, kwargs: Any) -> Any:
    args, kwargs = real(executor, args, kwargs)
    by_name = dict(zip(_private.parameter_names(executor), args, strict=False))
    _launch.get().bounds = Bounds(by_name | kwargs)
    return args, kwargs


def _access(verb: str, pointers_at: int, mask_at: int, real: Any, builder: Any, *args: Any) -> Any:
    mask = _private.lanes_of(args[mask_at]).astype(bool)
    fix = "Give the access a mask, such as mask=offsets < n."
    if (outside := _reported_lanes(args[pointers_at], mask, verb, fix)) is not None:
        args = (*args[:mask_at], _private.mask_of(mask & ~outside), *args[mask_at + 1 :])
    return real(builder, *args)


def _compare_and_swap(real: Any, builder: Any, pointers: Any, *args: Any) -> Any:
    """Send a lane outside the arguments to a spare word, since no mask can drop it."""
    addresses = _private.lanes_of(pointers)
    every_lane = np.ones(addresses.shape, bool)
    spare = np.zeros(1, np.uint64)
    fix = "atomic_cas takes no mask, so allocate an element for each index."
    if (outside := _reported_lanes(pointers, every_lane, "writes", fix)) is not None:
        addresses = np.where(outside, spare.ctypes.data, addresses)
        pointers = _private.with_addresses(pointers, addresses)
    return real(builder, pointers, *args)


def _to_pointer(real: Any, *args: Any) -> Any:
    _launch.get().bounds = None
    return real(*args)


def _bfloat16(real: Any, builder: Any) -> Any:
    _report(lk.errors.CannotCheckError(_NO_BFLOAT16))
    return real(builder)


def _convert(real: Any, argument: Any) -> Any:
    return _private.float32_scalar(argument) if isinstance(argument, float) else real(argument)


def _patch_once(real: Any, function: Any) -> Any:
    """Patch the language once for each module in a launch. Each call of ``tl.sum`` would anew."""
    patched = _launch.get(_Launch("")).patched
    if id(function.__globals__) not in patched:
        patched[id(function.__globals__)] = real(function)
    return patched[id(function.__globals__)]


def _same_time(real: Any, *args: Any, **kwargs: Any) -> list[float]:
    """Have the autotuner take its first configuration, since timing needs a GPU."""
    return [0.0] * 3


_WRAPPERS: dict[_private.Hook, Callable[..., Any]] = {
    _private.LAUNCH: _run,
    _private.TO_HOST: _to_host,
    _private.INTEGER_TO_POINTER: _to_pointer,
    _private.COMPARE_AND_SWAP: _compare_and_swap,
    _private.BFLOAT16: _bfloat16,
    _private.CONVERT: _convert,
    _private.PATCH_LANGUAGE: _patch_once,
    _private.SANITIZE_OVERFLOW: lambda real, *args: None,  # that saves a seventh of the time
    _private.BENCHMARK: _same_time,
    **{hook: partial(_access, *layout) for hook, layout in _private.ACCESSES.items()},
}
