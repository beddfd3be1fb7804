"""PyTorch's backend: its layers as pure functions, for layerkit's checks.

``_recognition`` claims an example for ``_backend``, which opens a ``_layer``. Each call of that is
a ``_recording``, in which ``_rules`` watches the hand-written Functions and ``_writes`` their
tensors. ``_state`` and ``_modules`` handle what a layer holds.
"""

from ._randomness import seeded
from ._recognition import adapt, backend_for

__all__ = ["adapt", "backend_for", "seeded"]
