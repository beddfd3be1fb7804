"""A stand-in for the ``cupy`` module: it computes with NumPy, and refuses what CuPy refuses.

It finds arrays that are made on the wrong device, and calls that only NumPy offers. It says
nothing of CUDA's kernels, rounding or speed. Its names and keywords are a subset of CuPy 14's.
"""

# ruff: noqa: SIM905  (as lists, these names would take a line each)

import numpy as np

SHARED = """
    bool_ broadcast_shapes dtype e finfo float16 float32 float64 floating generic iinfo inf int8
    int16 int32 int64 integer intp issubdtype nan newaxis pi promote_types uint8
""".split()
UFUNCS = """
    abs absolute add arctan bitwise_and bitwise_or ceil copysign cos cosh divide equal exp exp2
    expm1 floor floor_divide fmax fmin greater greater_equal hypot invert isfinite isinf isnan less
    less_equal log log1p log2 logaddexp logical_and logical_not logical_or logical_xor matmul
    maximum minimum multiply negative not_equal positive power reciprocal remainder rint sign
    signbit sin sinh sqrt square subtract tanh true_divide trunc
""".split()
CREATORS = ["arange", "empty", "eye", "full", "linspace", "ones", "tri", "zeros"]
FUNCTIONS = """
    all allclose amax amin any argmax argmin argsort array_equal array_split ascontiguousarray
    atleast_1d bincount broadcast_arrays broadcast_to clip concatenate copy copyto count_nonzero
    cumsum diag dot einsum empty_like expand_dims flatnonzero flip full_like isclose isneginf max
    may_share_memory mean min moveaxis nan_to_num ndim nonzero ones_like outer pad prod
    put_along_axis ravel repeat reshape result_type roll round shape shares_memory size sort split
    squeeze stack std sum swapaxes take take_along_axis tensordot tile transpose tril triu unique
    var where zeros_like
""".split()
METHODS = """
    all any argmax argmin argsort astype clip copy cumsum dot fill flatten item max mean min nonzero
    prod ravel repeat reshape round squeeze std sum swapaxes take tobytes tolist transpose var view
""".split()
ATTRIBUTES = ["T", "dtype", "itemsize", "mT", "nbytes", "ndim", "shape", "size", "strides"]
NUMPY_ONLY_KEYWORDS = {"initial", "where", "subok"}


def is_available():
    return True


class ndarray(np.lib.mixins.NDArrayOperatorsMixin):  # noqa: N801
    __hash__ = None

    def __init__(self, values, base=None):
        if values.dtype.kind not in "biufc":
            raise ValueError(f"Unsupported dtype {values.dtype}")
        self._values, self.base = values, base

    def get(self, order="C"):
        return self._values.copy(order)

    def __array__(self, dtype=None, copy=None):
        raise TypeError("No implicit conversion to a NumPy array: use .get().")

    def __array_ufunc__(self, ufunc, method, *inputs, **kwargs):
        foreign = (x for x in inputs if not isinstance(x, ndarray | np.ndarray))
        if any(hasattr(x, "__array_ufunc__") for x in foreign) or ufunc.__name__ not in UFUNCS:
            return NotImplemented
        ours = _Ufunc(ufunc)
        return (ours if method == "__call__" else getattr(ours, method))(*inputs, **kwargs)

    def __array_function__(self, function, types, args, kwargs):
        if function.__name__ not in FUNCTIONS:
            return NotImplemented
        return __getattr__(function.__name__)(*args, **kwargs)

    def __getattr__(self, name):
        if name in ATTRIBUTES:
            return _to_device(getattr(self._values, name), [self])
        if name in METHODS:
            return lambda *args, **kwargs: _call(getattr(np.ndarray, name), self, *args, **kwargs)
        raise AttributeError(f"The stand-in for cupy.ndarray has no attribute {name!r}")

    @property
    def flags(self):
        return _Flags(self._values.flags)

    def __getitem__(self, index):
        index = _host_index(index)
        if not any(part is ... for part in index):
            index += (...,)  # one element is a 0-d view, never a scalar
        return _to_device(self._values[index], [self])

    def __setitem__(self, index, value):
        if isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim):
            raise ValueError("Only a scalar or a CuPy array can be written into a CuPy array.")
        self._values[_host_index(index)] = getattr(value, "_values", value)

    def __len__(self):
        return len(self._values)

    def __iter__(self):
        return (self[i] for i in range(len(self)))

    def __bool__(self):
        return bool(self._values)

    def __int__(self):
        return int(self._values)

    def __float__(self):
        return float(self._values)

    def __format__(self, spec):
        return format(self._values, spec)

    def __repr__(self):
        return repr(self._values)

    def __reduce__(self):
        return array, (self.get(),)


class _Flags:
    """CuPy's arrays have no ``writeable``."""

    def __init__(self, flags):
        self.c_contiguous, self.f_contiguous = flags.c_contiguous, flags.f_contiguous


class _Ufunc:
    def __init__(self, ufunc):
        self._ufunc = ufunc

    def __call__(self, *inputs, **kwargs):
        if any(isinstance(x, list | tuple) for x in inputs):
            raise TypeError("Unsupported type: a ufunc takes CuPy arrays and scalars.")
        return _call(self._ufunc, *inputs, **kwargs)

    def at(self, target, index, values):
        if target.dtype.kind == "b" or target.dtype.itemsize < 2:
            raise TypeError(f"ufunc.at does not support {target.dtype}")
        self._ufunc.at(target._values, _host_index(index), _to_host(values, []))


def _host_index(index):
    """An index, unlike an operand, may be on either device."""
    parts = index if isinstance(index, tuple) else (index,)
    return tuple(getattr(part, "_values", part) for part in parts)


def _to_host(value, seen):
    if isinstance(value, np.ndarray):
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(_to_host(item, seen) for item in value)
    if isinstance(value, ndarray):
        seen.append(value)
        return value._values
    return value


def _to_device(result, sources):
    if isinstance(result, list | tuple):
        kind = list if isinstance(result, list) else tuple
        return kind(_to_device(item, sources) for item in result)
    if not isinstance(result, np.ndarray | np.generic):
        return result
    for source in sources:
        if result is source._values:
            return source
    for source in sources:
        if np.may_share_memory(result, source._values):
            return ndarray(result, source if source.base is None else source.base)
    return ndarray(np.asarray(result))


def _call(function, *args, **kwargs):
    if function is not np.copyto and (refused := NUMPY_ONLY_KEYWORDS & kwargs.keys()):
        raise TypeError(f"CuPy's {function.__name__} takes no {', '.join(refused)}")
    seen = []
    args, kwargs = _to_host(args, seen), {k: _to_host(v, seen) for k, v in kwargs.items()}
    with np.errstate(all="ignore"):  # a GPU raises no floating-point warnings
        return _to_device(function(*args, **kwargs), seen)


def array(values, dtype=None, copy=True, order="K"):
    if isinstance(values, ndarray):
        return _call(np.array, values, dtype, copy=copy or None, order=order)
    return ndarray(np.array(values, dtype, order=order))


def asarray(values, dtype=None, order=None):
    return array(values, dtype, copy=False, order=order or "K")


def asnumpy(values):
    return values.get() if isinstance(values, ndarray) else np.asarray(values)


def __getattr__(name):
    if name in SHARED:
        return getattr(np, name)
    if name in UFUNCS:
        return _Ufunc(getattr(np, name))
    if name in CREATORS or name in FUNCTIONS:
        return lambda *args, **kwargs: _call(getattr(np, name), *args, **kwargs)
    raise AttributeError(f"The stand-in for cupy has no {name!r}. If CuPy has it, list it there.")
