"""What a plugin needs to have another framework's layers checked."""

from .checks.layer.backend import Advice, Backend, Call, Cast, Modules, OpenLayer
from .checks.layer.inputs import FlatExample, Reading
from .checks.layer.protocol import BackwardError, Differentiable, Leaf, Misshapen, PullBack, Rule
from .checks.layer.replay import Replay, replaying
from .checks.layer.slots import Slot
from .checks.layer.snapshots import Found, Snapshot
from .checks.layer.transforms import pull

__all__ = [
    "Advice",
    "Backend",
    "BackwardError",
    "Call",
    "Cast",
    "Differentiable",
    "FlatExample",
    "Found",
    "Leaf",
    "Misshapen",
    "Modules",
    "OpenLayer",
    "PullBack",
    "Reading",
    "Replay",
    "Rule",
    "Slot",
    "Snapshot",
    "pull",
    "replaying",
]
