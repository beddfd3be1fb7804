"""Model-written cases, made without sight of the checker's code."""

from . import attention, linalg, losses, norms, piecewise, sequences

CASES = [
    case
    for topic in (attention, linalg, losses, norms, piecewise, sequences)
    for case in topic.RIGHT + topic.WRONG
]
