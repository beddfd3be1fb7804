"""Names for the variables of a backward: the user's own, wherever there is one.

A label that has a "?" is only a suggestion, for a node that turns out to need a variable.
"""

import keyword
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ..calls import TracedCall
from ..draws import is_a_draw
from ..loops.graph import GRADIENT
from ..nodes import Node, ancestors
from .reads import value_parents

TERM = "?term"
_NOUNS = {
    **{"add": "total", "subtract": "difference", "multiply": "product", "divide": "ratio"},
    **{"matmul": "product", "einsum": "product", "dot": "product", "negative": "negated"},
    **dict.fromkeys(("less", "less_equal", "greater", "greater_equal"), "mask"),
    **dict.fromkeys(("equal", "not_equal", "bitwise_and", "bitwise_or", "invert"), "mask"),
    **dict.fromkeys(("getitem", "part", "iterated", "take", "take_along_axis"), "part"),
    **dict.fromkeys(("zeros", "zeros_like", "setitem", "add_into", "add.at"), "buffer"),
    **{"sum": "total", "max": "peak", "min": "least", "sqrt": "root", "where": "chosen"},
    **{"reshape": "reshaped", "T": "transposed", "clip": "clipped", "floor_divide": "length"},
    **{"concatenate": "joined", "stack": "stacked", "pad": "padded", "absolute": "magnitude"},
    **{
        "range": "steps",
        "when": "is_taken",
        "unless": "is_taken",
        "placeholder": "state",
        "name": "input",
    },
}


def label_forward(call: TracedCall, stored: Mapping[str, Any]) -> None:
    """Label forward's nodes: as forward calls them, else as an attribute or a helper does."""
    attributes = {node: name.lstrip("_") for name, node in stored.items() if type(node) is Node}
    for node in [*call.inputs, *call.trace.nodes]:
        outer = [n for code, n in node.names.items() if code.co_name.endswith("forward")]
        # A helper's name for its argument says little about what it is given.
        inner = [
            name
            for code, name in node.names.items()
            if name not in code.co_varnames[: code.co_argcount]
            or (node.site and node.site.code is code)
        ]
        names = [*outer, attributes.get(node), *inner]
        node.label = next((name for name in names if name and name.strip("_")), None)


def label_gradient(gradient: Node, of: Node) -> None:
    """Label a gradient after its value. An unnamed step's gets a variable only if it needs one."""
    suggest(gradient, gradient_name(of.label or f"?{plain_name(of)}"))


def label_terms(gradients: Any, upstream: Iterable[Node]) -> None:
    """Tell the unnamed parts of gradients from forward's values."""
    terms = set(upstream)
    for node in ancestors(gradients):
        if node.operation is GRADIENT and node.source:
            label_gradient(node, node.source)
        if node.operation is GRADIENT or terms.intersection(value_parents(node)):
            terms.add(node)
            node.label = node.label or TERM


def suggest(node: Node, label: str | None) -> None:
    """Label a node, unless it has a label that is as good."""
    if label and (node.label is None or ("?" in node.label and "?" not in label)):
        node.label = label


def plain_name(node: Node) -> str:
    """Make up a name from the operation."""
    if type(node.value) is list:
        return "parts"
    if type(node.value) is int:
        return "i" if node.unbound else "n"
    if type(node.value) is tuple and all(type(item) is int for item in node.value):
        return "indices" if node.operation.form == "placeholder" else "shape"
    if isinstance(node.value, np.random.Generator):
        return "rng"
    if is_a_draw(node):
        return "noise"
    name = node.operation.spelling if node.operation.name == "helper" else node.operation.name
    return _NOUNS.get(name) or name.rpartition(".")[2].strip("_") or "value"


def gradient_name(label: str) -> str:
    """Return ``gx`` for x, and ``g_weight`` for weight."""
    return f"g{label}" if len(label) == 1 else f"g_{label}"


class Namespace:
    """Hands out each name once. A second ``y`` becomes ``y2``."""

    def __init__(self, taken: Iterable[str]) -> None:
        self.taken = set(taken)

    def new(self, label: str) -> str:
        """Return an unused name that is like the label."""
        name = stem = label.replace("?", "")
        count = 1
        while name in self.taken or keyword.iskeyword(name):
            count += 1
            name = f"{stem}_{count}" if stem[-1].isdigit() else f"{stem}{count}"
        self.taken.add(name)
        return name
