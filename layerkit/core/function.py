"""Function: a layer's maths, as a forward and a backward on arrays."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy import ndarray

from ..errors import DeviceError, InputError
from . import mistakes, randomness
from .arrays import Array, Arrays, Gradients, Outputs, read_only
from .devices import array_module, is_array, on_gpu
from .grad_mode import mode
from .graph import Node
from .signature import Signature, parse
from .variable import Variable, as_array, values_of

#: One Variable or, from a layer with several outputs, a tuple of them to unpack.
Result: TypeAlias = "Variable | Any"

_new = object.__new__


class _OnFirstUse:
    """Makes ``self.rng`` when it is first read. The call's attribute then hides this."""

    def __get__(self, call: Function | None, owner: type) -> np.random.Generator:
        if call is None:
            return self  # type: ignore[return-value]
        generator = np.random.default_rng(randomness.rng().integers(2**63, size=2))
        call.__dict__["rng"] = generator
        return generator


class Function:
    """The maths of a layer: subclass it, and write ``forward`` and ``backward``.

    Each call runs on its own shallow copy of the instance. What ``forward`` stores on ``self`` is
    there in ``backward``, and one instance can be used many times in one graph.

    A subclass may also define ``surrogate_forward(self, inputs)``, the function that ``backward``
    claims to differentiate, and a classmethod ``examples(rng)`` that yields what to check.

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
            f"{type(self).__name__} needs a backward(self, inputs, grad_outputs)."
        )

    def check_type_forward(self, inputs: Arrays) -> None:
        """Raise ``lk.InputError`` for inputs that break a rule beyond the signature."""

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
            inputs += tuple([kwargs.pop(name, None) for name in names[len(inputs) :]])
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
        if self._has_slots:
            call = copy.copy(self)
            state = call.__dict__
        else:
            call = _new(type(self))
            state = call.__dict__  # written directly, so that a frozen dataclass works
            state.update(self.__dict__)

        signature = None if self.signature is None else parse(self.signature)
        if signature is not None:
            inputs += (None,) * (len(signature.names) - len(inputs))
        else:
            while inputs and inputs[-1] is None:
                inputs = inputs[:-1]

        recording, ordinary = mode.recording, True
        views, needs_grad = [], []
        sources: list[Variable | None] = []
        for value in inputs:
            source = None
            if isinstance(value, Variable):
                if recording and value._requires_grad:
                    source = value
                value = value.data
            if type(value) is ndarray and (source is not None or value.dtype.kind in "fiub"):
                value = value.view()
                value.setflags(False)  # type: ignore[call-arg]  # the keyword is slower
            elif value is not None:
                ordinary = False
            views.append(value)
            sources.append(source)
            needs_grad.append(source is not None)
        state["needs_grad"] = tuple(needs_grad)
        arrays = Arrays(views if ordinary else call._convert(views))

        if signature is not None:
            signature.check(type(self).__name__, arrays)
        node = Node(call, arrays, sources) if True in needs_grad else None
        method = "check_type_forward"
        try:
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
            return call._wrap(result, node)
        outputs = tuple([call._wrap(output, node) for output in result])
        return outputs[0] if len(outputs) == 1 else outputs

    def _wrap(self, output: Any, node: Node | None) -> Variable:
        """Make the Variable for the next output of this call."""
        if type(output) is ndarray and self.xp is np:
            output = output.view()
            output.setflags(False)
        else:
            output = self._convert_output(output)
        dtype = output.dtype
        variable = _new(Variable)  # __init__ would check again what is known here
        variable.data = output
        variable.grad = variable._node = None
        variable._requires_grad = False
        if dtype.kind != "f":
            if dtype.kind not in "iub":
                raise mistakes.not_an_array(self, "forward", output)
        elif node is not None:
            variable._node, variable._index, variable._requires_grad = node, len(node.outputs), True
        if node is not None:
            node.outputs.append((output.shape, dtype))
        return variable

    def _convert_output(self, output: Any) -> Array:
        if isinstance(output, (np.generic, float, int)):
            output = self.xp.asarray(output)
        if not is_array(output):
            raise mistakes.not_an_array(self, "forward", output)
        if array_module(output) is not self.xp:
            raise DeviceError(
                f"{type(self).__name__}.forward returned an array on another device than its "
                "inputs. Make arrays with self.xp."
            )
        return read_only(self.xp.asarray(output))

    def _convert(self, values: Sequence[Any]) -> list[Array | None]:
        """Turn numbers and lists into arrays, and settle which device the call runs on."""
        arrays = [value for value in map(values_of, values) if is_array(value)]
        if any(map(on_gpu, arrays)):
            if not all(map(on_gpu, arrays)):
                strays = [i for i, value in enumerate(values) if isinstance(value, ndarray)]
                raise DeviceError(
                    f"{type(self).__name__}: {mistakes.input_name(self, strays[0])} is on cpu and "
                    "another input is on cuda. Move the link with link.to_device(...), and arrays "
                    "with lk.to_device(array, ...)."
                )
            self.__dict__["xp"] = array_module(arrays[0])
        floats = [array.dtype for array in arrays if array.dtype.kind == "f"]
        specs = () if self.signature is None else parse(self.signature).inputs
        converted: list[Array | None] = []
        for position, value in enumerate(values):
            if value is None:
                converted.append(None)
                continue
            try:
                array = as_array(value)
            except InputError as error:
                name = mistakes.input_name(self, position)
                raise InputError(f"{type(self).__name__}, {name}: {error}") from None
            # A bare number takes the arrays' precision, so that float32 stays float32.
            real = position < len(specs) and specs[position].kind in (None, "float")
            kinds = "fiu" if real else "f"
            if floats and not is_array(value) and not array.ndim and array.dtype.kind in kinds:
                array = array.astype(np.result_type(*floats))
            converted.append(read_only(self.xp.asarray(array)))
        return converted
