"""Rules for the functions that work element by element: each is g times the slope."""

import math
from functools import wraps
from typing import Any

from ..operations import call_of
from ..tracer import node_of, record, value_of
from .common import Rule, define, np, shape_of, unbroadcast

#: The operations whose arguments broadcast against each other.
ELEMENTWISE: set[str] = set()


def broadcasting(*rules: Rule | None) -> list[Rule | None]:
    """Have each rule sum its gradient down to the shape of its argument."""

    def summing(position: int, rule: Rule) -> Rule:
        @wraps(rule)
        def summed(g: Any, y: Any, *args: Any, dtype: Any = None, **kwargs: Any) -> Any:
            name = rule.__code__.co_varnames[2 + position]
            argument = args[position] if position < len(args) else kwargs[name]
            gradient = rule(g, y, *args, **kwargs)
            return gradient if len(rules) == 1 else unbroadcast(gradient, argument)

        return summed

    return [rule and summing(position, rule) for position, rule in enumerate(rules)]


def elementwise(names: str, *rules: Rule | None) -> None:
    """Enter the rules of an operation that broadcasts its arguments."""
    ELEMENTWISE.update(names.split())
    define(names, *broadcasting(*rules))


def _power_base(g: Any, y: Any, a: Any, b: Any) -> Any:
    if type(b) in (int, float) and b in (1, 2):
        return g if b == 1 else 2 * g * a
    if np.any(np.equal(value_of(b), 0)) or getattr(node_of(b), "unbound", None):  # in a loop
        return g * b * a ** (b - (b != 0))  # 0 × 0⁻¹ would be NaN
    return g * b * a ** (b - 1)


def _power_exponent(g: Any, y: Any, a: Any, b: Any) -> Any:
    if type(a) in (int, float):
        return g * y * math.log(a or 1)
    return g * y * np.log(np.where(a == 0, 1, a))


