"""Settings whose string picks a function or a formula, as in ``getattr(np, self.pool)``.

The trace does not show which other strings there are. So all that the layer's code has are tried,
and the usual ones. Each that forward takes is a path, and backward raises for any other.
"""

from collections.abc import Iterator, Sequence
from types import CodeType
from typing import Any

from ..tracing.sites import Untraceable
from .paths import Path
from .points import Point
from .settings import Address, address_of, first_finite, made_up, with_setting

#: NumPy's names for reductions, for padding, and for the scaling of a Fourier transform.
_USUAL = ["sum", "mean", "max", "min", "constant", "edge", "reflect", "symmetric", "wrap"]
_USUAL += ["ortho", "forward", "backward"]


def _chosen(path: Path) -> dict[Address, str]:
    """Return each such setting of a path, with its string there."""
    chosen = {}
    for choice in path.trace.choices:
        setting, value = choice.args
        address = address_of(setting)
        if address is None or first_finite([with_setting(path.point, address, made_up(value))]):
            raise Untraceable(
                "This takes any string, so backward cannot be checked for each. Read the string "
                "straight from self, and compare it with `if`, or look it up without a default.",
                choice.site,
            )
        chosen[address] = value
    return chosen


def others(path: Path) -> Iterator[Point]:
    """Yield a point for each other string that forward takes."""
    for address, value in _chosen(path).items():
        layer = path.point.layer
        known = [*map(vars, type(layer).__mro__), getattr(layer, "__dict__", {})]
        members = [member for namespace in known for member in namespace.values()]
        members += [
            v for k, v in path.trace.module_globals.items() if not (callable(v) or k[:2] == "__")
        ]
        # A string may name a method, such as _euler or step_euler.
        names = [name.rpartition("_")[2] for namespace in known for name in namespace]
        names += [name.lstrip("_") for namespace in known for name in namespace]
        for other in dict.fromkeys([*_strings_in(members), *names, *_USUAL]):
            if other != value:
                yield from first_finite([with_setting(path.point, address, other)])


def _strings_in(values: Sequence[Any]) -> Iterator[str]:
    """Yield the strings among values, a dict's items, and a function's constants."""
    for value in values:
        if type(value) is str:
            yield value
        elif type(value) in (tuple, list, set, frozenset):
            yield from sorted(item for item in value if type(item) is str)
        elif type(value) is dict:
            yield from _strings_in([list(value), list(value.values())])
        elif isinstance(code := getattr(value, "__code__", value), CodeType):
            yield from _strings_in([*code.co_consts, getattr(value, "__defaults__", None)])


def tests(path: Path, paths: Sequence[Path]) -> list[str]:
    """Return the statements by which a path's backward refuses a string that no path has."""
    statements = []
    for address in _chosen(path):
        name = ".".join(("self", *address))
        known = tuple(
            sorted({chosen[address] for chosen in map(_chosen, paths) if address in chosen})
        )
        message = f"backward was not derived for this {address[-1]}"
        statements.append(f'if {name} not in {known!r}:\n    raise ValueError("{message}")')
    return statements
