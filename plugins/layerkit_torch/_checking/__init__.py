"""PyTorch's backend: its layers as pure functions, for layerkit's checks.

``_recognition`` claims an example for ``_backend``, which opens a ``_layer``. Each call of that is
a ``_recording``, in which ``_rules`` watches the hand-written Functions and ``_writes`` their
tensors. ``_state`` and ``_modules`` handle what a layer holds. ``_hazards`` and ``_operators`` are
the checks that only PyTorch has, and ``_transforms`` runs a layer under ``vmap`` and its kin.
``_capture`` records the calls of a running program.
"""

# PyTorch's first backward imports this, and SymPy with it. Here that is done once for all the
# processes that `layerkit check` forks.
import torch.fx.experimental.symbolic_shapes  # noqa: F401

from ._capture import recording
from ._randomness import seeded
from ._recognition import adapt, backend_for

__all__ = ["adapt", "backend_for", "recording", "seeded"]
