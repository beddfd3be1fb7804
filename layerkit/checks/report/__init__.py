"""What the checks found, as data, and as text and HTML.

- ``data``: Report, Outcome and Finding.
- ``gradients`` and ``diagnoses``: the gradient checker's results, in words.
- ``failures`` and ``tracebacks``: the other checks' failures, in words.
- ``further_rules``: the same for second derivatives, ``jvp``, ``vmap`` and a backend's checks.
- ``notes`` and ``hints``: the hazards that are no failures, and how to declare a deliberate design.
- ``recorded``: what is particular to the calls of a program.
- ``reasons``: why a check was skipped.
- ``merging``: one report of a fault that several checks meet.
- ``text``, ``page`` and ``charts``: a whole report, for a terminal or a browser.
"""
