"""How far a result may lie from its reference's, with no tolerance from the user.

The *truth* y is the reference in float64, on the same rounded inputs as the layer gets. No float32
code gives y exactly, the reference itself included. So the reference shows what error is natural.
It runs several times in the layer's dtype, each time with its inputs moved by about one spacing ε,
and an element's *own error* is the rms of its distance from y. That holds two things: the rounding
inside the reference, and how strongly the function magnifies the rounding of its inputs. No
implementation can be blamed for the second, and none need beat the first.

An element's *unit* of error is then

    s = own error + ε |y| / 2               the last term is the rounding of the result
    u = s + rms(s) + ε Y + g n (|y| + rms(y))

- rms(s): a rewrite may spread its error over the whole array, as an FFT does.
- ε Y, with Y the array's rms at the example: 2σ(2x) − 1 errs by ε however small tanh x is.
- g n, with n the longest free axis: n steps of a sum or a rotation may each add an error.

The layer may err by k units. In float32 k is 128: right rewrites use a few dozen at most, and wrong
ones thousands. A half float has too few digits for that, so its k is 8, and the rms over all
elements must also stay within one unit.

An element is not judged where the reference is not finite, in float64 or in the layer's dtype. Nor
is it where the reference jumps, as a rounding or a choice among near ties does.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...core.arrays import Array
from ..gradients.vectors import largest
from .floats import HALVES, SPACINGS, extremes, rms

#: The k above, for float32 and for a half float.
_UNITS, _HALF_UNITS = 128, 8
#: The g above, as a share of the spacing. In float32, k g n is then 4 n ε.
_GROWTH = 1 / 32
#: The rms of fewer elements says no more than their worst does.
_FEWEST_FOR_RMS = 8
#: Next to a jump, an element may err by this many times its height.
_JUMPS = 2
#: A lowest value below this is a mask's constant, which says nothing of the others' size.
_MASKED = -1e4


@dataclass(frozen=True)
class Rounding:
    """What is known of the rounding in one comparison.

    Attributes:
        dtype: The float that both sides compute in.
        length: The n above.
        accuracy: A relative error that the user allows on top.
        is_only_float: Whether a half float is all that the layer takes. Its formula must then be
            judged in it: by the rms too, but with room for long sums in that float.
    """

    dtype: str
    length: int = 0
    accuracy: float = 0.0
    is_only_float: bool = False

    @property
    def spacing(self) -> float:
        """The ε above. Float64 gets float32's, since right code has constants of 7 or 8 digits."""
        return max(SPACINGS[self.dtype], SPACINGS["float32"])

    @property
    def units(self) -> int:
        """The k above."""
        return _HALF_UNITS if self.dtype in HALVES else _UNITS


@dataclass(frozen=True)
class Truth:
    """One output or gradient of the reference.

    Attributes:
        values: The y above.
        usual: The Y above.
        noisy: The runs that show the own error. Without any, the allowance is at its smallest.
        nearby: Runs in float64 at inputs a little further off, which show the jumps.
    """

    values: Array
    usual: float
    noisy: Sequence[Array] = ()
    nearby: Sequence[Array] = ()


@dataclass(frozen=True)
class Compared:
    """One array of the layer's beside the reference's. All fields but the last have its shape."""

    got: Array
    wanted: Array
    own_error: Array
    is_judged: Array
    is_wrong: Array
    #: The smallest relative error that would show; None if the truth is zero, or an integer.
    resolution: float | None

    @property
    def errors(self) -> Array:
        """|got − wanted| where that is judged, with infinity for a NaN; else 0."""
        with np.errstate(all="ignore"):
            errors = np.abs(self.got.astype(np.float64) - self.wanted)
        return np.where(self.is_judged, np.where(np.isnan(errors), np.inf, errors), 0.0)

    @property
    def relative_error(self) -> float:
        """‖got − wanted‖ / ‖wanted‖."""
        size, errors = size_of(self.wanted[self.is_judged]), self.errors[self.is_judged]
        return rms(errors) / size if size and np.isfinite(errors).all() else np.inf

    @property
    def own_relative_error(self) -> float:
        """The same for the reference in the layer's dtype."""
        size = size_of(self.wanted[self.is_judged])
        return rms(self.own_error[self.is_judged]) / size if size else 0.0


