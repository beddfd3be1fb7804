"""The claims that no output depends on a later position, or on any other.

``forward.leaks`` has the method. Here, in the order of a run:

- ``check``: the two checks.
- ``positions``: where the claimed axis lies, in the inputs and the output.
- ``search``: the lengths, floats and parameters that are tried.
- ``trials``: the changes that are made at one of them.
"""
