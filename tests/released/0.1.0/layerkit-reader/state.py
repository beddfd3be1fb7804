"""A link's state as a flat dict of arrays, and loading one with all-or-nothing effect."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..core import writes
from ..core.arrays import Array
from ..core.devices import device_of, to_device
from ..core.variable import as_array, values_of
from ..errors import InputError, StateError
from .members import is_parameter, walk

_KEYS_SHOWN = 6


class LoadResult(NamedTuple):
    """The keys that did not match in a load."""

    #: The link has these, and the state lacks them.
    missing_keys: list[str]
    #: The state has these, and the link lacks them.
    unexpected_keys: list[str]


def _targets(root: Any) -> Iterator[tuple[str, Any]]:
    """Yield every parameter and persistent buffer, a tied one under each of its names."""
    for prefix, link, members in walk(root, once=False):
        yield from (
            (prefix + name, value) for name, value in members.items() if is_parameter(value)
        )
        yield from ((prefix + name, array) for name, array in link._own_buffers(persistent=True))


def collect(root: Any) -> dict[str, Array]:
    """Return a copy of the state of ``root`` and all below it."""
    state = {}
    for key, target in _targets(root):
        if is_parameter(target) and not target.initialized:
            raise StateError(
                f"The lazy parameter {key!r} has no values yet. Call the link once before saving."
            )
        state[key] = values_of(target).copy()
    for prefix, link, _ in reversed(list(walk(root, once=False))):  # children first
        for hook in link._hooks_of("state-dict"):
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
    result, problems = compare_keys(targets, state, strict)

    planned: dict[int, tuple[str, Any, Array]] = {}
    for key in (key for key in targets if key in state):
        target = targets[key]
        try:
            values = fitted(key, state[key], target, target.dtype)
        except StateError as error:
            problems.append(str(error))
            continue
        if not _is_writable(target):
            problems.append(f"{key!r} is read-only here: give it an array that can be written to")
        first_key, _, first = planned.setdefault(id(target), (key, target, values))
        if first is not values and not np.array_equal(first, values, equal_nan=True):
            problems.append(f"{first_key!r} and {key!r} are tied, but their values conflict")
    refuse(type(root).__name__, problems)

    for _, target, values in planned.values():
        if is_parameter(target):
            target.assign(values, _writer="a load")
        else:
            target[...] = to_device(values, device_of(target))
            writes.record(target, "a load")
    return result


def _is_writable(target: Any) -> bool:
    array = getattr(target, "data", None) if is_parameter(target) else target
    return not isinstance(array, np.ndarray) or array.flags.writeable


def fitted(key: str, value: Any, target: Any, dtype: np.dtype[Any]) -> Array:
    """Return a copy of ``value`` in ``dtype`` on the CPU, or say why it does not fit ``target``."""
    try:
        values = to_device(as_array(values_of(value)), "cpu")
    except (InputError, ValueError, TypeError, RuntimeError) as error:
        raise StateError(f"{key!r} is not an array of numbers: {error}") from None
    if not (target._fits(values.shape) if is_parameter(target) else target.shape == values.shape):
        raise StateError(f"{key!r} has shape {values.shape} in the state, but {target.shape} here")
    with np.errstate(all="ignore"):
        cast = values.astype(dtype, order="C")
    exact = dtype.kind != "f"
    if (cast != values if exact else np.isfinite(cast) != np.isfinite(values)).any():
        raise StateError(f"{key!r} holds {values.dtype} values that {dtype} cannot hold")
    return cast


def compare_keys(
    wanted: Iterable[str], given: Iterable[str], strict: bool
) -> tuple[LoadResult, list[str]]:
    """Return the keys that differ and, if ``strict``, a description of each kind of difference."""
    wanted, given = dict.fromkeys(wanted), dict.fromkeys(given)
    missing = [key for key in wanted if key not in given]
    unexpected = [key for key in given if key not in wanted]
    problems = []
    if strict and missing:
        problems.append(f"missing keys: {_listed(missing)}")
    if strict and unexpected:
        problems.append(f"unexpected keys: {_listed(unexpected)}")
    if problems:
        if prefix := _extra_prefix(unexpected, missing):
            problems.append(f"the state's keys have the extra prefix {prefix!r}: remove it")
        elif prefix := _extra_prefix(missing, unexpected):
            problems.append(f"the state's keys lack the prefix {prefix!r}: add it")
        else:
            problems.append("pass strict=False to load the keys that match")
    return LoadResult(missing, unexpected), problems


def refuse(owner: str, problems: Sequence[str]) -> None:
    """Raise a StateError that lists the ``problems``, if there are any."""
    if problems:
        lines = "".join(f"\n  - {problem}" for problem in problems[: 2 * _KEYS_SHOWN])
        raise StateError(f"The state does not fit this {owner}, so nothing was loaded:{lines}")


def _listed(keys: Sequence[str]) -> str:
    more = f" and {len(keys) - _KEYS_SHOWN} more" if len(keys) > _KEYS_SHOWN else ""
    return ", ".join(map(repr, keys[:_KEYS_SHOWN])) + more


def _extra_prefix(longer: Sequence[str], shorter: Sequence[str]) -> str | None:
    """Find a prefix whose removal turns most of the ``longer`` keys into ``shorter`` ones."""
    known = set(shorter)
    parts = str(longer[0]).split(".") if longer else []
    for count in range(1, len(parts)):
        prefix = ".".join(parts[:count]) + "."
        if 2 * sum(str(key).removeprefix(prefix) in known for key in longer) > len(longer):
            return prefix
    return None
