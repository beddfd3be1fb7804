"""Calling a function of NumPy arrays from a program that JAX traces."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.experimental.buffer_callback import buffer_callback

import layerkit as lk

from ._program import Spec, spec

HostFunction = Callable[..., list[lk.Array]]


def called_back(
    function: HostFunction, specs: Sequence[Spec], arrays: Sequence[Any]
) -> list[jax.Array]:
    """Return ``function(*arrays)``, which ``specs`` describe. ``vmap`` calls it for each sample."""
    return jax.lax.platform_dependent(  # type: ignore[no-any-return]
        *arrays,
        cpu=partial(on_buffers, function, specs),
        default=partial(through_transfers, function, specs),
    )


def on_buffers(function: HostFunction, specs: Sequence[Spec], *arrays: Any) -> Any:
    """Read and write the CPU program's own memory.

    ``pure_callback`` would hand the copying of a large argument to XLA's threads. That never ends
    if they are all in callbacks, as the only one is on a machine with one core.
    """

    def callback(context: Any, results: Sequence[Any], *buffers: Any) -> None:
        # A layer may keep its inputs, but XLA uses the buffers again.
        outputs = function(*(np.asarray(buffer).copy() for buffer in buffers))
        for result, y in zip(results, outputs, strict=True):
            np.asarray(result)[...] = y

    call = buffer_callback(callback, list(specs), vmap_method="sequential")
    return call(*arrays)


def through_transfers(function: HostFunction, specs: Sequence[Spec], *arrays: Any) -> Any:
    """Copy the arrays from a device to the host, and the results back.

    ``jax.enable_x64()`` holds for one thread, and a callback may run in another. JAX would cut its
    arguments and results to 32 bits there, so an element of 64 bits travels as two words.
    """
    dtypes = [x.dtype for x in arrays]

    def callback(*packed: Any) -> list[lk.Array]:
        outputs = function(*map(_from_words, packed, dtypes))
        return [_to_words(np.asarray(y, s.dtype)) for y, s in zip(outputs, specs, strict=True)]

    cast = jax.lax.bitcast_convert_type
    results = jax.pure_callback(
        callback,
        [spec((*s.shape, 2), np.uint32) if _is_wide(s.dtype) else s for s in specs],
        *(cast(x, np.uint32) if _is_wide(x.dtype) else x for x in arrays),
        vmap_method="sequential",
    )
    pairs = zip(results, specs, strict=True)
    return [cast(y, like.dtype) if _is_wide(like.dtype) else y for y, like in pairs]


def _is_wide(dtype: Any) -> bool:
    return bool(np.dtype(dtype).itemsize == 8)


def _to_words(array: lk.Array) -> lk.Array:
    return (
        np.ascontiguousarray(array[..., None]).view(np.uint32) if _is_wide(array.dtype) else array
    )


def _from_words(packed: Any, dtype: Any) -> Any:
    return np.ascontiguousarray(packed).view(dtype)[..., 0] if _is_wide(dtype) else packed
