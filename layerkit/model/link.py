"""Link: a layer's parameters, buffers and children."""

from __future__ import annotations

import copy
import reprlib
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from ..core.arrays import Array
from ..core.devices import device_module
from ..core.variable import as_array
from ..errors import LinkError
from . import assignment, state
from .hooks import Hookable
from .keys import LoadResult
from .members import Holder, is_link, is_parameter, members, naming_cycles, walk
from .parameter import Parameter, converted
from .yielding import is_taken, yielding

if TYPE_CHECKING:
    from numpy.typing import DTypeLike


class Link(Holder, Hookable):
    """Holds a layer's parameters: subclass it, assign them in ``__init__``, and write ``forward``.

    Assignment registers a Parameter or a Link, also inside a plain list, tuple or dict. A subclass
    may define a classmethod ``examples(rng)`` that yields what the harness checks.

    Attributes:
        training: True until :meth:`eval` is called.
    """

    # These defaults are replaced, never changed, so a link works without ``super().__init__()``.
    training: bool = True
    #: Whether each buffer is persistent.
    _buffers: Mapping[str, bool] = MappingProxyType({})
    #: The kind of each parameter or child that is None for now.
    _vacant: Mapping[str, str] = MappingProxyType({})

    if TYPE_CHECKING:  # subclasses choose their own arguments, and members come by any name
        forward: Callable[..., Any]

        def __getattr__(self, name: str) -> Any: ...

    else:

        def forward(self, *args: Any, **kwargs: Any) -> Any:
            """Compute the outputs. Call the link itself, not this, so that its hooks run."""
            raise NotImplementedError(f"{type(self).__name__} has no forward method.")

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        assignment.check_class(cls)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Run ``forward`` and the hooks."""
        if self._hooks is None:
            return self.forward(*args, **kwargs)
        return self._hooks.call(self, args, kwargs)

    def __setattr__(self, name: str, value: Any) -> None:
        current = vars(self).get(name)
        kind = assignment.kind_of(current) or self._vacant.get(name)
        if value is None:
            if kind:
                _store(self, "_vacant", {**self._vacant, name: kind})
        elif name in self._buffers:
            value = assignment.as_buffer(self, name, value, current)
        elif kind and assignment.kind_of(value) != kind:
            raise assignment.wrong_kind(self, name, kind, value)
        elif value is not current:  # or each `self.layers += [link]` would check them all again
            if name != "forward" and is_taken(Link, name):
                assignment.check_not_hiding(name, value, getattr(Link, name))
            assignment.check_members(self, name, value)
        super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        super().__delattr__(name)
        if name in self._buffers:
            _store(self, "_buffers", _without(self._buffers, name))
        if name in self._vacant:
            _store(self, "_vacant", _without(self._vacant, name))

    def register_parameter(self, name: str, parameter: Parameter | None) -> None:
        """Assign a parameter. None reserves the name for one, and lists nothing."""
        self._register(name, parameter, "parameter")

    def add_link(self, name: str, link: Link | None) -> None:
        """Assign a child."""
        self._register(name, link, "link")

    def register_buffer(self, name: str, array: Any, persistent: bool = True) -> None:
        """Keep a copy of ``array`` as state that is not trained; later assignment keeps it so.

        A buffer that is not ``persistent`` follows ``astype`` and ``to_device``, but is not saved.
        """
        self._check_name(name, "buffer")
        if array is not None:
            array = as_array(array) if isinstance(array, int | float | list | tuple) else array
            array = assignment.as_buffer(self, name, array, None).copy()
        _store(self, "_buffers", {**self._buffers, name: persistent})
        _store(self, name, array)

    def _register(self, name: str, value: object, kind: str) -> None:
        self._check_name(name, kind)
        if value is None:
            _store(self, "_vacant", {**self._vacant, name: kind})
        elif assignment.kind_of(value) != kind:
            raise assignment.wrong_kind(self, name, kind, value)
        setattr(self, name, value)

    def _check_name(self, name: str, kind: str) -> None:
        if not isinstance(name, str) or not name or "." in name:
            raise ValueError(f"A {kind}'s name is a string without dots, not {name!r}.")
        current = assignment.kind_of(vars(self).get(name)) or self._vacant.get(name)
        taken = is_taken(type(self), name) or vars(self).get(name) is not None or current
        if taken and ("buffer" if name in self._buffers else current) != kind:
            raise TypeError(
                f"{type(self).__name__}.{name} exists already and is no {kind}. "
                "Choose another name, or `del` it first."
            )

    def _own_buffers(self, persistent: bool = False) -> Iterator[tuple[str, Array]]:
        for name, is_persistent in self._buffers.items():
            if vars(self)[name] is not None and (is_persistent or not persistent):
                yield name, vars(self)[name]

    def _walk(self, prefix: str, recurse: bool) -> Iterable[tuple[str, Link, dict[str, Any]]]:
        if prefix:
            prefix += "."
        return walk(self, prefix) if recurse else [(prefix, self, members(self))]

    def named_parameters(
        self, prefix: str = "", recurse: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        """Yield each parameter once with its dotted name: the link's own, then its children's."""
        return _once(
            (place + name, value)
            for place, _, found in self._walk(prefix, recurse)
            for name, value in found.items()
            if is_parameter(value)
        )

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        """Yield each parameter once."""
        return (parameter for _, parameter in self.named_parameters(recurse=recurse))

    def named_buffers(self, prefix: str = "", recurse: bool = True) -> Iterator[tuple[str, Array]]:
        """Yield each buffer once with its dotted name."""
        links = self.named_links(prefix) if recurse else [(prefix, self)]
        return _once(
            (f"{place}.{name}" if place else name, array)
            for place, link in links
            for name, array in link._own_buffers()
        )

    def buffers(self, recurse: bool = True) -> Iterator[Array]:
        """Yield each buffer once."""
        return (array for _, array in self.named_buffers(recurse=recurse))

    def named_children(self) -> Iterator[tuple[str, Link]]:
        """Yield each link directly below this one once, with its name."""
        return _once((name, value) for name, value in members(self).items() if is_link(value))

    def children(self) -> Iterator[Link]:
        """Yield each link directly below this one once."""
        return (child for _, child in self.named_children())

    def named_links(self, prefix: str = "") -> Iterator[tuple[str, Link]]:
        """Yield this link, named ``prefix``, and then each link below it once."""
        return ((place[:-1], link) for place, link, _ in self._walk(prefix, recurse=True))

    def links(self) -> Iterator[Link]:
        """Yield this link and then each link below it once."""
        return (link for _, link in self.named_links())

    @property
    def has_uninitialized_params(self) -> bool:
        """Whether a lazy parameter here or below still waits for its shape."""
        return not all(parameter.initialized for parameter in self.parameters())

    def reset_parameters(self) -> None:
        """Draw every parameter here and below again, each from the ``init`` it was made with.

        Override this in a link whose parameters are made from arrays.
        """
        for name, parameter in self.named_parameters(recurse=False):
            try:
                parameter.reset()
            except LinkError as error:
                raise LinkError(f"{type(self).__name__}.{name}: {error}") from None
        with naming_cycles(self):
            for child in self.children():
                child.reset_parameters()

    @yielding
    def apply(self, fn: Callable[[Link], object]) -> Self:
        """Call ``fn`` once on each link below this one, and on this one: children come first."""
        if not callable(fn) or is_link(fn):
            raise TypeError(
                f"apply takes a function to call on each link, not a {type(fn).__name__}. "
                "To run a link, call it: link(x)."
            )
        _visit_children_first(self, fn, {})
        return self

    @yielding
    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Unfreeze, or with False freeze, every float parameter here and below."""
        for parameter in self.parameters():
            parameter.requires_grad = requires_grad
        return self

    def zero_grad(self) -> None:
        """Set the ``grad`` of every parameter to None."""
        for parameter in self.parameters():
            parameter.grad = None

    def train(self, mode: bool = True) -> Self:
        """Put this link and all below it in training mode, or out of it."""
        if not isinstance(mode, bool):
            raise TypeError(f"train() takes True or False, not {mode!r}.")
        self.training = mode
        with naming_cycles(self):
            for child in self.children():
                child.train(mode)
        return self

    def eval(self) -> Self:
        """Put this link and all below it in evaluation mode."""
        return self.train(False)

    def astype(self, dtype: DTypeLike) -> Self:
        """Convert every float parameter, gradient and buffer to ``dtype``, in place."""
        if np.dtype(dtype).kind != "f":
            raise TypeError(f"A link's dtype is a float dtype, not {np.dtype(dtype)}.")
        return self._convert(dtype, None)

    def to_device(self, device: str) -> Self:
        """Move every parameter, gradient and buffer to ``"cpu"`` or ``"cuda"``, in place."""
        device_module(device)
        return self._convert(None, device)

    def _convert(self, dtype: DTypeLike | None, device: str | None) -> Self:
        buffers = {id(array): converted(array, dtype, device) for array in self.buffers()}
        for parameter in self.parameters():
            parameter._convert(dtype, device)
        for link in self.links():
            for name, array in list(link._own_buffers()):
                _store(link, name, buffers[id(array)])
        return self

    def state_dict(self) -> dict[str, Array]:
        """Return a copy of the parameters and persistent buffers, by dotted name."""
        return state.collect(self)

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True) -> LoadResult:
        """Check ``state_dict`` and then write it in place. A refused load changes nothing.

        With ``strict``, a missing or an unexpected key is a StateError; a wrong shape always is.
        Without it, a state that has no key in common with the link gives a LoadWarning.
        """
        return state.restore(self, state_dict, strict)

    def extra_repr(self) -> str:
        """Return the text between the brackets of ``repr``: the shapes of the own parameters."""
        return ", ".join(f"{name}={p.shape}" for name, p in self.named_parameters(recurse=False))

    def _branches(self) -> dict[str, Any]:
        return {name: value for name, value in members(self).items() if is_link(value)}

    @reprlib.recursive_repr()
    def __repr__(self) -> str:
        lines = [f"({name}): {_label(value)}" for name, value in self._branches().items()]
        if not lines:
            return f"{type(self).__name__}({self.extra_repr()})"
        body = "\n".join(filter(None, [self.extra_repr(), *lines])).replace("\n", "\n  ")
        return f"{type(self).__name__}(\n  {body}\n)"

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = copy.copy(self)
        memo[id(self)] = twin
        for name, value in vars(twin).items():
            _store(twin, name, _deepcopy_attribute(value, memo))
        return twin


