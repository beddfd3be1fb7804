"""What the modules ``functions`` and ``links`` answer when they are asked for a name."""

import dis
import sys
from collections.abc import Mapping
from types import FrameType
from typing import Any

from ..errors import AmbiguousLayerError, UnknownLayerError
from .calling import documented_apply, is_function_class
from .registry import default_registry
from .reserved import RESERVED


class _NoSuchAttributeError(UnknownLayerError, AttributeError):
    """Also an AttributeError, so that ``hasattr`` works."""


def names(kind: str) -> list[str]:
    """Return the registered names of one kind."""
    return sorted({entry.name for entry in default_registry.entries() if entry.kind == kind})


def _is_exported(name: str, kind: str, importer: Mapping[str, Any]) -> bool:
    """Say whether ``import *`` brings a name. A newer bundled one yields to the importer's own."""
    try:
        entry = default_registry.entry(name, kind)
    except (AmbiguousLayerError, UnknownLayerError):
        return False
    yields = name not in RESERVED and entry is default_registry._bundled_entry(name)
    return not (yields and name in importer)


def _is_importing(frame: FrameType) -> bool:
    """Say whether ``frame`` is running ``from module import name``."""
    return dis.opname[frame.f_code.co_code[frame.f_lasti]] == "IMPORT_FROM"


def look_up(name: str, kind: str, cache: dict[str, Any]) -> Any:
    """Return ``F.name`` or ``L.name``. A reserved name never changes, so it goes into ``cache``."""
    asker = sys._getframe(1).f_back  # past the module's __getattr__
    if name == "__all__":
        importer = asker.f_globals if asker is not None else {}
        return [known for known in names(kind) if _is_exported(known, kind, importer)]
    if name.startswith("_"):  # Python and its tools probe for these; they start no discovery
        raise AttributeError(name)
    try:
        entry = default_registry.entry(name, kind)
    except UnknownLayerError as error:
        # An import statement would replace an AttributeError, and its advice, by a bare refusal.
        if asker is not None and _is_importing(asker):
            raise ImportError(*error.args) from None
        raise _NoSuchAttributeError(*error.args) from None
    value = documented_apply(entry.layer) if is_function_class(entry.layer) else entry.layer
    if default_registry._reserved_entry(name):
        cache[name] = value
    return value
