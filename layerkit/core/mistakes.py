"""The wording for a ``forward`` or ``backward`` that breaks the rules for Functions."""

import inspect
import linecache
import re
import shlex
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import FunctionError, WriteError
from .signature import parse

Shape = tuple[int, ...]


def input_name(function: Any, position: int) -> str:
    """Name an input as ``input 1 (gain)``, or as ``input 1`` where there is no signature."""
    names = parse(function.signature).names if function.signature is not None else ()
    return f"input {position}" + (f" ({names[position]})" if position < len(names) else "")


def derive_command(cls: type, *options: str) -> str:
    """Say what to type to have a Function's backward derived."""
    module = sys.modules.get(cls.__module__)
    file = Path(getattr(module, "__file__", None) or "")
    if file.suffix != ".py" or getattr(module, cls.__name__, None) is not cls:
        return f"print(lk.derive({cls.__name__}))"
    file = file.relative_to(Path.cwd()) if file.is_relative_to(Path.cwd()) else file
    return shlex.join(["layerkit", "derive", f"{file}:{cls.__name__}", *options])


def wrong_count(function: Any, returned: int, expected: int) -> FunctionError:
    """Describe a ``backward`` that returned too few or too many gradients."""
    names = ", ".join(input_name(function, position) for position in range(expected))
    return FunctionError(
        f"{type(function).__name__}.backward returned {returned} gradient(s) for {expected} "
        f"input(s): {names}. Return one per input, in order, with None where there is none."
    )


def shape_advice(got: Shape, wanted: Shape) -> str:
    """Say how a gradient of shape ``got`` probably becomes one of shape ``wanted``."""
    added = len(got) - len(wanted)
    if added >= 0 and all(n in (1, m) for n, m in zip(wanted, got[added:], strict=True)):
        stretched = [added + i for i, n in enumerate(wanted) if n != got[added + i]]
        axes = (*range(added), *stretched)
        reshape = f", then reshape it to {wanted}" if stretched else ""
        return f"sum it over axis {axes[0] if len(axes) == 1 else axes}{reshape}"
    if added == 1:
        for axis in range(len(got)):
            if got[:axis] + got[axis + 1 :] == wanted:
                return f"sum it over axis {axis}"
    if sorted(got) == sorted(wanted):
        return "its axes are in another order, so transpose it"
    if np.prod(got) == np.prod(wanted):
        return f"reshape it to {wanted}"
    return "return one gradient per input, in order, each of that input's shape"


def wrong_shape(function: Any, position: int, got: Shape, wanted: Shape) -> FunctionError:
    """Describe a gradient whose shape is not its input's."""
    return FunctionError(
        f"{type(function).__name__}.backward returned a gradient of shape {got} for "
        f"{input_name(function, position)} of shape {wanted}. Fix: {shape_advice(got, wanted)}."
    )


def not_an_array(function: Any, method: str, value: object) -> FunctionError:
    """Describe a result that is not an array of real numbers."""
    if type(value).__name__ in ("Variable", "Parameter"):
        return FunctionError(
            f"{type(function).__name__}.{method} returned a Variable. A Function works on plain "
            "arrays: use NumPy in it, not F, and pass each Variable as an input, not as a setting. "
            "To compose layers, write a plain function or a Link."
        )
    what = "None" if value is None else f"a {type(value).__name__}"
    if hasattr(value, "dtype"):
        what += f" of dtype {value.dtype}"
    return FunctionError(
        f"{type(function).__name__}.{method} returned {what}. "
        "Return an array of real numbers, or a tuple of them."
    )


def _raised_by_the_call(error: TypeError) -> bool:
    """Say whether the arguments did not fit, so that no line of the callee ran."""
    return error.__traceback__ is not None and error.__traceback__.tb_next is None


def explain_arguments(error: TypeError, function: Any, method: str) -> None:
    """Raise a FunctionError that shows the right definition, if ``method`` has another."""
    if _raised_by_the_call(error):
        tuples = "inputs, grad_outputs" if method == "backward" else "inputs"
        raise FunctionError(
            f"{type(function).__name__}.{method} has other arguments than a Function's. Define it "
            f"as `def {method}(self, {tuples})`, not static, and unpack there: `x, w = inputs`."
        ) from error


def explain_settings(error: TypeError, cls: type, inputs: Sequence[str]) -> None:
    """Raise a TypeError that lists what ``cls.apply`` takes, if the settings did not fit."""
    if _raised_by_the_call(error):
        problem = str(error).split("() ", 1)[-1]  # without the name of the constructor's class
        accepted = ", ".join([*inputs, *inspect.signature(cls).parameters])
        raise TypeError(f"{cls.__name__}() {problem}. Its arguments are {accepted}.") from None


def explain_write(
    error: ValueError, function: Any, method: str, inputs: Sequence[Any], grads: Sequence[Any] = ()
) -> None:
    """Raise a WriteError that names the array, if ``error`` is NumPy's refusal of a write."""
    if isinstance(error, WriteError) or "read-only" not in str(error):
        return
    handed = {input_name(function, i): array for i, array in enumerate(inputs)}
    handed |= {f"grad_outputs[{i}]": array for i, array in enumerate(grads)}
    where = f"{type(function).__name__}.{method}"
    if target := _written(error, handed):
        problem = f"wrote into {target}, which is read-only because others share it"
    else:
        problem = f"wrote into a read-only array, such as {' or '.join(handed) or 'an output'}"
    raise WriteError(
        f"{where} {problem}. Make a new array (`a = a * b`, not `a *= b`), or .copy() it first."
    ) from error


def _written(error: Exception, handed: Mapping[str, Any]) -> str | None:
    """Find which of the ``handed`` arrays is the first read-only one in the failing line."""
    frames, trace = [], error.__traceback__
    while trace and (trace := trace.tb_next):
        frames.append((trace.tb_frame, trace.tb_lineno))
    arrays = {name: array for name, array in handed.items() if isinstance(array, np.ndarray)}
    for frame, number in reversed(frames):
        line = linecache.getline(frame.f_code.co_filename, number)
        for value in _values_named(line, frame.f_locals):
            if isinstance(value, np.ndarray) and not value.flags.writeable:
                same = [name for name, array in arrays.items() if array is value]
                viewed = [name for name in arrays if np.may_share_memory(arrays[name], value)]
                return next(iter(same + viewed), None)
    return None


def _values_named(line: str, scope: Mapping[str, Any]) -> list[Any]:
    """List the values of the names in a line of source, with an ``out=`` argument first."""
    attributes = getattr(scope.get("self"), "__dict__", {})
    values = []
    pattern = r"(self\.)?(\w+)(?:\[(\d+)\])?"
    for on_self, name, index in re.findall("out=" + pattern, line) + re.findall(pattern, line):
        value = (attributes if on_self else scope).get(name)
        if isinstance(value, tuple) and index and int(index) < len(value):
            value = value[int(index)]
        values.append(value)
    return values
