"""The numbers behind a wrong gradient, drawn as inline SVG."""

from __future__ import annotations

import math

import numpy as np

from ..core.arrays import Array
from .arrays import largest
from .gradients.interface import Evidence

_SIDE, _LARGEST_CELL = 216, 54
_BLUE, _RED, _WHITE = np.array([33, 102, 172]), np.array([178, 24, 43]), np.array([247, 247, 247])
_UNMEASURED, _NOT_FINITE = "#b9bec5", "#111"


def figures(evidence: Evidence) -> str:
    """Return heat maps of backward, measured and their difference, and the error by step."""
    backward, measured = evidence.backward.astype(float), evidence.measured.astype(float)
    with np.errstate(all="ignore"):
        difference = backward - measured
    unmeasured, shared = np.isnan(measured), max(largest(backward), largest(measured))
    maps = (
        _heat_map("backward", backward, shared, np.zeros_like(unmeasured), evidence.origin),
        _heat_map("measured", measured, shared, unmeasured, evidence.origin),
        _heat_map("difference", difference, largest(difference), unmeasured, evidence.origin),
    )
    (top, left), (rows, columns) = evidence.origin, backward.shape
    key = (
        f"Elements [{top}:{top + rows}, {left}:{left + columns}], with all "
        "leading axes as rows. Blue is negative and red positive; grey was not measured, and "
        "black is not finite."
    )
    drawn = "".join(maps) + _error_by_step(evidence)
    return f'<div class="lk-figures">{drawn}</div><p class="lk-note">{key}</p>'


def _figure(title: str, note: str, width: float, height: float, body: str) -> str:
    return (
        f"<figure><figcaption><b>{title}</b> {note}</figcaption>"
        f'<svg role="img" aria-label="{title}" width="{width:.0f}" height="{height:.0f}">'
        f"{body}</svg></figure>"
    )


def _heat_map(
    title: str, values: Array, scale: float, unmeasured: Array, origin: tuple[int, int]
) -> str:
    rows, columns = values.shape
    side = min(_LARGEST_CELL, max(2, _SIDE // max(rows, columns, 1)))
    cells = []
    for (row, column), value in np.ndenumerate(values):
        share = value / (scale or 1)
        if unmeasured[row, column]:
            color, text = _UNMEASURED, "not measured"
        else:
            color, text = _color(share), f"{value:.6g}"
        x, y = column * side, row * side
        cells.append(
            f'<rect x="{x}" y="{y}" width="{side}" height="{side}" fill="{color}">'
            f"<title>[{origin[0] + row}, {origin[1] + column}] {text}</title></rect>"
        )
        if side >= 40 and not unmeasured[row, column]:
            ink = "#111" if abs(share) < 0.6 else "#fff"
            short = "≈0" if 0 < abs(share) < 1e-3 else f"{value:.2g}".replace("e-0", "e-")
            cells.append(_text(x + side / 2, y + side / 2 + 4, short, "middle", ink))
    return _figure(title, f"up to ±{scale:.3g}", columns * side, rows * side, "".join(cells))


def _color(share: float) -> str:
    if not math.isfinite(share):
        return _NOT_FINITE
    mixed = _WHITE + abs(share) * ((_RED if share > 0 else _BLUE) - _WHITE)
    return "#{:02x}{:02x}{:02x}".format(*mixed.astype(int))


def _text(x: float, y: float, text: str, anchor: str, ink: str = "currentColor") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}" fill="{ink}">{text}</text>'


def _error_by_step(evidence: Evidence) -> str:
    pairs = zip(evidence.steps, evidence.errors, strict=True)
    points = sorted(pair for pair in pairs if all(0 < number < math.inf for number in pair))
    if not points:
        return ""
    logs = np.log10(points)
    low, high = np.floor(logs.min(axis=0)), np.ceil(logs.max(axis=0))
    # Room below, so that a level line is seen to stay up.
    low[1], high[0] = min(low[1], high[1] - 4), max(high[0], low[0] + 1)
    left, right, top, bottom = 42, 240, 10, 150
    shares = (logs - low) / (high - low)
    xy = [(left + u * (right - left), bottom - v * (bottom - top)) for u, v in shares]
    line = " ".join(f"{x:.1f},{y:.1f}" for x, y in xy)
    parts = [
        f'<path d="M{left} {top}V{bottom}H{right}" fill="none" stroke="#888"/>',
        f'<polyline points="{line}" fill="none" stroke="#d1434f" stroke-width="2"/>',
        *(f'<circle cx="{x:.1f}" cy="{y:.1f}" r="2.5" fill="#d1434f"/>' for x, y in xy),
        _text(left - 5, top + 4, f"1e{int(high[1])}", "end"),
        _text(left - 5, bottom, f"1e{int(low[1])}", "end"),
        _text(left, bottom + 15, f"1e{int(low[0])}", "start"),
        _text(right, bottom + 15, f"1e{int(high[0])}", "end"),
        _text((left + right) / 2, bottom + 15, "step", "middle"),
    ]
    return _figure("error against step", "of the worst element", right + 6, 170, "".join(parts))
