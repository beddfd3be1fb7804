"""The generator behind ``layerkit new``."""

from .generate import Generated, add_layer, new_file, new_project
from .rendering import TEMPLATES

__all__ = ["TEMPLATES", "Generated", "add_layer", "new_file", "new_project"]
