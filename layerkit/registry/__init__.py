"""The registry: which layers exist, under which names, and from which plugins."""

from .entries import Entry, Registrar
from .hookspecs import hookimpl
from .plugin import Plugin
from .registry import Registry, default_registry, get, register

__all__ = [
    "Entry",
    "Plugin",
    "Registrar",
    "Registry",
    "default_registry",
    "get",
    "hookimpl",
    "register",
]
