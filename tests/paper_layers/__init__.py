"""Layers in the style of papers, each with a right backward, and some with a planted mistake.

All are model-written and model-labelled. The tracer was first developed on ``first``. Each later
set was written blind, and scored before it was read. From ``third`` on, they have no backwards.
"""

import importlib
import pkgutil

import layerkit as lk


def classes(group):
    package = importlib.import_module(f"{__name__}.{group}")
    for found in pkgutil.iter_modules(package.__path__):
        module = importlib.import_module(f"{package.__name__}.{found.name}")
        for name, value in vars(module).items():
            is_layer = isinstance(value, type) and issubclass(value, lk.Function)
            if is_layer and value.__module__ == module.__name__ and not name.startswith("_"):
                yield value


def right(group):
    return [cls for cls in classes(group) if not hasattr(cls, "mistake")]


def mistaken(group):
    return [cls for cls in classes(group) if hasattr(cls, "mistake")]
