"""What a plugin needs to have another framework's layers checked."""

from .checks.layer.backend import Advice, Allocator, Backend, Call, Cast, Modules, OpenLayer
from .checks.layer.inputs import FlatExample, Reading
from .checks.layer.outputs import Output, outputs_in
from .checks.layer.protocol import BackwardError, Differentiable, Leaf, Misshapen, PullBack, Rule
from .checks.layer.replay import Replay, replaying
from .checks.layer.slots import Slot
from .checks.layer.snapshots import Found, Snapshot
from .checks.layer.stops import Stops
from .checks.layer.transforms import pull

__all__ = [
    "Advice",
    "Allocator",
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
    "Output",
    "PullBack",
    "Reading",
    "Replay",
    "Rule",
    "Slot",
    "Snapshot",
    "Stops",
    "outputs_in",
    "pull",
    "replaying",
]
