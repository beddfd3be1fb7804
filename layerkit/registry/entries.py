"""A registered layer, and the object through which a plugin adds its own."""

import keyword
import re
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeVar

from ..core.function import Function
from ..errors import RegistryError
from ..model.link import Link

_Layer = TypeVar("_Layer")

#: Takes a ``numpy.random.Generator``, and yields ``lk.Example`` objects.
Examples = Callable[[Any], Iterable[Any]]


class Entry(NamedTuple):
    """One registered layer."""

    name: str
    #: A Function class, a Link class, or a plain function.
    layer: Any
    plugin: str
    #: What ``registry.add`` was given in place of the class's own ``examples``.
    examples: Examples | None = None

    @property
    def kind(self) -> str:
        """``"link"`` for what stands in ``L``, and ``"function"`` for what stands in ``F``."""
        is_link = isinstance(self.layer, type) and issubclass(self.layer, Link)
        return "link" if is_link else "function"

    @property
    def qualified_name(self) -> str:
        """The name ``plugin:Name``, which is never ambiguous."""
        return f"{self.plugin}:{self.name}"


def snake_case(name: str) -> str:
    """Turn ``RMSGate`` into ``rms_gate``, and ``Conv2D`` into ``conv2d``."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z0-9])(?=[A-Z][a-z])", "_", name).lower()


def make_entry(layer: Any, name: str | None, plugin: str, examples: Examples | None) -> Entry:
    """Check what is being registered, and give it its default name if it has none."""
    is_class = isinstance(layer, type)
    if isinstance(layer, Function | Link):
        raise RegistryError(f"Register the class {type(layer).__name__}, not an instance of it.")
    if not (issubclass(layer, Function | Link) if is_class else callable(layer)):
        raise RegistryError(
            f"Cannot register {layer!r}: pass a subclass of lk.Function or lk.Link, or a function."
        )
    if examples is not None and not callable(examples):
        raise RegistryError("examples= takes a function of `rng` that yields lk.Example objects.")
    if name is None:
        name = getattr(layer, "__name__", "")
        if is_class and issubclass(layer, Function):
            name = snake_case(layer.__name__.removesuffix("Function"))
    usable = isinstance(name, str) and name.isidentifier() and not keyword.iskeyword(name)
    if not usable or name.startswith("_"):
        raise RegistryError(
            f"{name!r} cannot follow `F.` or `L.`. Pass name= with a Python name that does not "
            "start with an underscore."
        )
    return Entry(name, layer, plugin, examples)


class Registrar:
    """What ``layerkit_register`` receives. Its layers count only once the hook has returned."""

    def __init__(self, plugin: str) -> None:
        self._plugin = plugin
        self._entries: dict[str, Entry] = {}

    def add(
        self, layer: _Layer, name: str | None = None, *, examples: Examples | None = None
    ) -> _Layer:
        """Register a layer, and return it.

        Args:
            layer: A Link class, for ``L``; or, for ``F``, a Function class or a plain function
                that composes others.
            name: By default a Link's or function's own name; ``SoftGateFunction`` gets
                ``soft_gate``.
            examples: A function of ``rng`` that yields the Examples to check. A class may have
                a classmethod ``examples`` instead.
        """
        entry = make_entry(layer, name, self._plugin, examples)
        if self._entries.setdefault(entry.name, entry) is not entry:
            raise RegistryError(f"{entry.name!r} is added twice. Pass another name= for one.")
        return layer
