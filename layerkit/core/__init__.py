"""The engine: Variables, Functions, and the backward pass that joins them."""

from . import operators as _operators  # noqa: F401  (gives Variable its operators)
