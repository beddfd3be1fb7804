"""The backward pass of one call, as a Function that can itself be differentiated.

A backward computes g(x, u) = Jᵀu. It reads what forward has saved, which depends on x too. So both
halves run again in one trace, from the instance as it was and with the same random numbers. The
reverse pass over that trace is g's backward. On Tracers, it gives the next order's trace.

The gradients themselves always come from the plain backward. The trace is made only when they are
differentiated, and must reproduce them.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ..core.arrays import Array, Arrays, Gradients
from ..core.devices import device_of, is_array, to_device
from ..core.function import Function
from ..errors import GraphError
from .calls import TracedCall, agree, fresh_call, on_cpu
from .nodes import Node, ancestors, values_in, variable
from .reverse import Reverse
from .sites import Untraceable
from .trace import Trace
from .tracer import Tracer, node_of, wrapped

_NOT_REPEATED = (
    "Run again, it gives other values. Draw random numbers from self.rng, and leave the instance "
    "and the inputs as they are until the last backward pass."
)


class _Program(NamedTuple):
    """The gradients, as a graph over the inputs and the upstream gradients."""

    inputs: Sequence[Node]
    outputs: Sequence[Node | None]


class BackwardPass(Function):
    """Maps a call's inputs and upstream gradients to the gradients of some of those inputs.

    Args:
        function: The instance that was called.
        call: Its copy for that call, with what forward has saved.
        arrays: The call's inputs, and then its upstream gradients.
        needs_grad: One flag for each of those.
        gradients: What backward has returned, by the position of the input.
    """

    def __init__(
        self,
        function: Function,
        call: Function,
        arrays: Sequence[Array | None],
        needs_grad: Sequence[bool],
        gradients: dict[int, Array],
    ) -> None:
        self.function, self.call, self.arrays = function, call, arrays
        self.needs_grad, self.gradients = tuple(needs_grad), gradients
        self.xp = call.xp

    def backward(self, inputs: Arrays, grad_outputs: Arrays) -> Gradients:
        """Run the reverse pass over the trace."""
        try:
            program = self._program
            found = Reverse().run(program.outputs, list(map(on_cpu, grad_outputs)))
        except Untraceable as refusal:
            raise self._error(refusal) from refusal.__cause__
        device = device_of(grad_outputs[0])
        return [
            to_device(found[node], device) if node in found else None for node in program.inputs
        ]

    def _error(self, refusal: Untraceable) -> GraphError:
        call = self.call
        while isinstance(call, BackwardPass):
            call = call.call
        return GraphError(f"{type(call).__name__} cannot be differentiated twice. {refusal}")

    @cached_property
    def _program(self) -> _Program:
        if isinstance(self.call, BackwardPass):
            return self._derivative_of(self.call._program)
        inputs = self.arrays[: len(self.call.needs_grad)]
        program = self._traced(inputs)
        if program is None:
            raise Untraceable(_NOT_REPEATED)
        if _has_a_tie(program):
            moved = (self._traced(_nudged(inputs, self.needs_grad, sign)) for sign in (1, -1))
            return next(filter(None, moved), program)
        return program

    def _upstream(self) -> list[Node]:
        pairs = list(zip(self.arrays, self.needs_grad, strict=True))[len(self.call.needs_grad) :]
        return [variable("", on_cpu(array), is_active=needs) for array, needs in pairs]

    def _derivative_of(self, inner: _Program) -> _Program:
        trace, upstream = Trace(), self._upstream()
        trace.finish()
        found = Reverse(trace).run(inner.outputs, [Tracer(trace, node) for node in upstream])
        gradients = [found.get(inner.inputs[position]) for position in self.gradients]
        outputs = [node_of(g) if type(g) is Tracer else None for g in gradients]
        return _Program([*inner.inputs, *upstream], outputs)

    def _traced(self, inputs: Sequence[Array | None]) -> _Program | None:
        """Trace both halves. Return None unless that gives what the plain ones have."""
        generator = getattr(self.call, "__dict__", {}).get("rng")
        seed = getattr(getattr(generator, "bit_generator", None), "seed_seq", 0)
        traced = TracedCall(fresh_call(self.function, self.call.needs_grad, seed), inputs, Trace())
        traced.run("forward")

        for name, stored in traced.stored().items():
            real = getattr(self.call, name, None)
            if type(stored) is Node and stored.is_active:
                if not agree(stored.value, to_device(real, "cpu")):
                    return None
            elif is_array(real):  # such as a mask from np.random, which cannot be drawn again
                setattr(traced.stand_in, name, wrapped(traced.trace, variable("", on_cpu(real))))

        upstream = self._upstream()
        results = traced.run("backward", upstream)
        outputs = [results[position] for position in self.gradients]
        for output, gradient in zip(outputs, self.gradients.values(), strict=True):
            if output is None or not agree(output.value, on_cpu(gradient)):
                return None
        return _Program([*traced.inputs, *upstream], outputs)


# A smooth function is often written in pieces, as a sigmoid is with exp(−|x|). Where the pieces
# meet, the slopes of abs and maximum are mere conventions, which need not add up to the function's.
# A point that is a few roundings away lies within one piece.


def _has_a_tie(program: _Program) -> bool:
    for node in ancestors(program.outputs):
        name, args = node.operation.name, values_in(node.args)
        if node.is_active and name in ("absolute", "fabs", "maximum", "minimum", "clip"):
            kinks = [bound for bound in args[1:] if bound is not None] or [0]
            if any(np.any(args[0] == kink) for kink in kinks):
                return True
    return False


def _nudged(inputs: Sequence[Any], needs_grad: Sequence[bool], sign: int) -> list[Any]:
    rng, moved = np.random.default_rng(0), list(inputs)
    for position, array in enumerate(inputs):
        if needs_grad[position]:
            x = on_cpu(array)
            epsilon = float(np.finfo(x.dtype).eps)
            step = (
                rng.uniform(2, 8, x.shape)
                * epsilon
                * (abs(np.nan_to_num(x, posinf=0, neginf=0)) + epsilon)
            )
            moved[position] = np.asarray(x + sign * step, x.dtype)
    return moved