def _visit_children_first(link: Link, fn: Callable[[Link], object], seen: dict[int, Link]) -> None:
    """Do not go through ``child.apply``, which may be the child's own and mean something else."""
    seen[id(link)] = link  # kept alive, so that no link that `fn` makes can get its id
    for child in link.children():
        if id(child) not in seen:
            _visit_children_first(child, fn, seen)
    fn(link)


def _deepcopy_attribute(value: Any, memo: dict[int, Any]) -> Any:
    """Copy as ``deepcopy`` does, but point a weak reference to a parent at the parent's copy."""
    if type(value) is weakref.ref and id(value()) in memo:
        return weakref.ref(memo[id(value())])
    if type(value) in weakref.ProxyTypes and isinstance(value, Link):
        # A proxy does not show its target, but a method that is read through it is bound to that.
        parent = value._attributes.__self__  # type: ignore[attr-defined]
        return weakref.proxy(memo.get(id(parent), parent))
    return copy.deepcopy(value, memo)


def _store(link: Link, name: str, value: Any) -> None:
    """Set an attribute without the rules for assignment, or a subclass's ``__setattr__``."""
    vars(link)[name] = value


def _without(table: Mapping[str, Any], name: str) -> dict[str, Any]:
    return {key: value for key, value in table.items() if key != name}


def _label(value: Any) -> str:
    """Show a link in full, and a function by its name alone."""
    if is_link(value):
        return repr(value)
    if isinstance(owner := getattr(value, "__self__", None), type):  # F.relu is an inherited apply
        return f"{owner.__name__}.{value.__name__}"
    return getattr(value, "__qualname__", None) or repr(value)


def _once(pairs: Iterable[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    seen = set()
    for name, value in pairs:
        if id(value) not in seen:
            seen.add(id(value))
            yield name, value
