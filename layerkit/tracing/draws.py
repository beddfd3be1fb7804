"""Random draws from a generator, as operations that change nothing.

A draw takes its numbers from a copy of the generator. A second node stands for the generator after
it, so each draw depends on those before. Backward can then make them again, in forward's order,
from a generator that has the call's seed.
"""

import copy
from functools import cache
from typing import Any

import numpy as np

from .nodes import Node, Operation, values_in
from .operations import method

#: A generator that starts as the call's own did.
REPLAYED = method("replay_rng")


@cache
def draw(name: str) -> Operation:
    """Return the operation ``rng.name(...)``."""

    def drawn(rng: Any, /, *args: Any, **kwargs: Any) -> Any:
        return getattr(copy.deepcopy(rng), name)(*args, **kwargs)

    return Operation(f"rng.{name}", drawn, name, "method")


def _advanced(rng: Any, drawn: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    rng = copy.deepcopy(rng)
    getattr(rng, name)(*args, **kwargs)
    return rng


#: From ``(rng, the draw, its name, *its arguments)``. In source, it is the same variable as before.
ADVANCED = Operation("advanced", _advanced, "{0}", "template")


def is_a_draw(node: Node) -> bool:
    """Say whether a node's value is random, so that computing it again gives another."""
    owner = node.args[0].value if node.operation.form == "method" else None
    is_legacy = isinstance(owner, np.random.RandomState)
    is_random = is_legacy or node.operation.name.startswith(("rng.", "random."))
    return is_random and not is_seeded(node)


def is_seeded(node: Node) -> bool:
    """Say whether a node makes a generator from a seed, so that it is the same each time."""
    if node.operation.name != "random.default_rng":
        return node.operation is REPLAYED
    seeds = values_in([*node.args, *node.kwargs.values()])
    return any(isinstance(seed, int | np.integer) for seed in seeds)
