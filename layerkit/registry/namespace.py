"""What the modules ``functions`` and ``links`` answer when they are asked for a name."""

import dis
import sys
from types import FrameType
from typing import Any

from ..errors import AmbiguousLayerError, UnknownLayerError
from .registry import default_registry


class _NoSuchAttributeError(UnknownLayerError, AttributeError):
    """Also an AttributeError, so that ``hasattr`` works."""


def names(kind: str) -> list[str]:
    """Return the registered names of one kind."""
    return sorted({entry.name for entry in default_registry.entries() if entry.kind == kind})


def _is_unambiguous(name: str, kind: str) -> bool:
    try:
        default_registry.entry(name, kind)
    except (AmbiguousLayerError, UnknownLayerError):
        return False
    return True


def _is_importing(frame: FrameType) -> bool:
    """Say whether ``frame`` is running ``from module import name``."""
    return dis.opname[frame.f_code.co_code[frame.f_lasti]] == "IMPORT_FROM"


def look_up(name: str, kind: str, cache: dict[str, Any]) -> Any:
    """Return ``F.name`` or ``L.name``. A bundled name never changes, so it goes into ``cache``."""
    if name == "__all__":
        return [known for known in names(kind) if _is_unambiguous(known, kind)]
    if name.startswith("_"):  # Python and its tools probe for these; they start no discovery
        raise AttributeError(name)
    try:
        entry = default_registry.entry(name, kind)
    except UnknownLayerError as error:
        # An import statement would replace an AttributeError, and its advice, by a bare refusal.
        asker = sys._getframe(1).f_back  # past the module's __getattr__
        if asker is not None and _is_importing(asker):
            raise ImportError(*error.args) from None
        raise _NoSuchAttributeError(*error.args) from None
    is_function_class = kind == "function" and isinstance(entry.layer, type)
    value = entry.layer.apply if is_function_class else entry.layer
    if default_registry._bundled_entry(name):
        cache[name] = value
    return value
