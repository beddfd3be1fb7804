"""Function: a layer's maths, as a forward and a backward on arrays."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from ..errors import DeviceError, GraphError, InputError
from . import mistakes, randomness
from .arrays import Array, Arrays, Gradients, Outputs, read_only
from .devices import array_module, is_array, on_gpu
from .grad_mode import mode
from .graph import Node
from .signature import Signature, parse
from .variable import Variable, as_array, values_of

#: One Variable or, from a layer with several outputs, a tuple of them to unpack.
Result: TypeAlias = "Variable | Any"


class _OnFirstUse:
    """Makes ``self.rng`` when it is first read. The call's attribute then hides this."""

    def __get__(self, call: Function | None, owner: type) -> np.random.Generator:
        if call is None:
            return self  # type: ignore[return-value]
        seed = randomness.rng().integers(2**63, size=2)
        generator = np.random.default_rng(seed)
        _set(call, "rng", generator)
        if "needs_grad" in vars(call):  # else it is the instance, whose calls will all share this
            _set(call, "_rng_seed", seed)
        return generator


class Function:
    """The maths of a layer: subclass it, and write ``forward`` and ``backward``.

    Each call runs on its own shallow copy of the instance. What ``forward`` stores on ``self`` is
    there in ``backward``, and one instance can be used many times in one graph.

    For the checks, a subclass may also define:

    - ``reference_forward(self, inputs)``, a plain version that ``forward`` must agree with;
    - ``surrogate_forward(self, inputs)``, the function that ``backward`` claims to differentiate;
    - a classmethod ``examples(rng)``, which yields what to check.

    Attributes:
        signature: The inputs' names and axes, such as ``"x: ... n, gain: n"``. Optional.
        needs_grad: One bool per input. ``backward`` may return None where it is False.
        rng: The call's ``numpy.random.Generator``, made on first use. It follows ``lk.seed``.
        xp: The inputs' array module: NumPy, or CuPy on a GPU.
    """

    signature: str | None = None
    needs_grad: tuple[bool, ...] = ()
    rng = _OnFirstUse()
    xp: Any = np
    _has_slots = False
    _rng_seed: Any = None

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls._has_slots = cls._has_slots or bool(vars(cls).get("__slots__"))
        if cls.signature is not None and not isinstance(cls.signature, property):
            Signature(cls.signature)  # a mistake in it shows where the class is defined

    def forward(self, inputs: Arrays) -> Outputs:
        """Compute the outputs from the tuple ``inputs``, whose arrays are read-only."""
        raise NotImplementedError(f"{type(self).__name__} needs a forward(self, inputs).")

    def backward(self, inputs: Arrays, grad_outputs: Arrays) -> Gradients:
        """Return one gradient per input, of that input's shape, or None for zero."""
        raise NotImplementedError(
            f"{type(self).__name__} needs a backward(self, inputs, grad_outputs).\n"
            f"To derive one from forward: {mistakes.derive_command(type(self), '--write')}"
        )

    def check_type_forward(self, inputs: Arrays) -> None:
        """Raise ``lk.InputError`` for inputs that break a rule beyond the signature."""

    def replay_rng(self) -> np.random.Generator:
        """Return a generator that repeats ``forward``'s draws from ``self.rng``, in their order.

        With it, ``backward`` can make a mask again, and ``forward`` need not keep that.
        """
        if self._rng_seed is None:
            raise GraphError(
                f"{type(self).__name__} cannot repeat its draws: forward has made none, or the "
                "instance has an rng of its own. Seed it with lk.seed, or keep the draws on self."
            )
        return np.random.default_rng(self._rng_seed)

    @classmethod
    def apply(cls, *args: Any, **kwargs: Any) -> Result:
        """Construct and call.

        The signature's inputs bind first, by position or name, and the rest goes to the
        constructor. Without a signature, positional arguments are inputs and keywords settings.
        """
        if not isinstance(cls.signature, str):
            return cls(**kwargs)(*args)
        names = parse(cls.signature).names
        inputs, settings = args[: len(names)], args[len(names) :]
        if kwargs:
            for name in names[: len(inputs)]:
                if name in kwargs:
                    raise TypeError(f"{cls.__name__} got the input {name} twice.")
            inputs += tuple(kwargs.pop(name, None) for name in names[len(inputs) :])
        if (settings or kwargs) and cls.__init__ is object.__init__:
            extra = ", ".join(kwargs) or f"{len(args)} arguments"
            raise TypeError(f"{cls.__name__} takes only {', '.join(names)}, but got {extra}.")
        try:
            function = cls(*settings, **kwargs)
        except TypeError as error:
            mistakes.explain_settings(error, cls, names)
            raise
        return function(*inputs)

    def __call__(self, *inputs: Any) -> Result:
        """Run ``forward`` on arrays or Variables, and record the call if a gradient is needed."""
        if mode.stops is not None:
            return mode.stops.call(self, inputs)
        signature = None if self.signature is None else parse(self.signature)
        inputs = _fit_optional_inputs(inputs, signature)
        values = [values_of(value) for value in inputs]
        sources = [value if _is_recorded(value) else None for value in inputs]

        call = _copy_for_call(self)
        _set(call, "needs_grad", tuple(source is not None for source in sources))
        _choose_device(call, values)
        arrays = _input_arrays(call, values)
        if signature is not None:
            signature.check(type(self).__name__, arrays)
        node = Node(self, call, arrays, sources) if any(call.needs_grad) else None

        method = "check_type_forward"
        try:
            if mode.references and hasattr(call, "reference_forward"):
                method = "reference_forward"
                result = call.reference_forward(arrays)
            else:
                call.check_type_forward(arrays)
                method = "forward"
                result = call.forward(arrays)
            if mode.watch is not None:
                result = mode.watch(call, arrays, result)
        except ValueError as error:
            mistakes.explain_write(error, call, "forward", arrays)
            raise
        except TypeError as error:
            mistakes.explain_arguments(error, call, method)
            raise

        if not isinstance(result, (tuple, list)):
            result = (result,)
        outputs = tuple(_output_variable(call, output, node) for output in result)
        return outputs[0] if len(outputs) == 1 else outputs


