"""A link's state as a flat dict of arrays, and loading one with all-or-nothing effect."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ..core import writes
from ..core.arrays import Array
from ..core.devices import device_of, to_device
from ..core.variable import as_array, values_of
from ..errors import InputError, StateError
from . import keys
from .keys import LoadResult
from .members import is_parameter, walk
from .ties import PossibleTie

_PROBLEMS_SHOWN = 12


def _targets(root: Any) -> Iterator[tuple[str, Any]]:
    """Yield every parameter and persistent buffer, a tied one under each of its names."""
    for prefix, link, members in walk(root, once=False):
        yield from (
            (prefix + name, value) for name, value in members.items() if is_parameter(value)
        )
        yield from ((prefix + name, array) for name, array in link._own_buffers(persistent=True))


def collect(root: Any, *, copy: bool = True) -> dict[str, Array]:
    """Return the state of ``root`` and all below it. A hook, which may edit it, gets a copy."""
    hooks = [
        (hook, link, prefix)
        for prefix, link, _ in reversed(list(walk(root, once=False)))  # children first
        for hook in link._hooks_of("state-dict")
    ]
    state = {}
    for key, target in _targets(root):
        if is_parameter(target) and not target.initialized:
            raise StateError(
                f"The lazy parameter {key!r} has no values yet. Call the link once before saving."
            )
        state[key] = values_of(target).copy() if copy or hooks else values_of(target)
    for hook, link, prefix in hooks:
        if (changed := hook(link, state, prefix)) is not None:
            state = changed
    return state


def restore(root: Any, given: Mapping[str, Any], strict: bool) -> LoadResult:
    """Check all of ``given`` against ``root``, and only then write it in place."""
    if not isinstance(given, Mapping):
        raise TypeError(
            f"load_state_dict takes a dict of arrays, not a {type(given).__name__}. "
            "For a file, use lk.load(link, path)."
        )
    state = dict(given)
    for prefix, link, _ in walk(root, once=False):
        for hook in link._hooks_of("load-pre"):
            hook(link, state, prefix)
    targets = dict(_targets(root))
    state = {key: value for key, value in state.items() if not _is_note(value, targets.get(key))}
    result = keys.compare(targets, state)
    common = [key for key in targets if key in state]
    problems = keys.differences(result, any_in_common=bool(common)) if strict else []

    memory = _Memory(targets.values())
    planned: dict[int, tuple[str, Any, Array]] = {}
    for key in common:
        target = targets[key]
        try:
            values = fitted(key, state[key], target, target.dtype, copy=False)
        except StateError as error:
            problems.append(str(error))
            continue
        if memory.may_hold(values):  # then an earlier write could change them
            values = values.copy()
        if not _is_writable(target):
            problems.append(f"{key!r} is read-only here: give it an array that can be written to")
        first_key, _, first = planned.setdefault(id(target), (key, target, values))
        if first is not values and not _are_equal(first, values):
            problems.append(f"{first_key!r} and {key!r} are tied, but their values conflict")
    refuse(type(root).__name__, problems)
    if not common and (targets or state):
        keys.warn_of_none_in_common(type(root).__name__, result)

    for _, target, values in planned.values():
        if is_parameter(target):
            target.assign(values, _writer="a load")
        else:
            target[...] = to_device(values, device_of(target))
            writes.record(target, "a load")
    return result


def _is_note(value: Any, target: Any) -> bool:
    """Say whether ``value`` comes from a file's metadata that only looked like a tie."""
    return isinstance(value, PossibleTie) and (target is None or not _fits(target, value.shape))


def _fits(target: Any, shape: tuple[int, ...]) -> bool:
    return bool(target._fits(shape) if is_parameter(target) else target.shape == shape)


class _Memory:
    """The memory that a load will write into. Values that lie elsewhere need no copy."""

    def __init__(self, targets: Iterable[Any]) -> None:
        arrays = [array for array in map(_array_of, targets) if isinstance(array, np.ndarray)]
        owners = [writes.owner_of(array) for array in arrays]
        self._owner_ids = {id(owner) for owner in owners}
        self._is_known = all(map(_owns_data, owners))

    def may_hold(self, values: Array) -> bool:
        """Say whether ``values`` may lie in it. Memory lent by another library always may."""
        owner = writes.owner_of(values)
        return id(owner) in self._owner_ids or not (self._is_known and _owns_data(owner))


def _owns_data(array: Any) -> bool:
    return isinstance(array, np.ndarray) and array.flags.owndata


def _array_of(target: Any) -> Any:
    """Return the array of a parameter or a buffer; None for a parameter that is still lazy."""
    return getattr(target, "data", None) if is_parameter(target) else target


def _are_equal(first: Array, second: Array) -> bool:
    # equal_nan copies both arrays, so it is the second try.
    return np.array_equal(first, second) or np.array_equal(first, second, equal_nan=True)


def _is_writable(target: Any) -> bool:
    array = _array_of(target)
    return not isinstance(array, np.ndarray) or array.flags.writeable


def fitted(key: str, value: Any, target: Any, dtype: np.dtype[Any], *, copy: bool) -> Array:
    """Return ``value`` in ``dtype`` on the CPU, or say why it does not fit ``target``."""
    try:
        values = to_device(as_array(values_of(value)), "cpu")
    except (InputError, ValueError, TypeError, RuntimeError) as error:
        raise StateError(f"{key!r} is not an array of numbers: {error}") from None
    if not _fits(target, values.shape):
        raise StateError(f"{key!r} has shape {values.shape} in the state, but {target.shape} here")
    if values.dtype == dtype:
        return values.astype(dtype, order="C", copy=copy)
    with np.errstate(all="ignore"):
        cast = values.astype(dtype, order="C")
    # A float may be rounded, but not overflow. An integer must stay as it is.
    lost = np.isfinite(cast) != np.isfinite(values) if dtype.kind == "f" else cast != values
    if lost.any():
        raise StateError(f"{key!r} holds {values.dtype} values that {dtype} cannot hold")
    return cast


def refuse(owner: str, problems: Sequence[str]) -> None:
    """Raise a StateError that lists the ``problems``, if there are any."""
    if problems:
        lines = "".join(f"\n  - {problem}" for problem in problems[:_PROBLEMS_SHOWN])
        raise StateError(f"The state does not fit this {owner}, so nothing was loaded:{lines}")
