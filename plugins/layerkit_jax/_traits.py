"""What a first call shows of a JAX layer. It holds for every input, so it is found out once."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp

from layerkit.backends import Stops

from . import _rules
from ._bounds import Bounds
from ._programs import Programs
from ._stops import Run
from ._weights import Weight
from ._work import compiled_work, eager_overhead

__tracebackhide__ = True  # a report shows the layer's own lines

#: A layer is slow if the work of an eager call is more than this many seconds.
_SLOW = 0.015


@dataclass
class Traits:
    """What every opening of one layer shares."""

    #: The functions with a hand-written rule that it calls.
    functions: Sequence[Any]
    #: For each weight, whether its gradient is checked.
    trainable: Sequence[bool]
    is_slow: bool
    #: Whether a call changes anything, such as NumPy's random state.
    has_state: bool
    #: The shape of each leaf, at the example.
    shapes: Sequence[tuple[int, ...]]
    bounds: Bounds = field(default_factory=Bounds)
    #: For each view of the layer, its programs under jit.
    jitted: dict[object, Programs] = field(default_factory=dict)
    #: The lines that call ``stop_gradient``, once they have been looked for.
    stops: Stops | None = None


def find_traits(
    run: Run, inputs: Sequence[Any], weights: Sequence[Weight], *, has_state: bool
) -> Traits:
    """Return the traits of ``run``, a function of the inputs followed by the weights."""
    weight_values = [weight.value for weight in weights]
    values = [*inputs, *weight_values]
    functions = _rules.functions_called(lambda: run(values))
    is_slow = not has_state and _eager_work(run, values) > _SLOW

    def of_weights(*others: Any) -> list[Any]:
        return run([*inputs, *others])

    is_read = _rules.differentiated_weights(of_weights, weight_values) if weights else []
    pairs = zip(weights, is_read, strict=True)
    trainable = [weight.is_trainable and bool(read) for weight, read in pairs]
    # A complex leaf is an array of pairs.
    shapes = [(*x.shape, 2) if jnp.iscomplexobj(x) else x.shape for x in values]
    return Traits(functions, trainable, is_slow, has_state, shapes)


def _eager_work(run: Run, values: Sequence[Any]) -> float:
    """Return the work of a call outside jit; 0 for code that cannot be traced."""
    with suppress(Exception):
        jaxpr = jax.make_jaxpr(run)(values).jaxpr
        return compiled_work(jaxpr) + eager_overhead(jaxpr)
    return 0.0
