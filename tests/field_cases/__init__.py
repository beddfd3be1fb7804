"""Layers with a fault that their example hides, each beside its right twin; and right layers alone.

All are model-written and model-labelled, each label by the direct test in ``is_sound``. They need
PyTorch and JAX. ``known`` is what the search was developed on. ``first`` and ``second`` were
written without sight of its code; docs/search.md has the first score of each.
"""
