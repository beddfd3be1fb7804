"""SGD, Adam, AdamW and clipping. Their arguments, updates and state dicts are PyTorch's."""

from ._adam import Adam, AdamW
from ._base import Optimizer
from ._clipping import clip_grad_norm
from ._sgd import SGD

__all__ = ["SGD", "Adam", "AdamW", "Optimizer", "clip_grad_norm"]
