"""Running a Function's methods on Tracers."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..core.arrays import Array, Arrays, read_only
from ..core.devices import to_device
from ..core.function import Function, _copy_for_call
from .nodes import Node, variable
from .sites import Untraceable, sites_of
from .stand_ins.objects import ObjectStandIn, state_of
from .stand_ins.scopes import TracedScope
from .trace import Trace, is_inexact
from .tracer import name_variables, node_of, wrapped


def fresh_call(
    function: Function, needs_grad: Sequence[bool], seed: int | np.random.SeedSequence
) -> Function:
    """Return the copy of an instance that one call runs on, with this seed for ``self.rng``."""
    call = _copy_for_call(function)
    object.__setattr__(call, "needs_grad", tuple(needs_grad))
    object.__setattr__(call, "rng", np.random.default_rng(seed))
    object.__setattr__(call, "_rng_seed", seed)
    return call


def as_tuple(result: Any) -> tuple[Any, ...]:
    """Return what ``forward`` or ``backward`` has returned, as one item per array."""
    return tuple(result) if isinstance(result, tuple | list) else (result,)


class TracedCall:
    """One call of a Function, with a node for each array in it.

    Args:
        call: The instance as it is before ``forward``. It is left so.
        inputs: Its arrays. Those that ``call.needs_grad`` marks are active.
        trace: Where to record.
    """

    def __init__(self, call: Function, inputs: Sequence[Array | None], trace: Trace) -> None:
        self.trace = trace
        trace.is_in_users_code = False
        trace.module_globals = getattr(sys.modules.get(type(call).__module__), "__dict__", {})
        self.owner = variable("self", call)
        self.inputs = [
            variable(f"inputs[{i}]", x if x is None else on_cpu(x), is_active=needs_grad)
            for i, (x, needs_grad) in enumerate(zip(inputs, call.needs_grad, strict=True))
        ]
        self._scope = TracedScope(trace)
        self.stand_in = ObjectStandIn(call, self._scope, self.owner)
        if trace.is_symbolic:
            for node in self.inputs:
                trace.note_whether_none(node)

    def run(self, method: str, *others: Sequence[Node]) -> list[Node | None]:
        """Call ``method(inputs, *others)``, and return a node for each result that is not None."""
        trace = self.trace
        arguments = [Arrays(wrapped(trace, n) for n in nodes) for nodes in (self.inputs, *others)]
        trace.is_in_users_code = True
        try:
            with np.errstate(all="ignore"):  # the plain run has given its warnings
                function = self._scope.copied(getattr(type(self.owner.value), method))
                results = as_tuple(function(self.stand_in, *arguments))
        except MemoryError:
            raise
        except Exception as error:
            problem = (
                f"Tracing it raised {type(error).__name__}: {error}\n"
                "Write this step with NumPy's own functions, and a choice between them with `if`."
            )
            sites = sites_of(error)
            raise Untraceable(problem, sites[-1] if sites else None) from error
        finally:
            trace.finish()
        if trace.last_frame is not None:
            name_variables(trace, trace.last_frame)
        nodes = map(node_of, results)
        return [n if n is None or type(n) is Node else variable("", np.asarray(n)) for n in nodes]

    def stored(self) -> dict[str, Any]:
        """Return what has been stored on ``self``, with nodes for Tracers."""
        return {name: node_of(value) for name, value in state_of(self.stand_in).stored.items()}


def on_cpu(array: Any) -> Array:
    """Return a read-only NumPy array: the rules do not run on a GPU."""
    return read_only(to_device(array, "cpu"))


def agree(a: Any, b: Any, inputs: Sequence[Any] = ()) -> bool:
    """Say whether two results are the same, but for their rounding or that of their inputs."""
    a, b = np.asarray(a), np.asarray(b)
    if a.shape != b.shape:
        return False
    if not (is_inexact(a) and is_inexact(b)):
        return bool(np.array_equal(a, b))
    floats = filter(is_inexact, (a, b, *inputs))
    tolerance = max(float(np.finfo(array.dtype).eps) for array in floats) ** 0.5
    size = float(np.abs(b[np.isfinite(b)]).max(initial=0))
    with np.errstate(all="ignore"):
        return bool(np.allclose(a, b, rtol=tolerance, atol=tolerance * size, equal_nan=True))
