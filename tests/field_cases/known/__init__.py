"""The pairs that the search was developed on."""

from . import intent, search

PAIRS = [*search.PAIRS, *intent.PAIRS]
