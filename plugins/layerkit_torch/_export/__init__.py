"""``to_torch``: layerkit's layers, run inside PyTorch. Importing this imports PyTorch."""

from ._module import to_torch

__all__ = ["to_torch"]
