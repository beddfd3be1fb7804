"""Clipping gradients by their joint norm."""

import math
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from ..core.arrays import Array
from ..core.devices import array_module
from ..core.variable import Variable
from ..errors import GraphError


def clip_grad_norm(
    parameters: Variable | Iterable[Variable],
    max_norm: float,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
) -> float:
    """Scale the gradients down, all by one factor, so that their joint norm is within a bound.

    As in PyTorch's ``clip_grad_norm_``, each ``grad`` is multiplied by
    ``min(1, max_norm / (norm + 1e-6))``. Call it between ``backward`` and the optimizer's ``step``.

    Args:
        parameters: Such as ``link.parameters()``, or a single one. One without a gradient is
            passed over, and one that is listed twice counts once.
        max_norm: The bound. With ``math.inf``, the norm is only measured.
        norm_type: The ``p`` of the norm ``(Σ |g|ᵖ)^(1/p)``; ``math.inf`` takes the largest element.
        error_if_nonfinite: Raise a GraphError, and change nothing, if the norm is NaN or infinite.

    Returns:
        The norm before clipping, of all gradients as one vector.
    """
    max_norm, norm_type = float(max_norm), float(norm_type)
    if not (max_norm >= 0 and norm_type > 0):
        raise ValueError(
            f"max_norm is 0 or more and norm_type is above 0, not {max_norm} and {norm_type}."
        )
    gradients = {p: p.grad for p in _listed(parameters) if p.grad is not None}
    norms = [_norm(gradient, norm_type) for gradient in gradients.values()]
    total = _norm(np.array(norms), norm_type)
    if error_if_nonfinite and not math.isfinite(total):
        raise GraphError(
            f"The gradients' norm is {total}, so they cannot be clipped. Find the layer that "
            "overflows, or skip this step."
        )
    if total + 1e-6 <= max_norm or max_norm == math.inf:
        return total
    factor = max_norm / (total + 1e-6)
    for parameter, gradient in gradients.items():
        with np.errstate(invalid="ignore"):  # ∞ · 0 is NaN, as the norm that is returned tells
            scaled = _widened(gradient) * factor
        parameter.grad = array_module(gradient).asarray(scaled, gradient.dtype)
    return total


def _listed(parameters: Variable | Iterable[Variable]) -> list[Variable]:
    is_collection = isinstance(parameters, Iterable) and not isinstance(parameters, Variable)
    listed: list[Any] = list(parameters) if is_collection else [parameters]
    for item in listed:
        if not isinstance(item, Variable):
            raise TypeError(
                "clip_grad_norm takes parameters, such as link.parameters(), "
                f"but got a {type(item).__name__}."
            )
    if not listed and isinstance(parameters, Iterator):
        warnings.warn(
            "clip_grad_norm got no parameters. Pass link.parameters(), called anew: an iterator "
            "that was used before is empty.",
            stacklevel=3,
        )
    return listed


def _norm(array: Array, p: float) -> float:
    """Return ``m (Σ |a / m|ᵖ)^(1/p)``. With ``m`` the largest ``|a|``, no power can overflow."""
    magnitudes = abs(_widened(array))
    largest = float(magnitudes.max()) if array.size else 0.0
    if p == math.inf or largest == 0 or not math.isfinite(largest):
        return largest
    magnitudes /= largest
    magnitudes **= p
    return largest * math.pow(float(magnitudes.sum()), 1 / p)


def _widened(array: Array) -> Array:
    return array.astype(np.promote_types(array.dtype, np.float32), copy=False)
