"""Later gradient cases: model-written, without sight of the checker's code."""

from . import geometry, losses, norms, sequences

CASES = [
    case for topic in (norms, sequences, losses, geometry) for case in topic.RIGHT + topic.WRONG
]
