"""``lk.derive``: the source of a backward, from forward alone.

A trace shows one call. So forward is run at many ``points``: the examples, their ``variations`` in
lengths, ranks and optional inputs, other ``settings`` and ``choices`` of a string, and other
``counts`` for its loops. ``fitting`` finds inputs for a setting that their shapes depend on. Points
at which forward takes the same branches share a trace, and are its probes (``paths``,
``exploring``). ``forcing``, ``fallbacks`` and ``combinations`` look for branches that none takes.

``bytecode`` finds the tests that a trace cannot show, and ``constants`` the values that no probe
can change. ``source`` prints each path and joins them, with ``guards`` against the calls that it
does not serve. ``verifying`` hands it to the checker, and ``writing`` puts it into the user's file.
"""

from .api import derive

__all__ = ["derive"]
