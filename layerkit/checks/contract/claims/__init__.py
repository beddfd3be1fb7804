"""The checks of what a user claims about forward. They need no backward.

- ``reference``: forward gives what a reference does. ``sides`` runs either of the two, and
  ``pairing`` sets the reference up beside the layer. ``comparison`` judges one input, with
  ``randomness`` for layers that draw; ``derived`` lists the inputs.
- ``dependence``: the checks ``causal`` and ``independent``. ``positions`` finds their axes.
- ``at_point``: all three at the example alone.
"""
