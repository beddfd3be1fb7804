"""Running a program on the host: at once for arrays, and through a callback for tracers."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import layerkit as lk

from ._program import Program, Spec
from ._seeds import seed_from


def is_traced(values: Sequence[Any]) -> bool:
    """Say whether a transform follows any of these values."""
    return any(isinstance(value, jax.core.Tracer) for value in values)


def is_staging() -> bool:
    """Say whether ``jit`` or its kin record even the operations on constants."""
    return is_traced([jax.lax.neg(_ZERO)])


_ZERO = np.zeros((), np.int32)


def specs_of(outputs: Sequence[lk.Array], inputs: Sequence[Any]) -> list[Spec]:
    """Describe the outputs in JAX: of 32 bits unless x64 is on, and bfloat16 if the inputs were."""
    given = {np.dtype(x.dtype) for x in inputs}
    narrow = np.dtype(jnp.bfloat16) in given and np.dtype(np.float32) not in given
    dtypes = [jax.dtypes.canonicalize_dtype(y.dtype) for y in outputs]
    return [
        spec(y.shape, jnp.bfloat16 if narrow and dtype == np.float32 else dtype)
        for y, dtype in zip(outputs, dtypes, strict=True)
    ]


def spec(shape: Sequence[int], dtype: Any) -> Spec:
    """Describe one array."""
    return Spec(shape, dtype)  # type: ignore[no-untyped-call]


def to_device(outputs: Sequence[lk.Array], specs: Sequence[Spec]) -> list[jax.Array]:
    """Return copies in JAX, since a layer may write into an array that it has kept."""
    return [jax.device_put(np.array(y, like.dtype)) for y, like in zip(outputs, specs, strict=True)]


def run(
    program: Program, specs: Sequence[Spec], key: Any, arrays: Sequence[Any]
) -> list[jax.Array]:
    """Return the outputs, which ``specs`` describe. ``key`` holds the words of a seed, or none."""

    def outputs_at(key: Any, arrays: Sequence[Any]) -> list[lk.Array]:
        outputs = program(arrays, seed_from(key, program.name))
        found, expected = [y.shape for y in outputs], [like.shape for like in specs]
        if found != expected:
            raise lk.InputError(
                f"{program.name} gave outputs of shapes {found}, but {expected} for other inputs "
                "of the same shapes. JAX needs fixed shapes: pad the outputs, or use a mask."
            )
        return outputs

    if not is_traced([key, *arrays]):
        return to_device(outputs_at(key, arrays), specs)
    return _called_back(outputs_at, specs, key, arrays)


# jax.enable_x64() holds for one thread, and a callback may run in another. JAX would cut its
# arguments and results to 32 bits there, so an element of 64 bits travels as two words.


def _called_back(
    function: Callable[..., list[lk.Array]], specs: Sequence[Spec], key: Any, arrays: Sequence[Any]
) -> list[jax.Array]:
    dtypes = [x.dtype for x in arrays]

    def callback(key: Any, *packed: Any) -> list[lk.Array]:
        outputs = function(key, list(map(_from_words, packed, dtypes)))
        return [_to_words(np.asarray(y, s.dtype)) for y, s in zip(outputs, specs, strict=True)]

    cast = jax.lax.bitcast_convert_type
    results = jax.pure_callback(
        callback,
        [spec((*s.shape, 2), np.uint32) if _is_wide(s.dtype) else s for s in specs],
        key,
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
