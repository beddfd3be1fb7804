"""The numerical method: is a layer's backward the gradient of its forward?

The identity
------------
Let f be forward and J its Jacobian at the point x. Given an upstream gradient u, backward claims
to return the vector-Jacobian product Jᵀu. For every direction v::

    ⟨Jᵀu, v⟩ = ⟨u, J v⟩

The left side takes one call of backward. The right side needs J v, the slope of each output along
v, which forward alone gives by a central difference with step h::

    D(h) = (f(x + h v) − f(x − h v)) / 2h

Comparing the two sides is the *vector-Jacobian test*. With u and v random, a wrong Jacobian all
but surely breaks the identity, so the number of calls does not grow with the size of x.

The error terms
---------------
D(h) is not J v. The method estimates each part of the difference, for each output, and so needs
no tolerance from the user::

    D(h) = J v  +  c h²  +  ε / h  +  k

``c h²``, truncation
    Forward is curved. Richardson extrapolation from two steps removes this term, and the size of
    the correction bounds what is left.
``ε / h``, noise
    Each output is rounded by about ε. That is at least its dtype's spacing. It is far more where
    forward cancels terms or computes in a short float; then forward moves in stairs of height ε.
``k``, a kink
    If the slopes on the two sides of x differ, D(h) is their mean, and every subgradient between
    them is right. Half of their gap bounds k.

Truncation wants a small step and noise a large one, so each output gets its own step, and an
uncertainty σ. The test then chooses |u| ≈ 1/σ, so that all outputs count alike, and allows::

    |⟨Jᵀu, v⟩ − ⟨u, D⟩|  ≤  6 ‖u ⊙ σ‖

That bound over |⟨u, D⟩| is the *resolution*: the smallest relative error that would have shown.
A gradient passes if every test holds and its resolution is below ½. It fails if a test breaks and
neither rounding, a kink nor chance explains that. Otherwise it is inconclusive.

The order of reading
--------------------
To follow one smooth gradient from the call to its verdict, read the first function of each:

1. ``all_gradients``: go to float64, check each leaf, and collect the verdicts.
2. ``one_gradient``: which directions a leaf needs.
3. ``one_direction``: difference, test, and resolution along one of them.
4. ``differences``: central differences and Richardson extrapolation give J v ± σ.
5. ``vjp_test``: choose u, call backward, and compare.
6. ``disagreement``: what must be ruled out before a broken test counts.

They rest on ``point`` (f and Jᵀu on flat vectors), ``directions`` (v), and ``neighborhood`` (what
the leaves share). The hard cases are ``stairs`` and ``float_formats`` for a noisy forward, and
``kinks`` and ``subgradients`` for one that is not smooth. A failure goes on to ``diagnosis``, which
uses ``locate`` for the wrong elements and ``causes`` for the mistake. Beside all this,
``value_test`` sees that forward and the vjp give the same outputs, with ``comparison``.

Every number that decides something is in ``thresholds``, with its reason. The package sees a layer
only as a ``Differentiable``, and returns the data in ``results``; ``report`` puts that into words.
"""

import importlib
from typing import TYPE_CHECKING, Any

if not TYPE_CHECKING:
    #: Release 0.1.0 exported these names. They stay importable, and ``checks.legacy`` has them.
    __all__ = [
        "Evaluation",
        "Evidence",
        "Examination",
        "GradientResult",
        "Misshapen",
        "Target",
        "examine",
    ]

    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module("layerkit.checks.legacy"), name)
