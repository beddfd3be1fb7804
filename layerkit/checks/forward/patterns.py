"""Where a wrong result is wrong, and what relates it to the reference's."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ...core.arrays import Array
from ..gradients.results import Evidence
from .allowance import Compared
from .floats import rms

#: A pattern fits if it leaves no more than this share of the error, beside the reference's own.
_UNEXPLAINED = 0.02
#: Fewer elements fit too many patterns.
_FEWEST = 4
#: A region is named if at least this share of its elements is wrong.
_DENSE = 0.5
#: The shortest block that is looked for.
_SHORTEST_BLOCK = 8
#: The rows and columns around the worst element that are drawn.
_WINDOW = (32, 54)
#: Factors that a length n leads to, as formulas.
_OF_A_LENGTH: dict[str, Callable[[int], float]] = {
    "n/(n − 1)": lambda n: n / (n - 1),
    "(n − 1)/n": lambda n: (n - 1) / n,
    "√(n/(n − 1))": lambda n: math.sqrt(n / (n - 1)),
    "√((n − 1)/n)": lambda n: math.sqrt((n - 1) / n),
    "n": lambda n: n,
    "1/n": lambda n: 1 / n,
    "√n": lambda n: math.sqrt(n),
    "1/√n": lambda n: 1 / math.sqrt(n),
}


@dataclass(frozen=True)
class Region:
    """Along ``axis``, only the positions from ``start`` to ``stop`` − 1 of ``length`` are wrong."""

    axis: int
    start: int
    stop: int
    length: int

    @property
    def block(self) -> int | None:
        """The largest power of two of which this is the last, partial block; None if none."""
        size = self.start & -self.start  # the largest power of two that divides the start
        is_last = self.stop == self.length and self.length - self.start < size
        return size if is_last and size >= _SHORTEST_BLOCK else None


@dataclass(frozen=True)
class Relation:
    """How the layer's values follow from the reference's."""

    name: Literal["not-finite", "zeros", "order", "sign", "scale", "offset"]
    #: The factor, or the offset.
    number: float = 0.0
    #: A formula in n that gives the factor, and the names of the axes of that length.
    formula: str = ""
    axes: tuple[str, ...] = ()
    length: int = 0


def worst(compared: Compared) -> tuple[int, ...]:
    """Return the index of the wrong element with the largest error."""
    errors = np.where(compared.is_wrong, compared.errors, -1.0)
    return tuple(int(i) for i in np.unravel_index(errors.argmax(), errors.shape))


def regions(is_wrong: Array) -> list[Region]:
    """List the axes along which the wrong elements keep to one stretch."""
    box = [slice(int(along.min()), int(along.max()) + 1) for along in np.argwhere(is_wrong).T]
    if is_wrong.sum() < 2 or is_wrong[tuple(box)].mean() < _DENSE:
        return []
    found = [Region(i, part.start, part.stop, is_wrong.shape[i]) for i, part in enumerate(box)]
    # On a short axis, chance leaves a position or two right.
    return [
        region
        for region in found
        if region.stop - region.start < region.length
        and (region.stop - region.start == 1 or region.length >= _SHORTEST_BLOCK)
    ]


def relation(compared: Compared, shapes: Mapping[str, tuple[int, ...]]) -> Relation | None:
    """Return the first relation that fits. ``shapes`` are the inputs', by name."""
    wrong = compared.got[compared.is_wrong]
    if not np.isfinite(wrong).all():
        return Relation("not-finite")
    got, wanted = (a[compared.is_judged].astype(float) for a in (compared.got, compared.wanted))
    if not wrong.any() and compared.wanted.dtype.kind == "f":
        return Relation("zeros")
    if not wanted.any():
        return None

    noise = rms(compared.own_error[compared.is_judged])
    left = min(_UNEXPLAINED * rms(got - wanted) + 2 * noise, rms(got - wanted) / 2)
    ratio = float((got @ wanted) / (wanted @ wanted))  # least squares for got = ratio × wanted
    if rms(got - ratio * wanted) <= left:
        scaled = _scaled(ratio, left / rms(wanted), shapes)
        if scaled.formula or scaled.name == "sign" or got.size >= _FEWEST:
            return scaled
    if got.size < _FEWEST:
        return None
    if rms(np.sort(got) - np.sort(wanted)) <= left:
        return Relation("order")
    offset = float(np.mean(got - wanted))
    return Relation("offset", offset) if rms(got - wanted - offset) <= left else None


def _scaled(ratio: float, doubt: float, shapes: Mapping[str, tuple[int, ...]]) -> Relation:
    """Name a factor that is known to within ``doubt``."""
    if abs(ratio + 1) <= doubt:
        return Relation("sign", -1.0)
    axes: dict[int, tuple[str, ...]] = {}
    for name, length in _lengths(shapes):
        axes[length] = (*axes.get(length, ()), name)
    fits = [
        (abs(factor(n) - ratio), formula, n)
        for formula, factor in _OF_A_LENGTH.items()
        for n in axes
        if n > 2  # a factor of 2 has too many other causes
    ]
    distance, formula, n = min(fits, key=lambda fit: fit[0], default=(math.inf, "", 0))
    if distance > min(doubt, _UNEXPLAINED * abs(ratio)):
        return Relation("scale", ratio)
    return Relation("scale", ratio, formula, axes[n], n)


def _lengths(shapes: Mapping[str, tuple[int, ...]]) -> Iterator[tuple[str, int]]:
    for name, shape in shapes.items():
        yield from ((f"{name}.shape[{axis}]", n) for axis, n in enumerate(shape) if n > 1)
        if len(shape) > 1 and math.prod(shape) > max(shape):
            yield f"{name}.size", math.prod(shape)


def evidence(compared: Compared, titles: tuple[str, str]) -> Evidence:
    """Cut out a window around the worst element, with all leading axes as rows."""
    shape = compared.got.shape
    width = shape[-1] if shape else 1
    row, column = divmod(int(np.ravel_multi_index(worst(compared), shape)) if shape else 0, width)
    rows, columns = _WINDOW
    top = max(0, min(row - rows // 2, compared.got.size // width - rows))
    left = max(0, min(column - columns // 2, width - columns))
    wanted = np.where(compared.is_judged, compared.wanted, np.nan)
    got, wanted = (
        array.reshape(-1, width)[top : top + rows, left : left + columns].astype(float)
        for array in (compared.got, wanted)
    )
    return Evidence(got, wanted, (top, left), (), (), titles)
