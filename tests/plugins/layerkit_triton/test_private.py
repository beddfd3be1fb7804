"""Each test fails if Triton drops, or changes, a private name that the bridge uses."""

import inspect

import numpy as np
import pytest

pytest.importorskip("torch")
tl = pytest.importorskip("triton.language")

from layerkit_triton import _private  # noqa: E402

#: The first parameters of each function that is replaced. Its wrapper takes them by position.
PARAMETERS = {
    "LAUNCH": ["self", "args_dev", "kwargs"],
    "COMPILED_LAUNCH": ["self", "args"],
    "TO_HOST": ["self", "args_dev", "kwargs"],
    "CONVERT": ["arg"],
    "PATCH_LANGUAGE": ["fn"],
    "SANITIZE_OVERFLOW": ["self", "lhs", "rhs"],
    "BENCHMARK": ["self", "args", "config"],
    "COMPARE_AND_SWAP": ["self", "ptr"],
    "BFLOAT16": ["self"],
    "INTEGER_TO_POINTER": ["self"],
}
HOOKS = [name for name, value in vars(_private).items() if isinstance(value, _private.Hook)]


def parameters_of(hook):
    return list(inspect.signature(getattr(hook.owner, hook.name)).parameters)


@pytest.mark.parametrize("name", HOOKS)
def test_a_replaced_function_takes_what_its_wrapper_does(name):
    expected = PARAMETERS[name]
    assert parameters_of(getattr(_private, name))[: len(expected)] == expected


@pytest.mark.parametrize("hook", _private.ACCESSES, ids=lambda hook: hook.name)
def test_an_access_has_its_pointers_and_its_mask_in_their_places(hook):
    _, pointers_at, mask_at = _private.ACCESSES[hook]
    _, *parameters = parameters_of(hook)
    assert parameters[pointers_at] in ("ptr", "ptrs")
    assert parameters[mask_at] == "mask"


@pytest.mark.parametrize(("dtype", "width"), [(tl.float64, 8), (tl.float16, 2), (tl.int1, 1)])
def test_pointers_tell_the_width_of_an_element(dtype, width):
    pointers = _private.interpreter.TensorHandle(np.zeros(2, np.uint64), tl.pointer_type(dtype))
    assert _private.width_of(pointers) == width


def test_an_executor_tells_its_kernels_name_and_parameters():
    def scale(x, n):
        pass

    executor = _private.LAUNCH.owner(scale, ["x", "n"], (1,))
    assert (_private.kernel_name(executor), _private.parameter_names(executor)) == (
        "scale",
        ["x", "n"],
    )


def test_pointers_can_be_given_other_addresses():
    kind = tl.pointer_type(tl.int32)
    pointers = _private.interpreter.TensorHandle(np.zeros(2, np.uint64), kind)
    moved = _private.with_addresses(pointers, np.array([4, 8]))
    assert (_private.lanes_of(moved).tolist(), moved.dtype) == ([4, 8], kind)


def test_booleans_become_a_mask():
    mask = _private.mask_of(np.array([True, False]))
    assert (mask.data.tolist(), mask.dtype) == ([True, False], tl.int1)


def test_a_python_float_becomes_a_float32():
    scalar = _private.float32_scalar(0.1)
    assert (scalar.dtype, scalar.handle.data.item()) == (tl.float32, float(np.float32(0.1)))


def test_a_numpy_function_gives_a_value_of_the_language():
    x = _private.float32_scalar(4.0)
    root, is_nan = _private.elementwise(np.sqrt, x), _private.elementwise(np.isnan, x)
    assert (root.dtype, root.handle.data.item()) == (tl.float32, 2.0)
    assert (is_nan.dtype, is_nan.handle.data.item()) == (tl.int1, False)
