"""A program as a ``custom_vjp``, whose backward is another such function, to any order."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero

from . import _host
from ._program import Program, Spec, spec


def apply(program: Program, specs: Sequence[Spec], key: Any, arrays: Sequence[Any]) -> Any:
    """Return the program's outputs, which JAX can differentiate in reverse mode."""

    @jax.custom_vjp
    def function(key: Any, *arrays: Any) -> list[jax.Array]:
        return _host.run(program, specs, key, arrays)

    def forward(key: Any, *primals: Any) -> Any:
        arrays = [x.value for x in primals]
        outputs = function(key.value, *arrays)
        # As the keys of a dict, the positions stay Python's integers under jit.
        wanted = {i: None for i, x in enumerate(primals) if x.perturbed and _is_float(x.value)}
        return outputs, (key.value, arrays, outputs, wanted)

    def backward(saved: Any, cotangents: Sequence[Any]) -> tuple[Any, ...]:
        key, arrays, outputs, wanted = saved
        reached = [
            i
            for i, cotangent in enumerate(cotangents)
            if not isinstance(cotangent, SymbolicZero) and _is_float(specs[i])
        ]
        grads = {}
        if reached and wanted:
            found = apply(
                program.gradient(len(arrays), list(wanted), reached),
                [spec(jnp.shape(arrays[i]), jnp.result_type(arrays[i])) for i in wanted],
                key,
                [
                    *arrays,
                    *(jax.lax.stop_gradient(outputs[i]) for i in reached),
                    *(cotangents[i] for i in reached),
                ],
            )
            grads = dict(zip(wanted, found, strict=True))
        return None, *(grads.get(i) for i in range(len(arrays)))

    function.defvjp(forward, backward, symbolic_zeros=True)
    # vmap may hold a NumPy array, on which jit(grad) of a custom_vjp fails. XLA drops the copy.
    return function(*(jnp.copy(x) if _host.is_traced([x]) else x for x in (key, *arrays)))


def _is_float(value: Any) -> bool:
    return bool(jnp.issubdtype(value.dtype, jnp.floating))
