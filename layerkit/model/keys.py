"""Comparing the keys of a state with a link's, and naming the prefix by which they differ."""

import sys
import warnings
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate, product
from types import MappingProxyType
from typing import Any, NamedTuple

from ..errors import LoadWarning

_KEYS_SHOWN = 6
#: How many of the commonest prefixes are tried, and of how many dotted parts at most.
_PREFIXES_TRIED = 16
_PREFIX_PARTS = 8


class _Keys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]


class LoadResult(_Keys):
    """The keys that did not match in a load. It unpacks as ``missing_keys, unexpected_keys``.

    Attributes:
        missing_keys: The link has these, and the state lacks them.
        unexpected_keys: The state has these, and the link lacks them.
        metadata: What :func:`save` was given, or the metadata of another program's file.
            Empty if there is none, and after ``load_state_dict``.
    """

    metadata: Mapping[str, Any] = MappingProxyType({})


def compare(wanted: Iterable[str], given: Iterable[str]) -> LoadResult:
    """Return the keys that only one side has."""
    wanted, given = dict.fromkeys(wanted), dict.fromkeys(given)
    missing = [key for key in wanted if key not in given]
    unexpected = [key for key in given if key not in wanted]
    return LoadResult(missing, unexpected)


def differences(result: LoadResult, any_in_common: bool) -> list[str]:
    """Describe each kind of difference, and then the fix. With no difference, return no line."""
    missing, unexpected = result
    lines = []
    if missing:
        lines.append(f"missing keys: {listed(missing)}")
    if unexpected:
        lines.append(f"unexpected keys: {listed(unexpected)}")
    if advice := _prefix_advice(missing, unexpected):
        lines.append(advice)
    if lines and any_in_common:
        lines.append("pass strict=False to load the keys that match")
    return lines


def warn_of_none_in_common(owner: str, result: LoadResult) -> None:
    """Warn, at the line that called layerkit, that a load has changed nothing."""
    lines = "".join(f"\n  - {line}" for line in differences(result, any_in_common=False))
    message = f"The state has no key in common with this {owner}, so nothing was loaded:{lines}"
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__package__") == __package__:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, LoadWarning, stacklevel=level)


def listed(names: Sequence[str]) -> str:
    """Return the first few ``names`` and a count of the others."""
    more = f" and {len(names) - _KEYS_SHOWN} more" if len(names) > _KEYS_SHOWN else ""
    return ", ".join(f"{name!r:.200}" for name in names[:_KEYS_SHOWN]) + more


def _prefix_advice(missing: Sequence[str], unexpected: Sequence[str]) -> str | None:
    """Name the change of prefix that makes the most keys match, if that is most of one side."""
    theirs, ours = _endings_by_prefix(unexpected), _endings_by_prefix(missing)
    matches = {(old, new): len(theirs[old] & ours[new]) for old, new in product(theirs, ours)}
    shortest_first = sorted(matches, key=lambda pair: len(pair[0] + pair[1]))
    old, new = max(shortest_first, key=lambda pair: matches[pair])
    if 2 * matches[old, new] <= min(len(missing), len(unexpected)):
        return None
    if not new:
        return f"the state's keys have the extra prefix {old!r:.200}: remove it"
    if not old:
        return f"the state's keys lack the prefix {new!r}: add it"
    return f"the state's keys have the prefix {old!r:.200} where the link's have {new!r}"


def _endings_by_prefix(keys: Sequence[str]) -> dict[str, set[str]]:
    """Return what follows each of the commonest prefixes, and the empty one, in ``keys``."""
    names = [str(key) for key in keys]
    counts: Counter[str] = Counter()
    for name in names:
        *parts, _ = name.split(".", _PREFIX_PARTS)
        counts.update(accumulate(f"{part}." for part in parts))
    prefixes = ["", *(prefix for prefix, _ in counts.most_common(_PREFIXES_TRIED))]
    return {
        prefix: {name.removeprefix(prefix) for name in names if name.startswith(prefix)}
        for prefix in prefixes
    }
