"""Fast rewrites and claims about axes, each beside a twin with a mistake that has shipped."""

from . import attention, claims, jax_layers, losses, modules, numpy_layers, sequences, vision

TOPICS = (attention, modules, losses, sequences, vision, numpy_layers, jax_layers, claims)
PAIRS = [pair for topic in TOPICS for pair in topic.PAIRS]
