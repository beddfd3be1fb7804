"""Running a program on the host: at once for arrays, and through a callback for tracers."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import layerkit as lk

from ._callback import called_back
from ._program import Program, Spec, spec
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


def to_device(outputs: Sequence[lk.Array], specs: Sequence[Spec]) -> list[jax.Array]:
    """Return copies in JAX, since a layer may write into an array that it has kept."""
    return [jax.device_put(np.array(y, like.dtype)) for y, like in zip(outputs, specs, strict=True)]


def run(
    program: Program, specs: Sequence[Spec], key: Any, arrays: Sequence[Any]
) -> list[jax.Array]:
    """Return the outputs, which ``specs`` describe. ``key`` holds the words of a seed, or none."""

    def outputs_at(key: Any, *arrays: Any) -> list[lk.Array]:
        outputs = program(arrays, seed_from(key, program.name))
        found, expected = [y.shape for y in outputs], [like.shape for like in specs]
        if found != expected:
            raise lk.InputError(
                f"{program.name} gave outputs of shapes {found}, but {expected} for other inputs "
                "of the same shapes. JAX needs fixed shapes: pad the outputs, or use a mask."
            )
        return outputs

    if not is_traced([key, *arrays]):
        return to_device(outputs_at(key, *arrays), specs)
    return called_back(outputs_at, specs, [key, *arrays])
