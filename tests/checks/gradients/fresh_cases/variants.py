"""Derive a case at another point or precision."""

from dataclasses import replace

import numpy as np

from tests.gradient_cases.common import at


def moved(case, suffix, change):
    """``case`` at ``change(*inputs)``."""
    return at(case, f"{case.name}_{suffix}", "hard-point", lambda rng: change(*case.inputs(rng)))


def _cast(arrays, dtype):
    return tuple(a.astype(dtype) if a.dtype.kind == "f" else a for a in arrays)


def given(case, dtype):
    """``case`` with its float inputs in ``dtype``."""
    return moved(case, np.dtype(dtype).name, lambda *inputs: _cast(inputs, dtype))


def inside(case, dtype):
    """``case`` with a forward that computes in ``dtype`` and casts back."""

    def forward(inputs):
        return _cast(case.forward(_cast(inputs, dtype)), inputs[0].dtype)

    name = f"{case.name}_{np.dtype(dtype).name}_inside"
    return replace(case, name=name, kind="low-precision", forward=forward)


def slip(case, suffix, wrong, gradient, kind="slip", **options):
    """``case`` with ``gradient`` called under the options that switch a mistake on."""

    def backward(inputs, grad_outputs):
        grads = gradient(*inputs, *grad_outputs, **options)
        return grads if isinstance(grads, tuple) else (np.asarray(grads),)

    return replace(case, name=f"{case.name}_{suffix}", kind=kind, wrong=wrong, backward=backward)