elementwise("add", lambda g, y, a, b: g, lambda g, y, a, b: g)
elementwise("subtract", lambda g, y, a, b: g, lambda g, y, a, b: -g)
elementwise("multiply", lambda g, y, a, b: g * b, lambda g, y, a, b: g * a)
elementwise("divide", lambda g, y, a, b: g / b, lambda g, y, a, b: -g * y / b)
elementwise("power float_power pow", _power_base, _power_exponent)
elementwise("remainder", lambda g, y, a, b: g, lambda g, y, a, b: -g * (a // b))
elementwise("fmod", lambda g, y, a, b: g, lambda g, y, a, b: -g * np.trunc(a / b))
elementwise("negative", lambda g, y, a: -g)
elementwise("positive", lambda g, y, a: g)
elementwise("reciprocal", lambda g, y, a: -g * y**2)
elementwise("square", lambda g, y, a: 2 * g * a)
elementwise("sqrt", lambda g, y, a: g / (2 * y))
elementwise("cbrt", lambda g, y, a: g / (3 * y**2))
elementwise("hypot", lambda g, y, a, b: g * a / y, lambda g, y, a, b: g * b / y)

elementwise("exp", lambda g, y, a: g * y)
elementwise("exp2", lambda g, y, a: g * y * math.log(2))
elementwise("expm1", lambda g, y, a: g * np.exp(a))
elementwise("log", lambda g, y, a: g / a)
elementwise("log2", lambda g, y, a: g / (a * math.log(2)))
elementwise("log10", lambda g, y, a: g / (a * math.log(10)))
elementwise("log1p", lambda g, y, a: g / (1 + a))
elementwise("logaddexp", lambda g, y, a, b: g * np.exp(a - y), lambda g, y, a, b: g * np.exp(b - y))

elementwise("sin", lambda g, y, a: g * np.cos(a))
elementwise("cos", lambda g, y, a: -g * np.sin(a))
elementwise("tan", lambda g, y, a: g * (1 + y**2))
elementwise("arcsin asin", lambda g, y, a: g / np.sqrt(1 - a**2))
elementwise("arccos acos", lambda g, y, a: -g / np.sqrt(1 - a**2))
elementwise("arctan atan", lambda g, y, a: g / (1 + a**2))
elementwise(
    "arctan2 atan2",
    lambda g, y, a, b: g * b / (a**2 + b**2),
    lambda g, y, a, b: -g * a / (a**2 + b**2),
)
elementwise("sinh", lambda g, y, a: g * np.cosh(a))
elementwise("cosh", lambda g, y, a: g * np.sinh(a))
elementwise("tanh", lambda g, y, a: g * (1 - y**2))
elementwise("arcsinh asinh", lambda g, y, a: g / np.sqrt(a**2 + 1))
elementwise("arccosh acosh", lambda g, y, a: g / np.sqrt(a**2 - 1))
elementwise("arctanh atanh", lambda g, y, a: g / (1 - a**2))
elementwise("deg2rad radians", lambda g, y, a: g * (math.pi / 180))
elementwise("rad2deg degrees", lambda g, y, a: g * (180 / math.pi))


def _sinc(g: Any, y: Any, a: Any) -> Any:
    """sinc′(a) = (cos(π a) − sinc(a)) / a. Near 0 that cancels, and the series takes over."""
    is_small = abs(a) < 1e-3
    series = math.pi**2 * a * (math.pi**2 * a**2 / 30 - 1 / 3)
    return g * np.where(is_small, series, (np.cos(math.pi * a) - y) / np.where(is_small, 1, a))


elementwise("sinc", _sinc)


# SciPy's special functions, and those of `math`


def _special(name: str, *args: Any) -> Any:
    import scipy.special

    return record(call_of(getattr(scipy.special, name), f"scipy.special.{name}"), args, {})


elementwise("erf", lambda g, y, a: 2 / math.sqrt(math.pi) * g * np.exp(-(a**2)))
elementwise("erfc", lambda g, y, a: -2 / math.sqrt(math.pi) * g * np.exp(-(a**2)))
elementwise("erfinv", lambda g, y, a: math.sqrt(math.pi) / 2 * g * np.exp(y**2))
elementwise("ndtr", lambda g, y, a: g * np.exp(-(a**2) / 2) / math.sqrt(2 * math.pi))
elementwise("log_ndtr", lambda g, y, a: g * np.exp(-(a**2) / 2 - y) / math.sqrt(2 * math.pi))
elementwise("expit", lambda g, y, a: g * y * (1 - y))
elementwise("log_expit", lambda g, y, a: -g * np.expm1(y))
elementwise("logit", lambda g, y, a: g / (a * (1 - a)))
elementwise("gammaln lgamma", lambda g, y, a: g * _special("digamma", a))
elementwise("gamma", lambda g, y, a: g * y * _special("digamma", a))
elementwise(
    "betaln",
    lambda g, y, a, b: g * (_special("digamma", a) - _special("digamma", a + b)),
    lambda g, y, a, b: g * (_special("digamma", b) - _special("digamma", a + b)),
)
elementwise("psi", lambda g, y, a: g * _special("polygamma", 1, a))
elementwise("scipy.special.polygamma", None, lambda g, y, n, a: g * _special("polygamma", n + 1, a))
elementwise("xlogy", lambda g, y, a, b: g * np.log(b), lambda g, y, a, b: g * a / b)


# Kinks. Each side gets half where the two meet


def _share(a: Any, b: Any, g: Any) -> Any:
    """Return g where a > b, and g / 2 where they are equal."""
    return np.where(a == b, g / 2, np.where(a > b, g, 0))


def _absolute(g: Any, y: Any, a: Any) -> Any:
    if np.iscomplexobj(value_of(a)):
        return g * np.conj(a) / np.where(y == 0, 1, y)
    return g * np.sign(a)


def _clipped(g: Any, y: Any, a: Any, a_min: Any = None, a_max: Any = None, **bounds: Any) -> Any:
    return g * (y == a)


def _lower_bound(g: Any, y: Any, a: Any, a_min: Any = None, a_max: Any = None) -> Any:
    return g * ((a < y) if a_max is None else (a < a_min) & (a_min < a_max))


def _upper_bound(g: Any, y: Any, a: Any, a_min: Any = None, a_max: Any = None) -> Any:
    return g * ((a > y) if a_min is None else (y != a) & (y == a_max))


elementwise("absolute fabs", _absolute)
elementwise("maximum fmax", lambda g, y, a, b: _share(a, b, g), lambda g, y, a, b: _share(b, a, g))
elementwise("minimum fmin", lambda g, y, a, b: _share(b, a, g), lambda g, y, a, b: _share(a, b, g))
elementwise("clip", _clipped, _lower_bound, _upper_bound)
elementwise("copysign", lambda g, y, a, b: g * np.sign(a * y), lambda g, y, a, b: np.zeros_like(g))
elementwise(
    "where",
    lambda g, y, condition, a, b: np.zeros_like(g),
    lambda g, y, condition, a, b: np.where(condition, g, 0),
    lambda g, y, condition, a, b: np.where(condition, 0, g),
)
define("unwrap", lambda g, y, p, discont=None, axis=-1, period=None: g)
define("nan_to_num", lambda g, y, a, **replacements: np.where(np.isfinite(a), g, 0))


# Complex numbers, and other types

elementwise("real", lambda g, y, a: g)
elementwise("imag", lambda g, y, a: -1j * g)
elementwise("conj conjugate", lambda g, y, a: np.conj(g))
elementwise("angle", lambda g, y, a: -1j * g / a)


def _converted(g: Any, y: Any, a: Any, *args: Any, **kwargs: Any) -> Any:
    """Pass g through a copy or a cast. The gradient is cast once, when it reaches an input."""
    return np.reshape(g, shape_of(a)) if kwargs.get("ndmin") else g


define("array asarray asanyarray ascontiguousarray asfortranarray copy astype", _converted)
define("float16 float32 float64 complex64 complex128", _converted)
define("float item", lambda g, y, a: np.reshape(g, shape_of(a)))
