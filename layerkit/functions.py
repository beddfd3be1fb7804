"""The registered functions: ``from layerkit import functions as F``, then ``F.relu(x)``."""

from .registry import namespace as _namespace


def __getattr__(name: str) -> object:
    return _namespace.look_up(name, "function", globals())


def __dir__() -> list[str]:
    return _namespace.names("function")
