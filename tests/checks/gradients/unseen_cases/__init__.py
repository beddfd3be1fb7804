"""Model-written right and wrong layers, made without sight of the checker's code.

On a kink or a tie, any subgradient counts as right. Where forward rounds inside, the gradient of
the unrounded maths counts as right.
"""

from . import blocks, extremes, kinks, objectives, precision

CASES = [
    case
    for topic in (blocks, extremes, kinks, objectives, precision)
    for case in (*topic.RIGHT, *topic.WRONG)
]
