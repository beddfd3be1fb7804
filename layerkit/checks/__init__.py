"""The harness: it checks a layer's gradients and the rest of its contract.

``api`` has the two calls. ``runner`` makes a step of each check on each example, ``examples`` and
``replays`` say where those come from, and ``steps`` runs them. Each folder imports only those below
it here:

- ``collect``: from a name, a file or a program to its layers, and the processes that check them.
- ``contract``: the named checks, their derived inputs, and shrinking.
- ``report``: what was found, as data, text and HTML.
- ``forward``: the numerical methods for forward: a reference, and leaks between positions.
- ``gradients``: the numerical method for backward. Its first page gives the order of reading.
- ``layer``: a user's layer, of any framework, as a pure function of arrays.

One gradient goes from ``api.check_gradients`` through ``contract.measuring.measure`` to
``gradients.all_gradients``, and its result through ``report.gradients`` into a Report.
"""

from .api import check_gradients, check_layer
from .collect.capture import capture
from .contract.check import Check, SkipCheck
from .report.data import Finding, Report

__all__ = ["Check", "Finding", "Report", "SkipCheck", "capture", "check_gradients", "check_layer"]
