"""The pairs that the checks were developed on."""

from . import forward, frameworks, intent, search

PAIRS = [*search.PAIRS, *intent.PAIRS, *forward.PAIRS, *frameworks.PAIRS]
