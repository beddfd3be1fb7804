"""``to_jax``: a Function as a function of JAX arrays, and a link as one of its parameters too."""

import copy
from collections.abc import Callable, Sequence
from typing import Any, overload

import jax
import jax.numpy as jnp
import numpy as np

import layerkit as lk

from ._call import Caller
from ._link import PureLink
from ._seeds import is_key


@overload
def to_jax(layer: lk.Link) -> tuple[Callable[..., Any], dict[str, jax.Array]]: ...  # type: ignore[overload-overlap]
@overload
def to_jax(layer: Callable[..., Any]) -> Callable[..., Any]: ...
def to_jax(layer: Any) -> Any:
    """Make a layerkit layer usable inside JAX, under ``jit``, ``grad`` and ``vmap``.

    Its NumPy code runs on the host, through a callback::

        apply, params = to_jax(L.Linear(4, 3))
        grads = jax.jit(jax.grad(lambda params, x: apply(params, x).sum()))(params, x)

    Args:
        layer: A Link; or a Function, its class, or a function of Variables such as ``F.softmax``.

    Returns:
        For a link, ``(apply, params)``. ``params`` has a copy of each trainable parameter by name,
        and ``apply(params, *inputs)`` runs a copy of the link as it is now. Given ``buffers=``, a
        dict of arrays by name, it returns ``(outputs, new buffers)``. For the others, a function of
        JAX arrays. Both take ``key=``, a random key for what the layer draws.
    """
    if isinstance(layer, lk.Link):
        return _of_link(layer)
    owner = getattr(layer, "__self__", None)
    if isinstance(layer, type) and issubclass(layer, lk.Function):
        owner, layer = layer, layer.apply
    elif isinstance(layer, type) or not callable(layer):
        raise TypeError(f"to_jax takes a Link instance or a Function, not {layer!r}.")
    elif isinstance(owner, lk.Link):
        raise TypeError("to_jax would not train the parameters behind a method. Pass the link.")
    name = getattr(owner if isinstance(owner, type) else layer, "__name__", type(layer).__name__)
    caller = Caller(name, layer, _variables)

    def function(*args: Any, **kwargs: Any) -> Any:
        key = _pop_key(kwargs)
        return caller(args, kwargs, key)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = layer.__doc__
    return function


def _of_link(link: lk.Link) -> tuple[Callable[..., Any], dict[str, jax.Array]]:
    pure = PureLink(link)
    names = sorted(pure.parameters)  # the order of a dict's leaves

    def leaves(arrays: Sequence[lk.Array], needs_grad: Sequence[bool]) -> list[lk.Variable]:
        """Make Parameters of the first arrays, which are those of ``params``."""
        variables = _variables(arrays, needs_grad)
        for i, name in enumerate(names):
            variables[i] = parameter = copy.copy(pure.parameters[name])
            parameter.data, parameter.requires_grad = arrays[i], needs_grad[i]
        return variables

    caller = Caller(pure.name, pure, leaves)

    def apply(params: Any, /, *args: Any, buffers: Any = None, **kwargs: Any) -> Any:
        """Run the link with these parameters. Given ``buffers``, return their new values too."""
        pure.check(params, buffers)
        key = _pop_key(kwargs)
        arrays = {k: np.asarray(x) if isinstance(x, np.generic) else x for k, x in params.items()}
        return caller((arrays, buffers and dict(buffers), *args), kwargs, key)

    return apply, {name: jnp.array(p.data) for name, p in pure.parameters.items()}


def _variables(arrays: Sequence[lk.Array], needs_grad: Sequence[bool]) -> list[lk.Variable]:
    return list(map(lk.Variable, arrays, needs_grad))


def _pop_key(kwargs: dict[str, Any]) -> Any:
    """Take out a random key. Any other ``key`` is the layer's own argument, as in attention."""
    key = kwargs.get("key")
    return kwargs.pop("key", None) if key is None or is_key(key) else None
