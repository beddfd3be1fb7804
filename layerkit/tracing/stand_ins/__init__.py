"""What traced code finds in place of its modules, builtins, helpers and ``self``.

NumPy hands a call to the Tracer only if one is among its arrays. It does not for ``np.zeros(n)`` or
``np.asarray(x)``, and neither does ``math.sqrt(n)``. So traced code must find another ``np``.
Swapping a module's globals would affect every other thread. Instead, each function runs as a copy
that has the same code, and globals of its own.

``scopes`` makes those copies, and gives each global its stand-in: from ``libraries`` for NumPy's
and SciPy's functions, from ``python`` for builtins, and from ``objects`` for ``self`` and other
holders of settings. ``helpers`` decides whether a call of the user's own function is followed.
"""
