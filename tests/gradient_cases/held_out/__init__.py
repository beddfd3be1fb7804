"""The held-out cases.

They are model-written, without sight of the checker's code, and no change to the checker rests
on them. A case that leads to such a change belongs with the development cases instead.
"""

from . import geometry, losses, normalisation, sequences

CASES = [
    case
    for topic in (geometry, losses, normalisation, sequences)
    for case in topic.RIGHT + topic.WRONG
]
