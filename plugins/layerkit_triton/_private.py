"""Every use of the interpreter's insides, each behind a name of ours.

Triton promises none of them. ``test_private.py`` fails if one is dropped or takes other arguments,
and ``test_launches.py`` runs real kernels through them.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import triton.language as tl
from triton.language import semantic
from triton.runtime import autotuner, interpreter
from triton.runtime.jit import JITFunction

import layerkit as lk

InterpreterError = interpreter.InterpreterError


class Hook(NamedTuple):
    """The function ``owner.name``, which is replaced while the interpreter is mended."""

    owner: Any
    name: str


_BUILDER = interpreter.InterpreterBuilder

#: ``(executor, *args, **kwargs)`` runs a kernel over its grid.
LAUNCH = Hook(interpreter.GridExecutor, "__call__")
#: Launches a kernel that was defined for a GPU.
COMPILED_LAUNCH = Hook(JITFunction, "run")
#: ``(executor, args, kwargs)`` returns the arguments as the kernel gets them, on the CPU.
TO_HOST = Hook(interpreter.GridExecutor, "_init_args_hst")
#: Converts one argument to a value of the language.
CONVERT = Hook(interpreter, "_implicit_cvt")
#: ``(kernel)`` makes the language's functions run on NumPy, at each call of a kernel or a helper.
PATCH_LANGUAGE = Hook(interpreter, "_patch_lang")
#: Computes each integer sum again in 64 bits, for an assertion that the interpreter never makes.
SANITIZE_OVERFLOW = Hook(semantic.TritonSemantic, "binary_op_sanitize_overflow_impl")
#: Times one configuration of an autotuned kernel.
BENCHMARK = Hook(autotuner.Autotuner, "_bench")
#: Is called whenever a kernel makes a value of that dtype.
BFLOAT16 = Hook(_BUILDER, "get_bf16_ty")
#: Makes a pointer of an integer, which may then point anywhere.
INTEGER_TO_POINTER = Hook(_BUILDER, "create_int_to_ptr")
#: ``(builder, pointers, ...)`` is the one access to memory that has no mask.
COMPARE_AND_SWAP = Hook(_BUILDER, "create_atomic_cas")
#: Each other access: its verb, and the positions of its pointers and mask after ``self``.
ACCESSES = {
    Hook(_BUILDER, "create_masked_load"): ("reads", 0, 1),
    Hook(_BUILDER, "create_masked_store"): ("writes", 0, 2),
    Hook(_BUILDER, "create_atomic_rmw"): ("writes", 1, 3),
}


def kernel_name(executor: Any) -> str:
    """Name the kernel that an executor launches."""
    return str(executor.fn.__name__)


def parameter_names(executor: Any) -> list[str]:
    """Name that kernel's parameters."""
    return list(executor.arg_names)


def lanes_of(handle: Any) -> lk.Array:
    """Return the addresses of pointers, or the booleans of a mask."""
    return handle.data  # type: ignore[no-any-return]


def width_of(pointers: Any) -> int:
    """Return the bytes of what each pointer points at."""
    return max(int(pointers.get_element_ty().primitive_bitwidth) // 8, 1)


def with_addresses(pointers: Any, addresses: lk.Array) -> Any:
    """Return pointers of the same type to other addresses."""
    return interpreter.TensorHandle(addresses.astype(pointers.data.dtype), pointers.dtype)


def mask_of(lanes: lk.Array) -> Any:
    """Return booleans as the mask of an access."""
    return interpreter.TensorHandle(np.ascontiguousarray(lanes), tl.int1)


def float32_scalar(value: float) -> Any:
    """Return a Python float as a compiled kernel gets it."""
    handle = interpreter.TensorHandle(np.array([value], np.float32), tl.float32)
    return tl.tensor(handle, tl.float32)


def elementwise(function: Callable[..., Any], *args: Any) -> Any:
    """Apply a function of NumPy arrays to values of the language, as ``libdevice`` would."""
    tensors = [interpreter.interpreter_semantic.to_tensor(arg) for arg in args]
    arrays = [tensor.handle.data for tensor in tensors]
    result = np.asarray(function(*arrays))
    widest = max(tensors, key=lambda tensor: tensor.handle.data.size)
    floats = [tensor for tensor in tensors if tensor.dtype.is_floating()] or tensors
    like = max(floats, key=lambda tensor: tensor.dtype.primitive_bitwidth)
    if result.dtype == bool:
        dtype = tl.int1
    else:
        dtype, result = like.dtype, result.astype(like.handle.data.dtype)
    kind = tl.block_type(dtype, list(result.shape)) if widest.type.is_block() else dtype
    return tl.tensor(interpreter.TensorHandle(result, dtype), kind)