def size_of(values: Array) -> float:
    """Return the rms of an array, without a mask's huge constant."""
    return rms(values[_is_unmasked(values)])


def _is_unmasked(values: Array) -> Array:
    is_lowest = values == values.min(initial=0, where=np.isfinite(values))
    is_mask = is_lowest & (values <= _MASKED)
    return ~is_mask if largest(values[~is_mask]) < -_MASKED else np.ones(values.shape, bool)


def compare(got: Array, truth: Truth, rounding: Rounding) -> Compared:
    """Find the elements of ``got`` that lie too far from the truth, which has the same shape."""
    with np.errstate(all="ignore"):
        if truth.values.dtype.kind != "f":
            return _compare_integers(got, truth)
        return _compare_floats(got.astype(np.float64), truth, rounding)


def _compare_integers(got: Array, truth: Truth) -> Compared:
    """Integers must be equal, unless the rounding of the inputs decides them."""
    wanted = truth.values
    is_judged = np.ones(wanted.shape, bool)
    for run in (*truth.noisy, *truth.nearby):
        is_judged &= run.shape == wanted.shape and run == wanted
    return Compared(
        got, wanted, np.zeros(wanted.shape), is_judged, is_judged & (got != wanted), None
    )


def _compare_floats(got: Array, truth: Truth, rounding: Rounding) -> Compared:
    wanted = truth.values.astype(np.float64)
    smallest, highest = extremes(rounding.dtype)
    own_error = _root_mean_square(_distances(truth.noisy, wanted), wanted.shape)
    is_judged = (np.abs(wanted) < highest / 2) & np.isfinite(own_error)
    if not np.isfinite(wanted).all():  # one NaN may spread further in the layer, as through 0 × NaN
        is_judged &= np.isfinite(got)
    counts = is_judged & _is_unmasked(wanted)

    # u = s + rms(s) + ε Y + g n (|y| + rms(y))
    spacing, size = rounding.spacing, rms(wanted[counts])
    s = own_error + spacing * np.abs(wanted) / 2 + smallest
    growth = _GROWTH * (spacing if rounding.is_only_float else SPACINGS["float32"])
    scale = np.abs(wanted) + size
    unit = s + rms(s[counts]) + spacing * truth.usual + growth * rounding.length * scale

    error = np.abs(got - wanted) - rounding.accuracy * scale
    jump = np.max([np.zeros(wanted.shape), *_distances(truth.nearby, wanted)], axis=0)
    is_judged &= ~((jump > rounding.units * unit) & (error <= _JUMPS * jump))

    units = rounding.units
    is_wrong = is_judged & ~(error <= units * unit)
    if rounding.is_only_float and is_judged.sum() >= _FEWEST_FOR_RMS:
        units = 1
        if rms((np.maximum(error, 0) / unit)[is_judged]) > 1:
            is_wrong |= is_judged & (error > unit)

    resolution = units * rms(unit[counts]) / size + 2 * rounding.accuracy if size else None
    return Compared(got, wanted, own_error, np.asarray(is_judged), np.asarray(is_wrong), resolution)


def _distances(runs: Sequence[Array], wanted: Array) -> list[Array]:
    """Return |run − wanted| for each run. It is infinite for a NaN, or for another shape."""
    distances = [
        np.abs(run - wanted) if run.shape == wanted.shape else np.full(wanted.shape, np.inf)
        for run in runs
    ]
    return [np.where(np.isnan(distance), np.inf, distance) for distance in distances]


def _root_mean_square(arrays: Sequence[Array], shape: tuple[int, ...]) -> Array:
    if not arrays:
        return np.zeros(shape)
    return np.asarray(np.hypot.reduce(arrays, axis=0) / np.sqrt(len(arrays)))
