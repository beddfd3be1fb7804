"""The numerical methods for a layer's forward. They see only arrays, and return data.

- ``allowance``: how far a result may lie from its reference's. Read this first.
- ``patterns``: where a wrong result is wrong, and what relates it to the right one.
- ``leaks``: whether an output depends on a position that it must not.
- ``floats``: the float formats, and moving an array by their spacing.
"""
