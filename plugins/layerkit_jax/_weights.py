"""The weights of the modules that a layer is or holds. A module is a callable pytree of arrays.

To run a layer with other weights, all that leads from it to a module is built anew: closures,
partials, containers and objects. Changing them in place would not do, since JAX keeps what it has
traced under each function's identity, and would use the old weights, or keep ours.

What JAX itself has wrapped, as a jitted function or a ``custom_vjp``, cannot be built anew. The
weights that it captures stay as they are, and so count as constants there.
"""

import copy
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import jax

from layerkit.backends import Snapshot

from ._arrays import holds_numbers, is_float

#: The search goes through this many functions and objects, and containers up to this length.
_DEEPEST, _LONGEST = 6, 10_000


class JaxSnapshot(Snapshot):
    """JAX has no state of its own, but a layer may draw from NumPy's generators."""

    libraries = Snapshot.libraries | {"equinox", "flax", "jax", "jaxlib"}


def is_module(value: Any) -> bool:
    """Say whether ``value`` is a callable pytree of arrays, as Equinox's and NNX's modules are."""
    if isinstance(value, type) or not callable(value):
        return False
    return any(map(holds_numbers, jax.tree.leaves(value)))


class Weight(NamedTuple):
    """One float array in a module."""

    name: str
    value: Any
    #: False for what Flax keeps as another Variable than a Param, such as a running mean.
    is_trainable: bool


def weights_of(layer: Any) -> list[Weight]:
    """List the float arrays of all modules that the layer is or holds."""
    weights: list[Weight] = []

    def note(name: str, module: Any) -> Any:
        weights.extend(_own_weights(name, module))
        return module

    _Rebuilder(note).rebuilt(layer, "", depth=0)
    return weights


def with_weights(layer: Any, values: Sequence[Any]) -> Any:
    """Return a layer that has ``values`` for those weights, and new modules that it may change."""
    remaining = iter(values)

    def replace(name: str, module: Any) -> Any:
        return jax.tree.map(lambda x: next(remaining, x) if is_float(x) else x, module)

    return _Rebuilder(replace).rebuilt(layer, "", depth=0)


def _own_weights(prefix: str, module: Any) -> Iterator[Weight]:
    nnx = sys.modules.get("flax.nnx")

    def is_variable(value: Any) -> bool:
        return nnx is not None and isinstance(value, nnx.Variable)

    for path, member in jax.tree.leaves_with_path(module, is_leaf=is_variable):
        name = f"{prefix}.{jax.tree_util.keystr(path, simple=True, separator='.')}".strip(".")
        is_trainable = nnx is None or not is_variable(member) or isinstance(member, nnx.Param)
        yield from (Weight(name, v, is_trainable) for v in jax.tree.leaves(member) if is_float(v))


class _Rebuilder:
    """Maps ``replace(name, module)`` over a layer. What leads to no new module is kept."""

    def __init__(self, replace: Callable[[str, Any], Any]) -> None:
        self._replace = replace
        #: By id, each value that was met and what became of it. So a shared module stays shared.
        self._done: dict[int, tuple[Any, Any]] = {}

    def rebuilt(self, value: Any, name: str, depth: int) -> Any:
        """Return ``value`` with its modules replaced."""
        if depth > _DEEPEST:
            return value
        if id(value) not in self._done:
            self._done[id(value)] = value, value  # for a value that refers to itself
            self._done[id(value)] = value, self._build(value, name, depth)
        return self._done[id(value)][1]

    def _changes(self, members: Mapping[Any, Any], name: str, depth: int) -> dict[Any, Any]:
        """Return the new value of each member that leads to a replaced module."""
        new = {k: self.rebuilt(v, f"{name}.{k}".strip("."), depth) for k, v in members.items()}
        return {key: value for key, value in new.items() if value is not members[key]}

    def _build(self, value: Any, name: str, depth: int) -> Any:
        kind = type(value)
        if is_module(value):
            return self._replace(name, value)
        if kind in (list, tuple, dict) and len(value) <= _LONGEST:
            members = value if kind is dict else dict(enumerate(value))
            if changes := self._changes(members, name, depth):
                return members | changes if kind is dict else kind((members | changes).values())
        elif kind is MethodType:
            owner = self.rebuilt(value.__self__, name, depth)
            return value if owner is value.__self__ else MethodType(value.__func__, owner)
        elif kind is partial:
            old = [value.func, value.args, value.keywords]
            function, args, keywords = new = [self.rebuilt(part, name, depth) for part in old]
            if any(first is not second for first, second in zip(old, new, strict=True)):
                return partial(function, *args, **keywords)
        elif kind is FunctionType:
            return self._function(value, name, depth + 1)
        elif _is_plain_object(value) and (changes := self._changes(vars(value), name, depth + 1)):
            other = copy.copy(value)
            for attribute, member in changes.items():
                object.__setattr__(other, attribute, member)  # a frozen dataclass too
            return other
        return value

    def _function(self, function: FunctionType, name: str, depth: int) -> FunctionType:
        """Rebuild a function's closure, its defaults, and the globals that it names."""
        code, scope = function.__code__, function.__globals__
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        values = function.__defaults__ or ()
        with_default = code.co_varnames[code.co_argcount - len(values) : code.co_argcount]
        defaults = dict(zip(with_default, values, strict=False))
        keywords = function.__kwdefaults__ or {}
        named = JaxSnapshot.named_globals(function)
        held = {key: cell.cell_contents for key, cell in cells.items() if cell != CellType()}

        changes = [self._changes(part, name, depth) for part in (held, defaults, keywords, named)]
        if not any(changes):
            return function
        new_held, new_defaults, new_keywords, new_globals = changes
        cells |= {key: CellType(value) for key, value in new_held.items()}
        other = FunctionType(code, scope | new_globals, function.__name__, None, (*cells.values(),))
        other.__defaults__ = (*(defaults | new_defaults).values(),)
        other.__kwdefaults__ = keywords | new_keywords
        other.__dict__ = dict(function.__dict__)
        return other


def _is_plain_object(value: Any) -> bool:
    """Say whether it is a namespace, or an instance of one of the user's classes."""
    if isinstance(value, type | ModuleType) or not type(value).__dictoffset__:
        return False
    package = type(value).__module__.partition(".")[0]
    return package == "types" or package not in JaxSnapshot.libraries
