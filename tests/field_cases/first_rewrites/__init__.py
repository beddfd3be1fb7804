"""Fast rewrites of layers, each beside a twin whose forward is wrong and whose gradient follows it.

Only a reference, or a claim of causality or independence, can tell the twins apart. The pairs are
model-written, and each label rests on a direct test that uses none of layerkit's checks.
"""

from ..case import Pair
from . import claims, half_precision, in_jax, in_numpy, in_torch, right_only

PAIRS: list[Pair] = [
    pair
    for topic in (in_torch, in_numpy, in_jax, half_precision, claims, right_only)
    for pair in topic.PAIRS
]

__all__ = ["PAIRS"]
