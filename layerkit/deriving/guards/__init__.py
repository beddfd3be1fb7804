"""The tests by which backward raises at a call that it does not serve.

Without them it could run there, and be silently wrong. There are four kinds of such calls:

- with a value that no probe has: another string that picks a function, or an integer setting or
  a length that no probe could change;
- with a rank or a length that forward takes by chance, and at which the checker has found a fault.
  A product of two vectors runs as well as one of two matrices, but has another gradient;
- with one of the ``combinations`` of branches that no path has;
- after a change to one of the ``constants`` that the trace depends on.

``calls`` has the guards for the first two, and ``assumptions`` those for the last.
"""
