"""A recorded call as bytes, which another process can replay without the program.

What a module defines is stored by its name, as pickle does. But importing a script would run it
again, so what the script defines is stored by value, with cloudpickle, beside the call.

Those stored definitions go stale once the user mends the layer. So if the script has changed, its
imports, definitions and constants are run anew, and take their places. Nothing else in it runs.
"""

import ast
import hashlib
import io
import marshal
import pickle
import sys
from collections import ChainMap
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

import cloudpickle

from ...errors import InputError
from ..layer.recorder import MOST_BYTES

Reducers = Mapping[type, Callable[[Any], Any]]

_DEFINITIONS = (ast.Import, ast.ImportFrom, ast.FunctionDef, ast.ClassDef)


class _Buffer(io.BytesIO):
    def write(self, data: Any) -> int:
        if self.tell() + memoryview(data).nbytes > 2 * MOST_BYTES:
            raise pickle.PicklingError("it refers to more than 1 GiB of data")
        return super().write(data)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Notes the source files of the code that it stores by value."""

    def __init__(self, reducers: Reducers, by_name: Mapping[int, str]) -> None:
        self.buffer = _Buffer()
        self.dispatch_table = ChainMap(dict(reducers), cloudpickle.Pickler.dispatch_table)
        super().__init__(self.buffer)
        self._by_name = by_name
        self.named: dict[str, Any] = {}
        self.files: set[str] = set()

    def persistent_id(self, value: Any) -> str | None:
        if (name := self._by_name.get(id(value))) is not None:
            self.named[name] = value
        return name

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType):
            self.files.add(value.co_filename)
            return marshal.loads, (marshal.dumps(value),)  # cloudpickle would drop the file's name
        is_wrapper = callable(value) and not isinstance(value, type | FunctionType)
        if is_wrapper and (address := _address(value)):  # such as a custom_vjp
            return _imported, address
        return super().reducer_override(value)


def _address(value: Any) -> tuple[str, str] | None:
    """Return the module and the name by which a decorated function can be imported."""
    module, name = getattr(value, "__module__", None), getattr(value, "__name__", None)
    if module == "__main__" or not (isinstance(module, str) and isinstance(name, str)):
        return None
    return (module, name) if getattr(sys.modules.get(module), name, None) is value else None


def _imported(module: str, name: str) -> Any:
    __import__(module)
    return getattr(sys.modules[module], name)


def dumps(call: Any, reducers: Reducers) -> bytes:
    """Store a call, and what it needs of the running script."""
    script = vars(sys.modules["__main__"])
    definitions = {id(value): name for name, value in list(script.items()) if callable(value)}
    of_call, of_script = _Pickler(reducers, definitions), _Pickler(reducers, {})
    of_call.dump(call)
    # The globals of this function become those of all the script's functions.
    marker = FunctionType((lambda: None).__code__, script)
    of_script.dump((of_call.named, marker))

    file = script.get("__file__")
    inner = (of_call.files | (of_script.files - {file})) - {__file__}
    return pickle.dumps(
        {
            "call": of_call.buffer.getvalue(),
            "definitions": of_script.buffer.getvalue(),
            "script": (file, _digest(file)),
            "others": {name: _digest(name) for name in inner},
        }
    )


def _digest(file: str | None) -> str | None:
    with suppress(OSError, TypeError):
        return hashlib.sha256(Path(file).read_bytes()).hexdigest()  # type: ignore[arg-type]
    return None


def _has_changed(file: str | None, digest: str | None) -> bool:
    """Say whether a file differs. If it is gone, the stored code is all there is."""
    return _digest(file) not in (digest, None)


def loads(data: bytes) -> Any:
    """Return a stored call, with the layer as its source file defines it now."""
    stored = pickle.loads(data)
    for file, digest in stored["others"].items():
        if _has_changed(file, digest):
            raise InputError(
                f"{file} has changed, and a function in it defines the layer. "
                "Run the program again."
            )
    named, marker = pickle.loads(stored["definitions"])
    if named and _has_changed(*stored["script"]):
        named = _defined_anew(stored["script"][0], marker.__globals__, list(named))

    unpickler = _Unpickler(io.BytesIO(stored["call"]))
    unpickler.named = named
    return unpickler.load()


class _Unpickler(pickle.Unpickler):
    named: Mapping[str, Any]

    def persistent_load(self, name: str) -> Any:
        return self.named[name]


def _defined_anew(file: str, scope: dict[str, Any], names: list[str]) -> dict[str, Any]:
    """Run a script's definitions in ``scope``, and return those of these names."""
    for name in names:
        scope.pop(name, None)
    defined: set[str] = set()
    for statement in ast.parse(Path(file).read_bytes(), file).body:
        if isinstance(statement, ast.FunctionDef):
            defined.add(statement.name)
        if _is_definition(statement, defined):
            # One that needs a value of the run may be no part of the layer.
            with suppress(NameError):
                exec(compile(ast.Module([statement], []), file, "exec"), scope)
    if missing := [name for name in names if name not in scope]:
        raise InputError(
            f"{file} has changed, and {missing[0]} cannot be defined without running it. "
            "Run the program again."
        )
    return scope


def _is_definition(statement: ast.stmt, functions: set[str]) -> bool:
    """Say whether a statement only defines something, as ``f.defvjp(...)`` and ``EPS = 1`` do."""
    match statement:
        case ast.Expr(ast.Call(ast.Attribute(ast.Name(receiver)))):
            return receiver in functions
        case ast.Assign() | ast.AnnAssign():
            return not any(isinstance(node, ast.Call) for node in ast.walk(statement))
    return isinstance(statement, _DEFINITIONS)
