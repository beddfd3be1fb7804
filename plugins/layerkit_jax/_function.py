"""A JAX function as a layerkit Function."""

import inspect
import re
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import layerkit as lk

from ._bounds import Bounds
from ._tree import Tree, as_array, is_float

__tracebackhide__ = True  # a report shows the layer's own lines

_ABOUT_DTYPES = re.compile(r"float64|f64\[")

#: Takes the outputs' cotangents in their tree, and returns a gradient or None per array.
PullBack = Callable[[Any], Sequence[Any]]


class JaxFunction(lk.Function):
    """Runs ``function`` on the arrays of ``tree``. Each layer gets a subclass, named after it."""

    def __init__(self, function: Callable[..., Any], tree: Tree) -> None:
        self._function, self._tree = function, tree
        self._bounds = Bounds(self._outputs)

    def forward(self, inputs: lk.Arrays) -> lk.Outputs:
        self._arrays = [array for array in inputs if array is not None]
        pairs = zip(inputs, self.needs_grad, strict=True)
        self._needed = [needed for array, needed in pairs if array is not None]
        self._bounds.check(self._arrays, self._tree.dtypes)
        return self._attempt(self._outputs)

    @property
    def surrogate_forward(self) -> Callable[[lk.Arrays], lk.Outputs]:
        """What backward claims to differentiate. It exists only where the function has one."""
        surrogate = self._function.surrogate_forward  # type: ignore[attr-defined]
        return lambda _: self._attempt(lambda v: jax.tree.leaves(surrogate(*self._tree.fill(v))))

    def backward(self, inputs: lk.Arrays, grad_outputs: lk.Arrays) -> lk.Gradients:
        grads = iter(self._attempt(lambda values: self._gradients(values, grad_outputs)))
        return [None if array is None else next(grads) for array in inputs]

    def _attempt(self, compute: Callable[[list[jax.Array]], Sequence[Any]]) -> list[Any]:
        """Compute in the arrays' dtypes or, if the code refuses float64, in those first given."""
        arrived = [array.dtype for array in self._arrays]
        given = self._tree.dtypes
        # What came as float32 for lack of its own dtype goes back to that.
        pairs = zip(arrived, given, strict=True)
        dtypes = [old if new == np.float32 and _is_exotic(old) else new for new, old in pairs]
        try:
            return self._compute_in(dtypes, compute)
        except (TypeError, ValueError) as error:
            if dtypes == given or not _ABOUT_DTYPES.search(str(error)):
                raise
        results = self._compute_in(given, compute)
        return [r.astype(np.float64) if r is not None and is_float(r) else r for r in results]

    def _compute_in(self, dtypes: Sequence[Any], compute: Callable[..., Any]) -> list[Any]:
        # With 64 bits on for float32 too, every jnp.zeros(n) would widen the result.
        is_wide = any(dtype == np.float64 for dtype in dtypes) or jax.enable_x64.value
        # On a GPU, products are in TF32 by default, whose 10 bits make a right rule look wrong.
        with jax.enable_x64(is_wide), jax.default_matmul_precision("highest"):
            pairs = zip(self._arrays, dtypes, strict=True)
            results = compute([jnp.array(array.astype(dtype)) for array, dtype in pairs])
            return [None if result is None else as_array(result) for result in results]

    def _outputs(self, values: list[jax.Array]) -> list[Any]:
        return jax.tree.leaves(self._function(*self._tree.fill(values)))

    def _gradients(self, values: list[jax.Array], grad_outputs: Sequence[lk.Array]) -> list[Any]:
        record = self._by_rule if self._has_plain_rule() else self._by_jax
        result, pull_back = record(values)
        outputs, structure = jax.tree.flatten(result)
        cotangents = [
            jnp.array(gy, y.dtype) if is_float(y) else np.zeros(y.shape, jax.dtypes.float0)
            for y, gy in zip(map(jnp.asarray, outputs), grad_outputs, strict=True)
        ]
        grads = pull_back(jax.tree.unflatten(structure, cotangents))
        return [grad if needed else None for grad, needed in zip(grads, self._needed, strict=True)]

    def _by_jax(self, values: list[jax.Array]) -> tuple[Any, PullBack]:
        def of_needed(needed: dict[int, jax.Array]) -> Any:
            return self._function(
                *self._tree.fill([needed.get(*item) for item in enumerate(values)])
            )

        result, vjp = jax.vjp(of_needed, {i: v for i, v in enumerate(values) if self._needed[i]})
        return result, lambda cotangents: [*map(vjp(cotangents)[0].get, range(len(values)))]

    def _has_plain_rule(self) -> bool:
        """Say whether this is a ``custom_vjp`` whose two halves take just what we have."""
        rule = self._function
        if not isinstance(rule, jax.custom_vjp) or rule.symbolic_zeros:
            return False
        bound = inspect.signature(rule.fun).bind(*self._tree.inputs)
        bound.apply_defaults()
        return len(bound.args) == len(self._tree.inputs)

    def _by_rule(self, values: list[jax.Array]) -> tuple[Any, PullBack]:
        """Call the two halves ourselves: JAX would refuse a wrong shape, with no diagnosis."""
        rule: Any = self._function
        arguments = self._tree.fill(values)
        result, residuals = rule.fwd(*arguments)
        free = [i for i in range(len(arguments)) if i not in rule.nondiff_argnums]

        def pull_back(cotangents: Any) -> list[Any]:
            grads = rule.bwd(*(arguments[i] for i in rule.nondiff_argnums), residuals, cotangents)
            if not isinstance(grads, tuple | list) or len(grads) != len(free):
                raise lk.errors.FunctionError(
                    f"The backward rule of {type(self).__name__} must return a tuple of "
                    f"{len(free)}: a gradient or None for each argument outside nondiff_argnums."
                )
            return self._tree.pick(
                [*map(dict(zip(free, grads, strict=True)).get, range(len(arguments)))]
            )

        return result, pull_back


def _is_exotic(dtype: Any) -> bool:
    return bool(as_array(np.empty(0, dtype)).dtype != dtype)
