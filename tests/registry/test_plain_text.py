import re

import pytest

from layerkit.registry.description import describe
from layerkit.registry.plain_text import plain_text
from tests.plugins.cases import bundled

CASES = {
    "``a * b`` and `c`": "a * b and c",
    "See :func:`stack`, :py:class:`~a.b.Link` or {py:func}`F.relu`.": "See stack, Link or F.relu.",
    ":ref:`the\nguide <guide>`, `x`:obj:": "the\nguide, x",
    "`Paper <http://a.org>`_, [code](http://b.org)": "Paper (http://a.org), code (http://b.org)",
    r"**Fast** and *exact*, for \*args [1]_": "Fast and exact, for *args [1]",
    r":math:`\sigma(x) = \frac{1}{1 + e^{-x}}`": "σ(x) = 1 / (1 + e^(-x))",
    r"$\sqrt{\lambda}\cdot\text{gain}_{i}$ or {math}`\Delta`": "sqrt(λ)· gain_i or Δ",
    "Is\n\n.. math::\n   :label: a\n\n   y = \\sum_i x_i\n\nso.": "Is\n\n    y = Σ_i x_i\n\nso.",
    ".. math:: y = \\left\\{ x \\right\\}": "    y = { x }",
    "```{math}\ny = \\alpha\n```\n$$\nz \\le 1\n$$": "    y = α\n    z ≤ 1",
    ".. note:: Uses\n   ``exp``.\n\nEnd.": "Note: Uses\n    exp.\n\nEnd.",
    ":::{warning}\nNot `safe`.\n:::": "Warning:\n    Not safe.",
    ".. code-block:: python\n\n   f(*a, `b`)": "    f(*a, `b`)",
    "```python\ny = *a*\n```": "    y = *a*",
    "Use::\n\n    y = *a*\n\nand *b*.": "Use:\n\n    y = *a*\n\nand b.",
    ":param x: The ``input``.\n:returns: y": "x: The input.\nReturns: y",
    "Text.\n\n.. _target: https://a.org\n\n.. [1] A paper.": "Text.\n\n[1] A paper.",
    "## Shapes": "Shapes",
    "$\\text{`mean'}$": "'mean'",
}


@pytest.mark.parametrize("docstring", CASES)
def test_markup_goes(docstring):
    assert plain_text(docstring) == CASES[docstring]


@pytest.mark.parametrize(
    "text",
    [
        "a*b*c, x**2 + y**2, 2 * a * b, (a)*b*(c)",
        "Takes *args and **kwargs, or f(*args, **kwargs).",
        "x[i](y), |x|, x_, from $5 to $6, {a, b}",
        "Args:\n    x: One,\n        two.\n\nExample:\n    >>> f(`x`)\n    *1*",
    ],
)
def test_what_only_looks_like_markup_stays(text):
    assert plain_text(text) == text


def test_no_bundled_layer_shows_markup():
    for entry in bundled().values():
        layer = describe(entry)
        assert not re.search(r"`|:\w+:\S|^\.\. ", layer.summary + plain_text(layer.doc)), entry.name
