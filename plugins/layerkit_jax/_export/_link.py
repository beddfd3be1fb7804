"""A link as a pure function of its parameters."""

import copy
import warnings
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

import layerkit as lk


class PureLink:
    """Keeps a copy of a link, and runs each call on a copy of that.

    So a call changes nothing that another can see, in whatever thread and however often it runs.

    Attributes:
        parameters: The trainable parameters of the copy, by name.
    """

    def __init__(self, link: lk.Link) -> None:
        self.name = type(link).__name__
        if link.has_uninitialized_params:
            raise lk.errors.LinkError(
                f"This {self.name} has lazy parameters without a shape. "
                "Call it once, or load a checkpoint, before to_jax."
            )
        try:
            self._link = copy.deepcopy(link)
        except TypeError as error:
            raise lk.errors.LinkError(
                f"to_jax runs a copy of this {self.name}, which cannot be made: {error}. "
                "Keep that object outside the link."
            ) from error
        self._link.zero_grad()
        self._originals = dict(link.named_parameters())
        self.parameters = {k: p for k, p in self._link.named_parameters() if p.requires_grad}
        self._buffers = dict(self._link.named_buffers())
        #: All calls share the frozen parameters, which may be most of the link.
        self._frozen = [p for p in self._link.parameters() if not p.requires_grad]
        for parameter in self._frozen:
            parameter.data.setflags(write=False)

    def check(self, params: Any, buffers: Any) -> None:
        """Raise unless these have the names and shapes of the link's own. Buffers may be None."""
        self._check("params", params, self.parameters, "the dict that to_jax returned")
        if buffers is not None:
            self._check("buffers", buffers, self._buffers, "dict(link.named_buffers())")

    def _check(self, what: str, given: Any, own: Mapping[str, Any], source: str) -> None:
        shapes = {name: value.shape for name, value in own.items()}
        found: Any = f"a {type(given).__name__}"
        if isinstance(given, Mapping):
            found = {name: getattr(value, "shape", None) for name, value in given.items()}
        if found != shapes:
            raise lk.InputError(
                f"The {what} of {self.name} are arrays of the shapes {shapes}, but it got {found}. "
                f"Start from {source}."
            )

    def __call__(
        self, params: Mapping[str, lk.Variable], buffers: Any, /, *args: Any, **kwargs: Any
    ) -> Any:
        """Return the link's result and, if ``buffers`` are given, what has become of them."""
        memo: dict[int, Any] = {id(p): params[name] for name, p in self.parameters.items()}
        memo |= {id(p): copy.copy(p) for p in self._frozen}
        for name, value in (buffers or {}).items():
            memo[id(self._buffers[name])] = np.array(value)
        link = copy.deepcopy(self._link, memo)
        result = link(*args, **kwargs)
        self._refuse_originals(result)
        after = dict(link.named_buffers())
        if buffers is not None:
            return result, after
        changed = [name for name, array in after.items() if not self._is_as_before(name, array)]
        if changed:
            warnings.warn(
                f"{self.name} changed its buffers {', '.join(changed)}, and to_jax drops the "
                "change. Pass buffers= to get it back, or call link.eval() before to_jax.",
                stacklevel=1,
            )
        return result

    def _is_as_before(self, name: str, array: lk.Array) -> bool:
        return name in self._buffers and np.array_equal(array, self._buffers[name], equal_nan=True)

    def _refuse_originals(self, result: Any) -> None:
        """A closure is not copied. If it holds the first link, ``params`` would be passed over."""
        found = [y for y in jax.tree.leaves(result) if isinstance(y, lk.Variable)]
        outputs = [y for y in found if y.requires_grad]
        ones = [np.broadcast_to(np.ones((), y.dtype), y.shape) for y in outputs]
        # With create_graph, backward runs only along paths to these inputs: as a rule, none.
        grads = lk.grad(outputs, list(self._originals.values()), ones, create_graph=True)
        for name, grad in zip(self._originals, grads, strict=True):
            if grad is not None:
                raise lk.errors.LinkError(
                    f"{self.name} reaches its parameter {name!r} through a closure or a global, "
                    "where to_jax cannot replace it. Read it from self, in a method."
                )
