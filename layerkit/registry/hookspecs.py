"""The hooks that a plugin may implement, each marked with ``@lk.hookimpl``."""

import sys
from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import Any

import pluggy

from ..core.example import Example
from .entries import Registrar

_hookspec = pluggy.HookspecMarker("layerkit")
#: Marks a function of a plugin as the implementation of a hook.
hookimpl = pluggy.HookimplMarker("layerkit")


@_hookspec
def layerkit_register(registry: Registrar) -> None:
    """Add the plugin's layers, each with ``registry.add``."""


@_hookspec
def layerkit_checks() -> Iterable[Any] | None:
    """Return ``lk.Check`` objects, which ``check_layer`` runs after its own."""


@_hookspec(firstresult=True)
def layerkit_backend(example: Example) -> Any:
    """Return a ``layerkit.backends.Backend`` for an example of another framework, or None to pass.

    ``example`` has no inputs when ``layerkit check`` only asks whether a class is a layer.
    """


@_hookspec(firstresult=True)
def layerkit_adapt(layer: Any, inputs: tuple[Any, ...]) -> Example | None:
    """Wrap another framework's layer and inputs as an Example, or return None to pass.

    The Example holds a layerkit Function or Link, and NumPy arrays. ``inputs`` is empty when
    ``layer`` is a class and the caller gave none.
    """


@_hookspec
def layerkit_seeded(seed: int) -> AbstractContextManager[Any] | None:
    """Return a context in which another framework draws from ``seed``, or None to pass.

    Examples are built inside it. On leaving, it puts the framework's random state back.
    """


@_hookspec
def layerkit_record(recorder: Any) -> AbstractContextManager[Any] | None:
    """Return a context in which a framework's calls go to a ``layerkit.backends.Recorder``.

    It is entered before the program runs, and should not import the framework: see ``on_import``.
    """


@_hookspec
def layerkit_running(stage: str) -> AbstractContextManager[Any] | None:
    """Return a context for a whole "command", or for a "check".

    Only the bundled plugins are asked, since a command enters it before it imports any other.
    """


HOOKS = (
    "layerkit_register",
    "layerkit_checks",
    "layerkit_backend",
    "layerkit_adapt",
    "layerkit_seeded",
    "layerkit_record",
    "layerkit_running",
)


def new_manager() -> pluggy.PluginManager:
    """Return a pluggy manager that knows these hooks."""
    manager = pluggy.PluginManager("layerkit")
    manager.add_hookspecs(sys.modules[__name__])
    return manager
