"""SGD, Adam and AdamW. Their arguments, updates and state dicts are PyTorch's."""

from ._adam import Adam, AdamW
from ._base import Optimizer
from ._sgd import SGD

__all__ = ["SGD", "Adam", "AdamW", "Optimizer"]
