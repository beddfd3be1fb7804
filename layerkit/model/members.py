"""Finding a link's parameters and children by walking its attributes.

The attributes are the only record, so an item appended to a plain list later is found too.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from ..core.variable import Variable
from ..errors import LinkError
from .parameter import Parameter

CONTAINERS = (list, tuple, dict, deque, set, frozenset)


class Holder:
    """What the walk recognises as a link."""

    def _attributes(self) -> Iterable[tuple[str, Any]]:
        """Return the values in which members may stand, with their names."""
        return vars(self).items()


_MEMBERS = (Parameter, Holder)
_WORTH_A_LOOK = (Variable, Holder, *CONTAINERS)


def is_link(value: object) -> bool:
    """Say whether ``value`` is a link. ``isinstance`` would be fooled by a ``weakref.proxy``."""
    return issubclass(type(value), Holder)


def is_parameter(value: object) -> bool:
    """Say whether ``value`` is a Parameter."""
    return issubclass(type(value), Parameter)


def unpack(name: str, value: Any, within: tuple[int, ...] = ()) -> Iterator[tuple[str, Any]]:
    """Yield the Variables and links in ``value``, through plain containers, with dotted names."""
    if issubclass(type(value), (Variable, Holder)):
        yield name, value
    elif isinstance(value, CONTAINERS) and id(value) not in within:
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if not issubclass(type(item), _WORTH_A_LOOK):
                continue
            for found in unpack(f"{name}.{key}", item, (*within, id(value))):
                if isinstance(value, set | frozenset) and _is_member(found[1]):
                    raise LinkError(
                        f"The set {name!r} holds a {type(found[1]).__name__}, which has no stable "
                        "name there. Use a list or a dict."
                    )
                yield found


def _is_member(value: object) -> bool:
    return issubclass(type(value), _MEMBERS)


def members(link: Holder) -> dict[str, Any]:
    """Return the link's own parameters and its children, in the order of assignment."""
    found: dict[str, Any] = {}
    for attribute, value in link._attributes():
        if not issubclass(type(value), _WORTH_A_LOOK):
            continue
        for name, member in unpack(attribute, value):
            if _is_member(member) and found.setdefault(name, member) is not member:
                raise LinkError(
                    f"Two members of {type(link).__name__} are both named {name!r}. "
                    "Use dict keys that differ as text and hold no dots."
                )
    return found


def walk(root: Any, prefix: str = "", *, once: bool = True) -> Iterator[tuple[str, Any, Any]]:
    """Yield ``(prefix, link, members)`` for ``root`` and all below it, parents first.

    With ``once``, a link that stands in several places comes under its first name only.
    """
    stack: list[tuple[str | None, Any]] = [(prefix, root)]
    seen: set[int] = set()
    above: set[int] = set()
    while stack:
        name, link = stack.pop()
        if name is None:  # all below this link is done
            above.remove(id(link))
        elif id(link) in above:
            raise cycle(name.rstrip("."), link)
        elif not (once and id(link) in seen):
            seen.add(id(link))
            above.add(id(link))
            found = members(link)
            yield name, link, found
            stack.append((None, link))
            children = [(f"{name}{key}.", value) for key, value in found.items() if is_link(value)]
            stack.extend(reversed(children))


@contextmanager
def naming_cycles(root: Holder) -> Iterator[None]:
    """Let a recursion through the children end in the walk's error, where a cycle is the cause."""
    try:
        yield
    except RecursionError:
        try:
            list(walk(root))
        except LinkError as error:
            raise error from None
        raise


def cycle(name: str, link: object) -> LinkError:
    """Describe a link that is found below itself."""
    return LinkError(
        f"{name!r} is the {type(link).__name__} that holds it, so the link would contain itself. "
        "Refer to a parent with weakref.ref(parent), or pass it to forward."
    )
