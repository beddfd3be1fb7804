"""Guards against the settings and inputs that the probes do not vouch for."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from ...tracing.kinds import is_data
from ...tracing.nodes import Node, found_in
from ..addresses import address_of, setting_at
from ..choices import chosen_strings
from ..paths import Path
from ..points import Point
from .guard import Guard, text_of, unless_as_long, unless_the_same


def against_other_calls(
    path: Path, paths: Sequence[Path], faults: Sequence[Point], inputs: Sequence[str]
) -> Iterator[Guard]:
    """Yield the guards of one of the paths.

    Args:
        path: Whose statements are to start with them.
        paths: All of forward's.
        faults: The points at which the checker has found the source wrong.
        inputs: The inputs' names.
    """
    yield from _against_other_strings(path, paths)
    yield from _against_other_integers(path, paths)
    yield from _against_axis_lengths(path, inputs)
    for point in faults:
        if any(point in other.unserved for other in paths):
            yield from _against_rank(point, paths, inputs)
        if point in path.unserved:
            yield from _against_item_count(point, path)


def _against_other_strings(path: Path, paths: Sequence[Path]) -> Iterator[Guard]:
    all_chosen = [chosen_strings(other) for other in paths]
    for choice in path.trace.choices:
        setting = choice.args[0]
        if address := address_of(setting):
            known = tuple(sorted({chosen[address] for chosen in all_chosen if address in chosen}))
            message = f"backward was not derived for this {address[-1]}"
            yield Guard(f"{text_of(setting)} not in {known!r}", message)


def _against_other_integers(path: Path, paths: Sequence[Path]) -> Iterator[Guard]:
    points = [point for other in paths for point in other.probes]
    for node in path.trace.settings:
        address = address_of(node)
        if address and is_data(node.value) and list(found_in(node.value, int)):
            values = {repr(setting_at(point, address)) for point in points}
            if len(values) == 1:
                yield from unless_the_same(node, path)


def _against_axis_lengths(path: Path, names: Sequence[str]) -> Iterator[Guard]:
    """Stop another length of an axis that no probe could change, if plain Python has taken it."""
    pinned = [node for node, _ in path.trace.pinned if type(node.value) in (int, tuple)]
    point = path.variations.point
    present = [position for position, x in enumerate(point.inputs) if x is not None]
    for axis in path.variations.named_axes() if pinned else ():
        leaf, place = axis.positions[0]
        arrays: list[Any] = [probe.inputs[present[leaf]] for probe in path.probes]
        lengths = {x.shape[place] for x in arrays if x.ndim >= -place}
        if len(lengths) == 1 and not axis.name.startswith("..."):
            (length,) = lengths
            longer = path.variations.lengthened(point, axis, length + 1)
            if longer is None or not all(_is_the_same_at(longer, node, path) for node in pinned):
                test = f"{names[present[leaf]]}.shape[{place}] != {length}"
                yield Guard(test, f"backward was not derived for this length of {axis.name}")


def _is_the_same_at(point: Point, node: Node, path: Path) -> bool:
    with suppress(Exception):
        return bool(path.at(point)(node) == node.value)
    return False


def _against_rank(point: Point, paths: Sequence[Path], names: Sequence[str]) -> list[Guard]:
    """Return a guard that stops a point and no probe, if there is one."""
    probes = [probe for path in paths for probe in path.probes]
    for position, x in reversed(list(enumerate(point.inputs))):  # weights come last
        given = [probe.inputs[position] for probe in probes if position < len(probe.inputs)]
        ranks = [other.ndim for other in given if other is not None]
        if x is None or len(ranks) < len(probes) or min(ranks) <= x.ndim <= max(ranks):
            continue
        name, is_lower = names[position], x.ndim < min(ranks)
        sign, bound, rank = ("<", "least", min(ranks)) if is_lower else (">", "most", max(ranks))
        axes = "axis" if rank == 1 else "axes"
        return [Guard(f"{name}.ndim {sign} {rank}", f"{name} must have at {bound} {rank} {axes}")]
    return []


def _against_item_count(point: Point, path: Path) -> Iterator[Guard]:
    """Stop a sequence of another length than at the probes, as for ``f(x, *self.arguments)``."""
    for node in path.trace.settings:
        if address_of(node) and type(node.value) in (tuple, list):
            lengths = {_length(probe(node)) for probe in path.probes.values()}
            if len(lengths) == 1 and _length(path.at(point)(node)) not in {None, *lengths}:
                yield unless_as_long(node)


def _length(value: Any) -> int | None:
    return len(value) if type(value) in (tuple, list) else None
