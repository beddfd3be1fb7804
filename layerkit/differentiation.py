"""``lk.grad``: gradients as arrays, or as Variables that can be differentiated again."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, overload

from .core.arrays import Array, Arrays, read_only
from .core.grad_mode import enable_grad
from .core.graph import Node, calls_behind, propagate
from .core.variable import Variable, values_of
from .errors import GraphError

Variables = Variable | Sequence[Variable]


@overload
def grad(
    outputs: Variables,
    inputs: Variables,
    grad_outputs: Any = None,
    *,
    retain_graph: bool = False,
    create_graph: Literal[False] = False,
) -> tuple[Array | None, ...]: ...
@overload
def grad(
    outputs: Variables,
    inputs: Variables,
    grad_outputs: Any = None,
    *,
    retain_graph: bool = False,
    create_graph: bool,
) -> tuple[Any, ...]: ...
def grad(
    outputs: Variables,
    inputs: Variables,
    grad_outputs: Any = None,
    *,
    retain_graph: bool = False,
    create_graph: bool = False,
) -> tuple[Any, ...]:
    """Return the gradient of each input, and leave every ``.grad`` alone.

    The gradients are plain arrays, and so constants in any loss. For a gradient penalty or a second
    derivative, pass ``create_graph=True``::

        (gx,) = lk.grad(critic(x).sum(), x, create_graph=True)
        (gx**2).sum().backward()

    Args:
        outputs: A Variable to start from, or several. Those that need no gradient are passed over.
        inputs: A leaf, or several; with ``create_graph``, computed Variables too. One that no
            gradient reaches gets None.
        grad_outputs: The upstream gradient of each output. A single element needs none.
        retain_graph: Keep what the calls saved, so that backward can run again. ``create_graph``
            implies it.
        create_graph: Return Variables, which can be differentiated again, to any order.
    """
    if isinstance(outputs, Variable):
        outputs = [outputs]
        if not (isinstance(grad_outputs, tuple | list) and _is_one_gradient(grad_outputs)):
            grad_outputs = [grad_outputs]
    outputs = list(outputs)
    inputs = [inputs] if isinstance(inputs, Variable) else list(inputs)
    for value in (*outputs, *inputs):
        if not isinstance(value, Variable):
            raise GraphError(
                f"grad() takes Variables, not a {type(value).__name__}. To differentiate a "
                "gradient, get it from lk.grad(..., create_graph=True)."
            )
    upstream: Any = [None] * len(outputs) if grad_outputs is None else grad_outputs
    pairs = [(y, gy) for y, gy in zip(outputs, upstream, strict=True) if y._requires_grad]
    if create_graph:
        with enable_grad():
            return _as_variables(pairs, inputs)

    if any(variable._node is not None for variable in inputs):
        raise GraphError(
            "grad() takes leaves as inputs, not computed Variables, unless create_graph=True."
        )
    totals = propagate([(y, y._seed(gy)) for y, gy in pairs], retain_graph)
    return tuple(totals[id(x)].take() if id(x) in totals else None for x in inputs)


def _is_one_gradient(items: Sequence[Any]) -> bool:
    """Tell ``[gy]`` from a gradient that is written as a list of numbers."""
    return len(items) == 1 and (items[0] is None or hasattr(items[0], "shape"))


def _place(variable: Variable) -> object:
    """Identify a value in the graph: a leaf, or one output of a call."""
    return id(variable) if variable._node is None else (variable._node, variable._index)


def _as_variables(
    pairs: Sequence[tuple[Variable, Any]], inputs: Sequence[Variable]
) -> tuple[Variable | None, ...]:
    """Run the backward pass as a graph of its own, along just the calls that lead to the inputs."""
    totals: dict[object, Variable] = {}

    def add(variable: Variable, gradient: Variable) -> None:
        earlier = totals.get(_place(variable))
        totals[_place(variable)] = gradient if earlier is None else earlier + gradient

    for y, gy in pairs:
        seed = Variable(y._seed(gy), requires_grad=False)
        add(y, gy.astype(y.dtype) if isinstance(gy, Variable) and gy._requires_grad else seed)

    wanted = set(map(_place, inputs))
    leading: dict[Node, list[int]] = {}
    for node in calls_behind(y for y, _ in pairs):
        if node.call is None:
            leading[node] = []  # it has been freed, and says so when its turn comes
        for position, source in enumerate(node.sources):
            if source is not None and (_place(source) in wanted or source._node in leading):
                leading.setdefault(node, []).append(position)

    for node in reversed(leading):
        upstream = [totals.get((node, index)) for index in range(len(node.outputs))]
        if any(gradient is not None for gradient in upstream):
            for source, gradient in _recorded_backward(node, upstream, leading[node]):
                add(source, gradient)
    return tuple(totals.get(_place(x)) for x in inputs)


def _recorded_backward(
    node: Node, upstream: Sequence[Variable | None], positions: Sequence[int]
) -> list[tuple[Variable, Variable]]:
    """Run one call's backward, and record that as a call. Pair each source with its gradient."""
    from .tracing.backward_pass import BackwardPass

    grad_outputs = node.filled(list(map(values_of, upstream)))
    returned = node.backward(grad_outputs)
    gradients = {i: node.conform(i, returned[i]) for i in positions if returned[i] is not None}

    arrays = Arrays([*node.inputs, *grad_outputs])
    sources = [
        *node.sources,
        *(g if g is not None and g._requires_grad else None for g in upstream),
    ]
    needs_grad = [source is not None for source in sources]
    call = BackwardPass(node.function, node.call, arrays, needs_grad, gradients)
    recorded = Node(call, call, arrays, sources)

    pairs = []
    for position, gradient in gradients.items():
        variable = Variable(read_only(gradient))
        variable._node, variable._index = recorded, len(recorded.outputs)
        recorded.outputs.append((gradient.shape, gradient.dtype))
        source = node.sources[position]
        assert source is not None
        pairs.append((source, variable))
    return pairs
