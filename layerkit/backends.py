"""What a plugin needs to have another framework's layers checked."""

from .checks.layer.backend import Advice, Backend, Modules, Problem
from .checks.layer.complex_pairs import as_complex, as_pairs
from .checks.layer.imports import on_import
from .checks.layer.inputs import FlatExample, Reading
from .checks.layer.open_layer import Allocator, Call, Cast, OpenLayer
from .checks.layer.outputs import Output, outputs_in
from .checks.layer.protocol import BackwardError, Differentiable, Leaf, Misshapen, PullBack, Rule
from .checks.layer.recorder import Recorder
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
    "Problem",
    "PullBack",
    "Reading",
    "Recorder",
    "Replay",
    "Rule",
    "Slot",
    "Snapshot",
    "Stops",
    "as_complex",
    "as_pairs",
    "on_import",
    "outputs_in",
    "pull",
    "replaying",
]
