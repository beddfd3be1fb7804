"""The figures that several parts of the checker share, each with its reason."""

import numpy as np

#: The spacing of float64 at 1.
EPSILON = float(np.finfo(np.float64).eps)

#: No slope is trusted beyond this share of itself. It is float32's spacing, so that a float32
#: constant in backward passes, and with DEVIATIONS it stays below one part in a million.
PRECISION = 2.0**-23

#: The same for a layer that is found to compute in float16 or bfloat16.
HALF_PRECISION = 2.0**-9

#: A disagreement counts beyond this many deviations; chance gives that twice in a billion.
DEVIATIONS = 6.0

#: A pass needs the power to see a lost factor of two, the mildest of the common gross mistakes.
WEAKEST_PASS = 0.5

#: By inputs of this size, every exponential gate has saturated in float64.
SATURATING = 2.0**10

#: Up to this many elements, extra measurements are cheap enough to take without need.
SMALL = 10_000
