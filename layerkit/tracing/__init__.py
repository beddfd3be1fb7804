"""A tracer of NumPy code, with one table of differentiation rules.

A Function's method is run on Tracers in place of arrays. Each operation computes its result as
usual, and is also recorded as a Node. The reverse pass then visits the nodes from last to first,
and applies each one's rule: a vector-Jacobian product, written in plain NumPy.

On arrays, a rule computes a gradient. On Tracers it adds nodes, which can be differentiated again
or printed. That gives three uses:

- ``backward_pass``: forward and the user's backward in one trace, for higher derivatives;
- the checker's ``terms``: the gradient with one path cut, to name what a wrong backward lacks;
- ``printing``: the gradient's nodes as source, for ``layerkit derive``.

The first two need only the values at one point, so they trace just the float arrays. Source must
hold at every point, so a *symbolic* trace also records lengths, shapes, dtypes and settings.

``nodes`` and ``tracer`` record. ``stand_ins`` reach the calls that NumPy does not dispatch, such as
``np.zeros``; ``kinds`` says which value gets which, and ``calls`` runs a Function with them.
``rules`` and ``reverse`` differentiate. ``loops`` keeps the number of a loop's iterations out of a
symbolic trace, with the help of ``iteration``. ``draws`` records random numbers.
"""
