"""What the checks found, as data, and as text and HTML.

- ``data``: Report, Outcome and Finding.
- ``gradients`` and ``diagnoses``: the gradient checker's results, in words.
- ``failures`` and ``tracebacks``: the other checks' failures, in words.
- ``reasons``: why a check was skipped.
- ``text``, ``page`` and ``charts``: a whole report, for a terminal or a browser.
"""
