"""The trial run from which JAX learns the shapes of a call's outputs, before there are values."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax.numpy as jnp
import numpy as np

import layerkit as lk

from .._private import known_value

_Result = TypeVar("_Result")
_Fill = Callable[[tuple[int, ...]], lk.Array]


def _positive(shape: tuple[int, ...]) -> lk.Array:
    return np.asarray(np.random.default_rng(0).uniform(0.25, 0.75, shape))


def _identity(shape: tuple[int, ...]) -> lk.Array:
    is_square = len(shape) > 1 and shape[-1] == shape[-2]
    return np.zeros(shape) + np.eye(shape[-1]) if is_square else _positive(shape)


def _probabilities(shape: tuple[int, ...]) -> lk.Array:
    return np.ones(shape) / max(shape[-1:] or (2,))


def _rising(shape: tuple[int, ...]) -> lk.Array:
    return np.zeros(shape) + (np.arange(shape[-1]) if shape else 0)


def _above_one(shape: tuple[int, ...]) -> lk.Array:
    return np.asarray(_positive(shape) + 1)


#: The made-up floats and integers, in the order in which they are tried. Booleans are True.
_FILLS: list[tuple[_Fill, _Fill]] = [
    (floats, integers)
    for floats in (_positive, _identity, _probabilities, _above_one, _rising)
    for integers in (np.zeros, np.ones, _rising)
]


def on_trial_inputs(
    name: str, run: Callable[[list[lk.Array]], _Result], arrays: Sequence[Any]
) -> _Result:
    """Call ``run`` on the known values, and for the rest on made-up ones that it accepts."""
    known = list(map(known_value, arrays))
    if all(value is not None for value in known):
        return run(list(map(np.asarray, known)))
    errors = []
    for fills in _FILLS:
        values = [
            _made_up(x, *fills) if value is None else np.asarray(value)
            for x, value in zip(arrays, known, strict=True)
        ]
        try:
            with np.errstate(all="ignore"):
                return run(values)
        except Exception as error:
            errors.append(error)
    errors[0].add_note(
        f"to_jax ran {name} on made-up values, to learn the shapes of its outputs. If it needs "
        "special values, call it once outside jit and vmap, on inputs of the same shapes. If a "
        "setting became an array, make it static, as with functools.partial."
    )
    raise errors[0]


def _made_up(like: Any, floats: _Fill, integers: _Fill) -> lk.Array:
    if like.dtype == bool:
        return np.ones(like.shape, bool)
    fill = floats if jnp.issubdtype(like.dtype, jnp.floating) else integers
    return np.asarray(fill(like.shape)).astype(like.dtype)
