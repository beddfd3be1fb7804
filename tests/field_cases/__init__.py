"""Layers with a fault that their example hides, each beside its right twin; and right layers alone.

All are model-written and model-labelled, each label by the direct test in ``is_sound``. They need
PyTorch and JAX. ``known`` is what the checks were developed on. The other sets were written without
sight of the code: docs/search.md has the scores of ``first`` and ``second``, and docs/forward.md
those of the rewrites.
"""
