"""Draws steps.svg, the picture in method.md: ``python docs/draw_steps.py``."""

from pathlib import Path

import numpy as np

X = 0.7
STEPS = np.logspace(-13, -1, 49)
SLOPE = 1 - np.tanh(X) ** 2
DIFFERENCES = (np.tanh(X + STEPS) - np.tanh(X - STEPS)) / (2 * STEPS)


def place(step, error):
    """Return the picture's coordinates. Both axes are logarithmic."""
    return 70 + 45 * (np.log10(step) + 13), 20 - 20 * (np.log10(error) + 1)


def curve(claim, color):
    errors = np.maximum(abs(DIFFERENCES - claim) / SLOPE, 1e-13)
    points = " ".join(f"{x:.0f},{y:.0f}" for x, y in zip(*place(STEPS, errors), strict=True))
    return f'<polyline points="{points}" fill="none" stroke="{color}" stroke-width="2"/>'


def label(step, error, text, color="#222"):
    x, y = place(step, error)
    return f'<text x="{x:.0f}" y="{y:.0f}" fill="{color}">{text}</text>'


parts = [
    '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 640 310" font-family="sans-serif" '
    'font-size="13" text-anchor="middle">',
    '<rect width="640" height="310" fill="white"/>',
    '<path d="M70,20 V260 H610" fill="none" stroke="#222"/>',
    *(label(10.0**-n, 1.2e-14, f"1e-{n}") for n in range(1, 14, 2)),
    *(label(3e-14, 0.6 * 10.0**-n, f"1e-{n}") for n in range(1, 14, 2)),
    label(1e-7, 1e-15, "step h"),
    '<text transform="translate(14,140) rotate(-90)">relative gap to backward</text>',
    curve(1.0001 * SLOPE, "#c0392b"),
    curve(SLOPE, "#1f6fb2"),
    label(1e-7, 3e-4, "a backward that is off by 1e-4", "#c0392b"),
    label(3e-6, 2e-8, "a right backward", "#1f6fb2"),
    label(3e-11, 1e-9, "rounding: ε / h"),
    label(6e-3, 1e-9, "curvature: c h²"),
    "</svg>",
]
Path(__file__).with_name("steps.svg").write_text("\n".join(parts) + "\n", "utf-8")