def _set(call: Function, name: str, value: Any) -> None:
    """Set an attribute, also on a Function that is a frozen dataclass."""
    object.__setattr__(call, name, value)


def _copy_for_call(function: Function) -> Function:
    """Return a shallow copy with every attribute.

    ``copy.copy`` is used only for slots, since it runs a class's hooks for pickling, which may
    leave attributes out.
    """
    if function._has_slots:
        return copy.copy(function)
    call = object.__new__(type(function))
    _set(call, "__dict__", vars(function).copy())
    return call


def _fit_optional_inputs(inputs: tuple[Any, ...], signature: Signature | None) -> tuple[Any, ...]:
    """Add a None for each input of the signature that is left out. With none, drop final Nones."""
    if signature is not None:
        missing = len(signature.names) - len(inputs)
        return inputs + (None,) * missing
    while inputs and inputs[-1] is None:
        inputs = inputs[:-1]
    return inputs


def _is_recorded(value: object) -> bool:
    """Say whether backward is to send a gradient to this input."""
    return mode.recording and isinstance(value, Variable) and value._requires_grad


def _choose_device(call: Function, values: Sequence[Any]) -> None:
    """Set ``call.xp`` to CuPy if the inputs are on the GPU. Refuse inputs on both devices."""
    gpu_arrays = [value for value in values if on_gpu(value)]
    if not gpu_arrays:
        return
    for position, value in enumerate(values):
        if isinstance(value, np.ndarray):
            raise DeviceError(
                f"{type(call).__name__}: {mistakes.input_name(call, position)} is on cpu and "
                "another input is on cuda. Move the link with link.to_device(...), and arrays "
                "with lk.to_device(array, ...)."
            )
    _set(call, "xp", array_module(gpu_arrays[0]))


def _input_arrays(call: Function, values: Sequence[Any]) -> Arrays:
    """Return the inputs, numbers and lists too, as read-only arrays on the call's device."""
    arrays: list[Array | None] = []
    for position, value in enumerate(values):
        if value is None:
            arrays.append(None)
            continue
        try:
            array = as_array(value)
        except InputError as error:
            name = mistakes.input_name(call, position)
            raise InputError(f"{type(call).__name__}, {name}: {error}") from None
        is_number = array.ndim == 0 and not is_array(value)
        if is_number and _stands_for_a_float(call, position, array):
            array = _in_precision_of(values, array)
        arrays.append(read_only(call.xp.asarray(array)))
    return Arrays(arrays)


def _stands_for_a_float(call: Function, position: int, number: Array) -> bool:
    """Say whether a bare number is a float, or an integer where the signature takes a float."""
    if number.dtype.kind == "f":
        return True
    if number.dtype.kind == "b" or call.signature is None:
        return False
    specs = parse(call.signature).inputs
    return position < len(specs) and specs[position].kind in (None, "float")


def _in_precision_of(values: Sequence[Any], number: Array) -> Array:
    """Give a bare number the dtype of the float arrays beside it, so that float32 stays float32."""
    dtypes = [value.dtype for value in values if is_array(value) and value.dtype.kind == "f"]
    return number.astype(np.result_type(*dtypes)) if dtypes else number


def _output_variable(call: Function, output: Any, node: Node | None) -> Variable:
    """Make the Variable for the call's next output, and record it in ``node``."""
    array = _output_array(call, output)
    variable = Variable(array, requires_grad=node is not None)
    if node is not None:
        if variable._requires_grad:  # an integer output has no gradient
            variable._node = node
            variable._index = len(node.outputs)
        node.outputs.append((array.shape, array.dtype))
    return variable


def _output_array(call: Function, output: Any) -> Array:
    """Return one result of ``forward`` as a read-only array, or say what is wrong with it."""
    if isinstance(output, (np.generic, float, int)):
        output = call.xp.asarray(output)
    if not is_array(output):
        raise mistakes.not_an_array(call, "forward", output)
    if array_module(output) is not call.xp:
        raise DeviceError(
            f"{type(call).__name__}.forward returned an array on another device than its "
            "inputs. Make arrays with self.xp."
        )
    array = read_only(call.xp.asarray(output))
    if array.dtype.kind not in "biuf":
        raise mistakes.not_an_array(call, "forward", array)
    return array
