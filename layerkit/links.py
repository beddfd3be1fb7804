"""The registered links: ``from layerkit import links as L``, then ``L.Linear(3, 2)``."""

from .registry import namespace as _namespace


def __getattr__(name: str) -> object:
    return _namespace.look_up(name, "link", globals())


def __dir__() -> list[str]:
    return _namespace.names("link")
