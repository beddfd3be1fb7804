"""Write a neural-network layer by hand, check it, and publish it as a plugin."""

import importlib
from typing import TYPE_CHECKING, Any

from . import errors, functions, initializers, links
from .core.arrays import Array, Arrays, Gradients, Outputs, unbroadcast
from .core.devices import array_module, to_device
from .core.example import Example
from .core.function import Function
from .core.grad_mode import enable_grad, no_grad
from .core.randomness import rng, seed, seeded
from .core.variable import Variable
from .differentiation import grad
from .errors import CheckFailed, InputError, LayerkitError
from .model.containers import Chain, LinkDict, LinkList, ParameterDict, ParameterList, Sequential
from .model.hooks import HookHandle
from .model.keys import LoadResult
from .model.link import Link
from .model.parameter import Parameter
from .registry import Registrar, Registry, get, hookimpl, register

if TYPE_CHECKING:
    from . import optimizers
    from .checks import Check, Finding, Report, SkipCheck, capture, check_gradients, check_layer
    from .deriving import derive
    from .model.checkpoint import load, save
    from .optimizers import clip_grad_norm

__version__ = "0.2.0"

__all__ = [
    "Array",
    "Arrays",
    "Chain",
    "Check",
    "CheckFailed",
    "Example",
    "Finding",
    "Function",
    "Gradients",
    "HookHandle",
    "InputError",
    "LayerkitError",
    "Link",
    "LinkDict",
    "LinkList",
    "LoadResult",
    "Outputs",
    "Parameter",
    "ParameterDict",
    "ParameterList",
    "Registrar",
    "Registry",
    "Report",
    "Sequential",
    "SkipCheck",
    "Variable",
    "array_module",
    "capture",
    "check_gradients",
    "check_layer",
    "clip_grad_norm",
    "derive",
    "enable_grad",
    "errors",
    "functions",
    "get",
    "grad",
    "hookimpl",
    "initializers",
    "links",
    "load",
    "no_grad",
    "optimizers",
    "register",
    "rng",
    "save",
    "seed",
    "seeded",
    "to_device",
    "unbroadcast",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        """Load the public names that are not imported above on first use, to start quickly."""
        if name not in __all__:
            raise AttributeError(f"module 'layerkit' has no attribute {name!r}")
        if name == "optimizers":
            return importlib.import_module(".optimizers", __name__)
        homes = {
            "clip_grad_norm": ".optimizers",
            "load": ".model.checkpoint",
            "save": ".model.checkpoint",
            "derive": ".deriving",
        }
        home = homes.get(name, ".checks")
        value = globals()[name] = getattr(importlib.import_module(home, __name__), name)
        return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
