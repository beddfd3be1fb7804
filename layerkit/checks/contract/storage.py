"""The checks that a layer does not care how its arrays are stored, and keeps their dtype."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...core.arrays import Array
from ...core.graph import Node
from ...core.mistakes import input_name
from ..faults import raised
from ..report import Outcome
from ..subject import Subject
from ..trace import BackwardError
from .check import SkipCheck
from .comparison import Results, upstream_for
from .search import passed_unless_all
from .trial import Trial, refusals

#: Another layout changes the order of sums, which may be in float16 inside the layer.
_REORDERED = 4e-3

_LAYOUT_ADVICE = (
    "Likely cause: writing through .ravel() or .reshape(), which may be a copy;\n"
    "or order='K', .strides or a buffer taken as C-ordered."
)
_DTYPE_ADVICE = (
    "Likely cause: np.zeros, np.ones or a random draw without dtype=, or a scalar as np.sqrt(2).\n"
    "Fix: take the dtype from the inputs, and use Python numbers."
)


def _fortran(array: Array) -> Array:
    return array.copy("F")


def _strided(array: Array) -> Array:
    """Leave a gap after each element, with NaN in it where the dtype has one."""
    wide = np.full((*array.shape, 2), np.nan if array.dtype.kind == "f" else 0, array.dtype)
    wide[..., 0] = array
    return wide[..., 0]


def _broadcast(array: Array) -> Array:
    return np.broadcast_to(array[:1], array.shape) if array.ndim else array


def _from_a_sum(array: Array) -> Array:
    return np.broadcast_to(array.dtype.type(1), array.shape)


def _contiguous(array: Array) -> Array:
    return array.copy("C")


Arrange = Callable[[Array], Array]

#: What is changed, how the inputs are laid out, and how the upstream gradients are.
_LAYOUTS: Sequence[tuple[str, Arrange, Arrange]] = (
    ("Fortran-ordered inputs", _fortran, _contiguous),
    ("strided inputs", _strided, _contiguous),
    ("broadcast inputs", _broadcast, _contiguous),
    ("a Fortran-ordered (transposed) upstream gradient", _contiguous, _fortran),
    ("a strided upstream gradient", _contiguous, _strided),
    ("a broadcast upstream gradient", _contiguous, _broadcast),
    ("the broadcast upstream gradient of a sum", _contiguous, _from_a_sum),
)


def layout(trial: Trial, rng: np.random.Generator) -> Outcome | None:
    """The same values in another memory layout give the same outputs and gradients."""
    trial.require_comparable()
    reasons = []
    with trial.open() as subject:
        for words, inputs, upstream in _LAYOUTS:
            try:
                if failure := _compare_layouts(subject, words, inputs, upstream, rng):
                    return failure
            except SkipCheck as skip:
                reasons.append(str(skip))
    return passed_unless_all(reasons, len(_LAYOUTS))


def _compare_layouts(
    subject: Subject, words: str, inputs: Arrange, upstream: Arrange, rng: np.random.Generator
) -> Outcome | None:
    pairs = zip(subject.leaves, subject.point, strict=True)
    point = [inputs(array) if isinstance(leaf.key, int) else array for leaf, array in pairs]
    others = [inputs(argument.array) for argument in subject.arguments]
    plain, plain_others = [*map(_contiguous, point)], [*map(_contiguous, others)]
    with refusals(words):
        trace = subject.call(plain, others=plain_others)
        grads = [upstream(grad) for grad in upstream_for(trace, rng)]
        plain_grads = [*map(_contiguous, grads)]
        wanted = Results.of(subject, trace, plain_grads)
        trace = subject.call(point, others=others)
    if inputs is _broadcast and not all(np.isfinite(output).all() for output in wanted.outputs):
        raise SkipCheck(f"forward is not finite on {words}")
    try:
        got = Results.of(subject, trace, grads)
    except BackwardError as error:
        return raised("", error, f"Exposed by {words}.")
    if got.against(wanted, _REORDERED) is None:
        return None
    with refusals(f"the points around {words}"):
        trace = subject.call([_nudged(array, rng) for array in plain], others=plain_others)
        nearby = Results.of(subject, trace, [_nudged(grad, rng) for grad in plain_grads])
    difference = got.against(wanted, _REORDERED, nearby)
    return difference and difference.failure(f"with {words}", _LAYOUT_ADVICE)


def _nudged(array: Array, rng: np.random.Generator) -> Array:
    """Move each element by about as much as float32 rounds it."""
    size = max(1e-6, float(np.finfo(array.dtype).eps))
    return np.asarray(array * (1 + size * rng.standard_normal(array.shape)), array.dtype)


def dtype(trial: Trial, rng: np.random.Generator) -> Outcome | None:
    """Float32 inputs give float32 outputs and gradients, before the engine's cast; so float64."""
    trial.require_running()
    reasons = []
    with trial.open() as subject:
        for wanted in (np.dtype(np.float32), np.dtype(np.float64)):
            try:
                strays = _strays(subject, wanted, rng)
            except SkipCheck as skip:
                reasons.append(str(skip))
                continue
            except BackwardError as error:
                return raised("", error, f"Exposed by {wanted} inputs.")
            if strays:
                lines = [f"with {wanted} inputs, {strays[0]}", *strays[1:4], _DTYPE_ADVICE]
                return Outcome.of("", "fail", "\n".join(lines))
    return passed_unless_all(reasons, 2)


def _strays(subject: Subject, wanted: np.dtype[Any], rng: np.random.Generator) -> list[str]:
    """Describe each output, and each gradient as backward returns it, of another dtype."""
    with refusals(f"{wanted} inputs"):
        trace = subject.call([array.astype(wanted) for array in subject.point], dtype=wanted)
    strays = [f"output {i} is {y.dtype}" for i, y in enumerate(trace.outputs) if y.dtype != wanted]

    def watch(node: Node, grad_outputs: Sequence[Array | None]) -> Sequence[Any]:
        grads = node.backward(grad_outputs)
        met = [a.dtype for a in node.inputs if a is not None] + [d for _, d in node.outputs]
        if all(found == wanted or found.kind != "f" for found in met):  # else a cast is its job
            strays.extend(
                f"{type(node.call).__name__}.backward returns {grad.dtype} for "
                f"{input_name(node.call, position)}"
                for position, (grad, source) in enumerate(zip(grads, node.sources, strict=True))
                if source is not None and getattr(grad, "dtype", wanted) != wanted
            )
        return grads

    trace.backward(upstream_for(trace, rng), watch)
    return list(dict.fromkeys(strays))
