"""layerkit's own backend. It alone among the checks touches the engine's private attributes."""

from .backend import NativeBackend

__all__ = ["NativeBackend"]
