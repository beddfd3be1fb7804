"""The positions and colours with which the page draws a wrong gradient or output."""

import math
from typing import NamedTuple

import numpy as np

from ...core.arrays import Array
from ..gradients.results import Evidence
from ..gradients.vectors import largest

#: In pixels: a heat map's side, its largest cell, and the smallest cell that has room for a number.
_SIDE, _LARGEST_CELL, _LABELLED_CELL = 216, 54, 40
_BLUE, _RED, _WHITE = np.array([33, 102, 172]), np.array([178, 24, 43]), np.array([247, 247, 247])
_UNMEASURED, _NOT_FINITE = "#b9bec5", "#111"


class Cell(NamedTuple):
    """One element of a heat map. Its ``value`` is None if it was not measured."""

    row: int
    column: int
    value: float | None
    color: str
    #: The number to write in it, if any, and that number's colour.
    label: str = ""
    ink: str = ""


class HeatMap(NamedTuple):
    """A window of one array, in square cells of ``side`` pixels. ``scale`` is the darkest value."""

    title: str
    scale: float
    side: int
    cells: list[Cell]


class Curve(NamedTuple):
    """The error against the step, on logarithmic axes."""

    #: Each point as shares of the two axes, from 0 to 1.
    points: list[tuple[float, float]]
    #: The powers of ten at the axes' ends, as (step, error).
    low: list[int]
    high: list[int]


class Drawing(NamedTuple):
    """All figures for one wrong gradient."""

    #: The row and column at which the window starts, and how many it has.
    origin: tuple[int, int]
    shape: tuple[int, ...]
    heat_maps: list[HeatMap]
    curve: Curve | None


def drawing(evidence: Evidence) -> Drawing:
    """Lay out heat maps of backward, measured and their difference, and the error by step."""
    backward, measured = evidence.backward.astype(float), evidence.measured.astype(float)
    with np.errstate(all="ignore"):
        difference = backward - measured
    unmeasured = np.isnan(measured)
    shared_scale = max(largest(backward), largest(measured))
    heat_maps = [
        _heat_map(evidence.titles[0], backward, shared_scale, np.zeros_like(unmeasured)),
        _heat_map(evidence.titles[1], measured, shared_scale, unmeasured),
        _heat_map("difference", difference, largest(difference), unmeasured),
    ]
    return Drawing(evidence.origin, backward.shape, heat_maps, _curve(evidence))


def _heat_map(title: str, values: Array, scale: float, unmeasured: Array) -> HeatMap:
    side = min(_LARGEST_CELL, max(2, _SIDE // max(*values.shape, 1)))
    cells = []
    for (row, column), value in np.ndenumerate(values):
        if unmeasured[row, column]:
            cells.append(Cell(row, column, None, _UNMEASURED))
            continue
        share = value / (scale or 1)
        cell = Cell(row, column, float(value), _color(share))
        if side >= _LABELLED_CELL:
            label = "≈0" if 0 < abs(share) < 1e-3 else f"{value:.2g}".replace("e-0", "e-")
            cell = cell._replace(label=label, ink="#111" if abs(share) < 0.6 else "#fff")
        cells.append(cell)
    return HeatMap(title, scale, side, cells)


def _color(share: float) -> str:
    if not math.isfinite(share):
        return _NOT_FINITE
    mixed = _WHITE + abs(share) * ((_RED if share > 0 else _BLUE) - _WHITE)
    return "#{:02x}{:02x}{:02x}".format(*mixed.astype(int))


def _curve(evidence: Evidence) -> Curve | None:
    pairs = zip(evidence.steps, evidence.errors, strict=True)
    points = sorted(pair for pair in pairs if all(0 < number < math.inf for number in pair))
    if not points:
        return None
    logs = np.log10(points)
    low, high = np.floor(logs.min(axis=0)), np.ceil(logs.max(axis=0))
    high[0] = max(high[0], low[0] + 1)
    low[1] = min(low[1], high[1] - 4)  # room below, so that a level line is seen to stay up
    shares = (logs - low) / (high - low)
    return Curve([(x, y) for x, y in shares], low.astype(int).tolist(), high.astype(int).tolist())
