"""A user's layer, of any framework, as a pure function of NumPy arrays.

The checks see a layer only through this package:

- ``protocol``: the ``Differentiable`` that the gradient checker needs.
- ``inputs`` and ``outputs``: an example's arrays and a layer's result, flattened and named.
- ``backend``: what a framework provides. ``native`` is layerkit's own; PyTorch's and JAX's are
  plugins.
- ``opening``: which backend an example gets.
- ``snapshots``, ``replay`` and ``seeds``: what makes a layer with state or randomness pure.
- ``transforms``: functions from one ``Differentiable`` to another.
- ``complex_pairs``: complex arrays as real ones.
- ``stops``: holding constant what a layer detaches.
- ``unwritten``, ``user_code`` and ``memory``: watching a run for memory that is never written, for
  the user's lines and numbers, and for a lack of memory.
- ``monitor``, ``size`` and ``turns``: the limits on time and on size, and one thread at a time.
- ``recorder`` and ``imports``: keeping the calls of a running program, once it imports a framework.
- ``work``: how long a call takes, estimated without the clock.
"""
