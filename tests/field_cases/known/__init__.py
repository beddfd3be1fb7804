"""The pairs that the checks were developed on."""

from . import forward, intent, search

PAIRS = [*search.PAIRS, *intent.PAIRS, *forward.PAIRS]
