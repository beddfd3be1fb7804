"""Each test fails if JAX drops, or changes, a private name that the bridge uses."""

import inspect
from functools import partial

import pytest

jax = pytest.importorskip("jax")

from layerkit_jax import _private  # noqa: E402


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def scale(factor, x):
    return factor * x


def scale_backward(factor, saved, gy):
    return factor, saved, gy


scale.defvjp(lambda factor, x: (factor * x, "saved"), scale_backward)


@jax.custom_jvp
def double(x):
    return 2 * x


@double.defjvp
def double_jvp(primals, tangents):
    return 2 * primals[0], 2 * tangents[0]


def test_a_function_tells_its_rule_and_its_static_arguments():
    assert _private.backward_of(scale) is scale_backward
    assert _private.backward_of(double) is double_jvp
    assert (_private.static_positions(scale), _private.static_positions(double)) == ((0,), ())


def test_the_two_halves_can_be_called_directly():
    assert _private.raw_gradients(scale, (3.0, 1.0), "upstream") == (3.0, "saved", "upstream")


def test_calls_are_intercepted_for_a_block():
    def on_call(function, call, args, kwargs):
        return 10 * call(*args, **kwargs)

    with _private.intercepting(on_call):
        assert (scale(3.0, 1.0), double(x=1.0)) == (30, 20)
    assert (scale(3.0, 1.0), double(1.0)) == (3, 2)


def test_a_stopped_or_unused_input_is_not_differentiated():
    function = jax.jit(lambda a, b, c: a * jax.lax.stop_gradient(b))
    assert _private.differentiated_inputs(function, [1.0, 2.0, 3.0]) == [True, False, False]


def test_a_rules_forwards_are_found():
    assert [f.__name__ for f in _private.forwards_of(scale)] == ["scale", "<lambda>"]
    assert [f.__name__ for f in _private.forwards_of(double)] == ["double"]


def test_stop_gradient_is_intercepted_for_a_block():
    with _private.after_stop_gradient(lambda x: x + 1):
        assert jax.value_and_grad(jax.lax.stop_gradient)(1.0) == (2, 0)
    assert jax.lax.stop_gradient(1.0) == 1


def test_the_users_functions_are_found_inside_equinoxs_wrappers():
    eqx = pytest.importorskip("equinox")
    with_vjp, with_jvp = eqx.filter_custom_vjp(abs), eqx.filter_custom_jvp(abs)
    with_vjp.def_fwd(min)
    with_vjp.def_bwd(max)
    with_jvp.def_jvp(max)
    assert _private.forwards_of(with_vjp.fn_wrapped) == [abs, min]
    assert _private.forwards_of(with_jvp.fn) == [abs]
    assert _private.backward_of(with_vjp.fn_wrapped) is _private.backward_of(with_jvp.fn) is max


def test_the_users_function_is_found_inside_a_custom_gradient():
    assert _private.wrapped_functions(jax.custom_gradient(abs)) == [abs, abs]
    assert _private.wrapped_functions(scale) == _private.wrapped_functions(jax.nn.relu) == []


def test_an_export_traces_inside_the_block():
    setting, seen = jax.make_user_context("outside"), []
    export = jax.export.export
    function = jax.jit(lambda x: seen.append(setting.value) or x)
    with _private.around_export(lambda: setting("inside")):
        export(function)(1.0)
    export(function)(1.0)
    assert seen == ["inside", "outside"]


@pytest.mark.slow
def test_a_pallas_kernel_is_traced_below_a_frame_of_pallas():
    from jax.experimental import pallas

    def is_inside():
        return any(_private.is_pallas(found.frame) for found in inspect.stack(0))

    seen = [is_inside()]
    shape = jax.ShapeDtypeStruct((4,), "float32")
    jax.eval_shape(pallas.pallas_call(lambda y: seen.append(is_inside()), out_shape=shape))
    assert seen == [False, True]


def test_a_value_is_known_under_grad_but_not_under_jit_or_vmap():
    seen = []

    def look(x):
        seen.append(_private.known_value(x))
        return x

    two = jax.numpy.full((), 2.0)
    look(two), jax.grad(look)(two), jax.jit(look)(two), jax.vmap(look)(two[None])
    assert seen == [2, 2, None, None]
