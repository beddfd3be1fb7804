"""The exceptions that layerkit raises. Each message names the cause and the fix."""

from typing import Any

__all__ = [
    "AmbiguousLayerError",
    "CannotCheckError",
    "CheckFailed",
    "CheckNote",
    "CheckpointError",
    "DeriveError",
    "DeviceError",
    "FunctionError",
    "GraphError",
    "InputError",
    "LayerkitError",
    "LinkError",
    "LoadWarning",
    "OutOfBoundsError",
    "RegistryError",
    "ScaffoldError",
    "SignatureError",
    "StateError",
    "UnknownLayerError",
    "WriteError",
]


class LayerkitError(Exception):
    """The base of layerkit's own exceptions."""


class InputError(LayerkitError, ValueError):
    """A layer, or the harness, was given something that it cannot take."""


class SignatureError(LayerkitError, ValueError):
    """A Function's ``signature`` cannot be parsed."""


class FunctionError(LayerkitError, TypeError):
    """A ``forward`` or ``backward`` broke the rules for Functions."""


class WriteError(FunctionError, ValueError):
    """A ``forward`` or ``backward`` wrote into an array that it was handed."""


class OutOfBoundsError(LayerkitError, IndexError):
    """A kernel has read or written memory outside its arguments."""


class CannotCheckError(LayerkitError, RuntimeError):
    """This machine cannot run a layer faithfully. A check that meets it is inconclusive."""


class GraphError(LayerkitError, RuntimeError):
    """The backward pass cannot run: its graph is absent, freed or out of date."""


class DeriveError(LayerkitError, ValueError):
    """No checked backward can be derived from a forward, or written into its file."""


class DeviceError(LayerkitError, RuntimeError):
    """A device is unknown or unavailable, or arrays on different devices met."""


class LinkError(LayerkitError, ValueError):
    """A link's members cannot be named, or a lazy parameter was used before it had a size."""


class StateError(LayerkitError, ValueError):
    """A state dict does not fit the link or optimizer; nothing was changed."""


class CheckpointError(LayerkitError, ValueError):
    """A file is not a checkpoint that this release can read."""


class RegistryError(LayerkitError, ValueError):
    """A layer or plugin cannot be registered as asked."""


class UnknownLayerError(LayerkitError, LookupError):
    """No registered layer or plugin has this name."""


class AmbiguousLayerError(LayerkitError, LookupError):
    """Several plugins offer this name; ``plugin:Name`` picks one."""


class ScaffoldError(LayerkitError, ValueError):
    """A project cannot be generated as asked; nothing was written."""


class CheckFailed(LayerkitError, AssertionError):
    """A check ended in anything but a pass. ``report`` holds the whole Report."""

    def __init__(self, report: Any) -> None:
        super().__init__(report)
        self.report = report


class CheckNote(UserWarning):
    """A note from a check, as a test made by ``parametrize_layers`` shows it."""


class LoadWarning(UserWarning):
    """A load with ``strict=False`` found no key in common with the link, and loaded nothing."""
