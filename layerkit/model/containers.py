"""Links that only hold others: by name, in a row, or like a list or a dict."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping, MutableSequence
from functools import cached_property
from typing import Any, Never, Self, TypeVar

from . import assignment
from .link import Link
from .members import is_parameter
from .parameter import Parameter
from .yielding import is_taken

_Item = TypeVar("_Item")


class Chain(Link):
    """A link whose children are given by name: ``Chain(l1=..., l2=...)``."""

    def __init__(self, /, **children: Link) -> None:
        for name, child in children.items():
            self.add_link(name, child)


class _Container(Link):
    """A link whose items are named by their place alone, as in ``layers.0.weight``."""

    _kind: str

    @cached_property  # so that a subclass works without ``super().__init__()``
    def _items(self) -> Any:
        return {} if isinstance(self, Mapping) else []

    def _attributes(self) -> Iterable[tuple[str, Any]]:
        items = self._items.items() if isinstance(self, Mapping) else enumerate(self._items)
        yield from ((str(key), item) for key, item in items)
        yield from ((name, value) for name, value in vars(self).items() if name != "_items")

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_items": self._items.copy()}  # a shallow copy grows on its own

    def _checked(self, item: Any) -> Any:
        if assignment.kind_of(item) != self._kind:
            raise TypeError(
                f"A {type(self).__name__} holds only {self._kind.title()}s, "
                f"not a {type(item).__name__}."
            )
        assignment.check_members(self, "the item", item)
        return item

    def __len__(self) -> int:
        return len(self._items)

    def __iter__(self) -> Iterator[Any]:
        yield from self._items

    def __delitem__(self, key: Any) -> None:
        del self._items[key]


class _List(_Container, MutableSequence[_Item]):
    def __init__(self, items: Iterable[_Item] | None = None, *stray: Never) -> None:
        # A lone Parameter can be iterated, but its rows are no Parameters.
        if stray or is_parameter(items) or not isinstance(items, Iterable | None):
            name = type(self).__name__
            raise TypeError(f"A {name} takes its items in one list, as in {name}([a, b]).")
        self._items = [] if items is None else [self._checked(item) for item in items]

    def __getitem__(self, index: Any) -> Any:
        found = self._items[index]
        return type(self)(found) if isinstance(index, slice) else found

    def __setitem__(self, index: Any, value: Any) -> None:
        several = isinstance(index, slice)
        self._items[index] = list(map(self._checked, value)) if several else self._checked(value)

    # Parameters compare by their values, so these three go by identity.
    def __contains__(self, value: object) -> bool:
        return any(item is value for item in self._items)

    def count(self, value: Any) -> int:
        """Return how often this very item is in the list."""
        return sum(item is value for item in self._items)

    def index(self, value: Any, start: int = 0, stop: int | None = None) -> int:
        """Return the first position of this very item."""
        for position in range(len(self))[start:stop]:
            if self._items[position] is value:
                return position
        raise ValueError(f"This {type(value).__name__} is not in the {type(self).__name__}.")

    def insert(self, index: int, value: _Item) -> None:
        """Insert ``value`` before ``index``."""
        self._items.insert(index, self._checked(value))


class _Dict(_Container, MutableMapping[str, _Item]):
    # A link is itself, whatever it holds; Mapping would compare the items.
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __init__(self, items: Any = None, /, **named: _Item) -> None:
        self._items = {}
        self.update(() if items is None else items, **named)

    def __getitem__(self, key: str) -> _Item:
        item: _Item = self._items[key]
        return item

    def __setitem__(self, key: str, value: _Item) -> None:
        self._items[_checked_key(key)] = self._checked(value)


def _checked_key(key: object) -> str:
    if not isinstance(key, str) or not key or "." in key:
        raise ValueError(f"A key becomes part of a name: use a string without dots, not {key!r}.")
    return key


class LinkList(_List[Link]):
    """A list of links. It has no forward: index it, or loop over it."""

    _kind = "link"


class ParameterList(_List[Parameter]):
    """A list of parameters."""

    _kind = "parameter"


class LinkDict(_Dict[Link]):
    """A dict of links. It has no forward."""

    _kind = "link"


class ParameterDict(_Dict[Parameter]):
    """A dict of parameters."""

    _kind = "parameter"


class Sequential(Link):
    """Calls its steps in order, each on the output of the one before.

    Args:
        *steps: Links, or plain callables such as ``F.relu``; or one dict that names them.
    """

    def __init__(self, *steps: Callable[..., Any] | Mapping[str, Callable[..., Any]]) -> None:
        named = len(steps) == 1 and isinstance(steps[0], Mapping)
        given: Any = steps[0] if named else {str(i): step for i, step in enumerate(steps)}
        for name, step in given.items():
            self._add(_checked_key(name), step)

    @cached_property  # so that a subclass works without ``super().__init__()``
    def _names(self) -> list[str]:
        return []

    def _add(self, name: str, step: Any) -> None:
        if isinstance(step, type) or not callable(step):
            raise TypeError(
                f"A step of a Sequential is a link or a function, not {step!r}. "
                "Construct a class first, and unpack a list with *."
            )
        if is_taken(type(self), name):
            raise TypeError(f"{name!r} is an attribute of every Sequential. Choose another name.")
        assignment.check_members(self, name, step)
        if name not in vars(self) or name not in self._names:
            self._names.append(name)
        vars(self)[name] = step

    def __setattr__(self, name: str, value: Any) -> None:
        is_step = name in vars(self) and name in self._names
        super().__setattr__(name, value)
        if assignment.kind_of(value) == "link" and not is_step:
            self._names.append(name)  # as in PyTorch, each child is a step

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_names": self._names.copy()}  # a shallow copy grows on its own

    def add_link(self, name: str, link: Link | None) -> None:
        """Add ``link`` as the last step, under ``name``."""
        self._add(_checked_key(name), link)

    def append(self, step: Callable[..., Any]) -> Self:
        """Add a last step."""
        number = len(self)
        while str(number) in vars(self):
            number += 1
        self._add(str(number), step)
        return self

    def extend(self, steps: Iterable[Callable[..., Any]]) -> Self:
        """Add several last steps."""
        for step in steps:
            self.append(step)
        return self

    def forward(self, *inputs: Any) -> Any:
        """Give ``inputs`` to the first step, and each output to the next."""
        for step in self:
            inputs = (step(*inputs),)
        return inputs[0] if len(inputs) == 1 else inputs

    def __len__(self) -> int:
        return len(self._names)

    def __iter__(self) -> Iterator[Any]:
        return iter([vars(self)[name] for name in self._names])

    def __getitem__(self, index: int | slice | str) -> Any:
        if isinstance(index, slice):
            return Sequential({name: vars(self)[name] for name in self._names[index]})
        return vars(self)[index if isinstance(index, str) else self._names[index]]

    def __setitem__(self, index: int | str, step: Callable[..., Any]) -> None:
        self._add(_checked_key(index) if isinstance(index, str) else self._names[index], step)

    def __delitem__(self, index: int | str) -> None:
        delattr(self, index if isinstance(index, str) else self._names[index])

    def __delattr__(self, name: str) -> None:
        super().__delattr__(name)
        self._names = [kept for kept in self._names if kept != name]

    def _branches(self) -> dict[str, Any]:
        return {name: vars(self)[name] for name in self._names} | super()._branches()
