"""The claim that a layer gives what its reference does.

``forward.allowance`` has the rule. Here, in the order of a run:

- ``check``: the check.
- ``pairing``: setting the reference up beside the layer. ``sides`` runs either of the two.
- ``floats``: which floats they run in.
- ``search``: going through the inputs that ``derived`` lists.
- ``comparison``: judging one input, from the ``runs`` of both sides there and, by ``jitter``,
  around it. ``randomness`` and ``halves`` say when a difference does not count.
- ``explaining``: shrinking the input of a difference.
"""
