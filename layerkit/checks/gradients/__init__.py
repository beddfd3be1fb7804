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

    D(h) = J v  +  c h²  +  ε / h  ±  k

``c h²``, truncation
    Forward is curved. Richardson extrapolation from two steps h and r h removes this term, and
    |D(h) − D(r h)| bounds what is left.
``ε / h``, noise
    Each output is rounded by about ε. That is at least its dtype's spacing. It is far more where
    forward cancels terms, or computes in low precision.
``k``, a kink
    If the slopes on the two sides of x differ, D(h) is their mean, and every subgradient between
    them is right. Each lies within k = |right slope − left slope| / 2 of D(h).

Truncation wants a small step and noise a large one, so each output gets its own step, and an
uncertainty σ. No slope is trusted beyond float32's precision p = 2⁻²³, so σ ≥ p |J v|. That floor
is what limits a smooth layer. The test then chooses |u| ≈ 1/σ, so that all outputs count alike::

    |⟨Jᵀu, v⟩ − ⟨u, D⟩|  ≤  max(6 ‖u ⊙ σ‖,  6 p ‖Jᵀu ⊙ v‖,  1.5 Σ|u σ|)

The first bound is forward's error and the second backward's. The third applies only where the
signs of u follow the slopes, so that errors which the outputs share add up.

The verdict
-----------
That bound over |⟨u, D⟩| is the *resolution*: the smallest relative error that would have shown.

- A gradient passes if every test holds and its resolution is below ½. One that is zero on both
  sides passes if a slope of ⅛ would have shown.
- It fails if a test breaks and neither rounding, a kink nor chance explains that; or if it has the
  wrong shape, or is NaN where the slope is finite.
- Otherwise it is inconclusive.

The words
---------
leaf
    One input or parameter array. Each gets a verdict of its own.
claim
    Backward's side of the identity, ⟨Jᵀu, v⟩.
quick steps, scan
    Differences at two steps, which can pass a layer; and at all 19, which alone can fail one.
jitter
    A point about 4e-12 away, which lies off any kink at x.
short float, stairs
    Float32 or less; and the quantisation steps in which a forward that uses one moves.
power
    A test has it if a gross mistake would have broken it.

The order of reading
--------------------
A smooth, right gradient gets its verdict in five steps, and a wrong one takes two more:

1. ``all_gradients.check_all_gradients``: go to float64, check each leaf, and collect the results.
2. ``one_gradient.check_leaf``: which directions a leaf needs. Each gives an ``Assessment``.
3. ``one_direction.check_direction``: difference, test, and resolution along one of them.
4. ``differences.Differences.slopes_from_pair``: Richardson extrapolation gives J v ± σ.
5. ``vjp_test.VjpTest.compare``: call backward, and compare. ``run`` beside it chooses each u.
6. ``one_direction._check_by_scan``: measure again at all steps, and look for ``stairs``.
7. ``disagreement.explain``: what must be ruled out before a broken test counts.

They rest on ``point`` (f and Jᵀu on flat vectors), ``directions`` (v), and ``neighborhood`` (what
the leaves share, called ``around``). ``float_formats`` serves a noisy forward, and ``kinks`` and
``subgradients`` one that is not smooth. ``groups`` passes a model's many leaves together, before
step 2, and ``given_dtype`` looks at backward in float32 after it. ``some_outputs`` keeps step 6
small where the outputs are very many.

A failure goes on to ``diagnosis``, which uses ``locate`` for the wrong elements and ``causes`` for
the mistake. Beside all this, ``value_test`` sees that forward and the vjp give the same outputs, by
``closeness``. ``accuracy`` has a lenient test for solvers, and ``screening`` a cheap one that picks
the candidates among many points.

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
