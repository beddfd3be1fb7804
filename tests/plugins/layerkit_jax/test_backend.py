from functools import partial

import numpy as np
import pytest

import layerkit as lk
from tests.checks.twins import only
from tests.plugins.layerkit_jax.layers import (
    averaging,
    averaging_backward,
    point,
    product_with,
    right,
    summary,
)

jax = pytest.importorskip("jax")
jnp = jax.numpy


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_a_custom_vjp_is_judged_in_every_dtype(dtype):
    lk.check_gradients(right, *point(dtype))
    assert summary(averaging, *point(dtype)) == ("fail", {1}, {"scale"})


@pytest.mark.parametrize("wrap", [jax.jit, lambda f: lambda x, gain: jnp.sin(f(x, gain))])
def test_so_is_a_function_that_uses_one(wrap):
    lk.check_gradients(wrap(right), *point())
    assert summary(wrap(averaging), *point()) == ("fail", {1}, {"scale"})


def test_a_report_shows_the_users_names_and_line():
    text = str(lk.check_gradients(averaging, *map(np.asarray, point()), raises=False))
    assert "product: wrong gradient for input gain (4,)" in text
    assert f"layers.py:{averaging_backward.__code__.co_firstlineno}" in text


def test_products_are_in_full_precision():
    seen = set()

    def layer(x):
        seen.add(jax.config.jax_default_matmul_precision)
        return jnp.sin(x)

    lk.check_gradients(layer, point()[1])
    assert "highest" in seen
    assert jax.config.jax_default_matmul_precision is None


def test_64_bits_are_used_and_the_setting_is_left_alone():
    slightly = product_with(lambda s, gy: (gy * s[1] * (1 + 1e-5), (gy * s[0]).sum(0)))
    inputs = [np.asarray(x, np.float64) for x in point()]
    assert summary(slightly, *inputs)[:2] == ("fail", {0})
    assert jnp.zeros(1).dtype == jnp.float32


def test_a_wrong_shape_is_diagnosed_and_a_wrong_count_explained():
    unsummed = product_with(lambda saved, gy: (gy * saved[1], gy * saved[0]))
    assert summary(unsummed, *point()) == ("fail", {1}, {"shape"})
    with pytest.raises(lk.CheckFailed, match="must return a tuple of 2"):
        lk.check_gradients(product_with(lambda saved, gy: gy), *point())


def test_static_arguments_and_pytrees_keep_their_positions():
    @partial(jax.custom_vjp, nondiff_argnums=(0,))
    def layer(factor, index, params, x):
        return {"y": factor * params["w"] * x + params["b"], "index": index}

    def backward(factor, saved, cotangents):
        (w, x), gy = saved, cotangents["y"]
        return None, {"w": factor * gy * x, "b": gy}, -factor * gy * w

    layer.defvjp(lambda *args: (layer.fun(*args), (args[2]["w"], args[3])), backward)
    w, b, x = point()[0]
    assert summary(layer, 2.0, jnp.arange(2), {"w": w, "b": b}, x) == ("fail", {3}, {"sign"})


def test_a_default_argument_and_a_custom_jvp():
    @jax.custom_jvp
    def scaled(x, factor=3.0):
        return factor * x

    scaled.defjvp(lambda primals, tangents: (scaled(*primals), -primals[1] * tangents[0]))
    assert summary(scaled, point()[1]) == ("fail", {0}, {"sign"})


@pytest.mark.parametrize(("slope", "verdict"), [(1, "pass"), (0, "fail")])
def test_a_straight_through_estimator_is_judged_by_its_surrogate(slope, verdict):
    rounded = jax.custom_vjp(lambda x: jnp.round(x))
    rounded.defvjp(lambda x: (jnp.round(x), None), lambda _, gy: (slope * gy,))
    rounded.surrogate_forward = lambda x: x
    assert summary(rounded, point()[1])[0] == verdict


def test_a_constant_is_not_checked():
    x, gain = point()
    lk.check_gradients(averaging, x, lk.Variable(np.asarray(gain), requires_grad=False))


def test_a_random_layer_passes():
    def dropout(key, x):
        return x * jax.random.bernoulli(key, 0.5, x.shape)

    lk.check_gradients(dropout, jax.random.key(0), point()[0])


def test_code_that_only_runs_in_float32_is_still_judged():
    x, gain = point()
    lk.check_gradients(lambda y: jax.lax.mul(y, gain), gain)
    assert summary(lambda g: jax.lax.mul(averaging(x, g), x), gain)[:2] == ("fail", {0})


@pytest.mark.slow
def test_the_contract_reaches_jax_code():
    lk.check_layer(lambda x, gain: right(x, gain) + jnp.zeros(4), *point())

    @jax.custom_vjp
    def take(x, index):
        return x[index]

    take.defvjp(
        lambda x, index: (x[index], (x, index)),
        lambda saved, gy: (jnp.zeros_like(saved[0]).at[saved[1]].set(gy), None),
    )
    report = lk.check_layer(take, point()[1], jnp.array([0, 3, 1]), raises=False)
    assert {finding.check for finding in report.findings} == {"repeated-indices"}


@pytest.mark.slow
def test_a_nan_that_jit_would_simplify_away_is_found():
    def shares(x, mask):
        gates = jax.numpy.exp(x) * mask.astype(x.dtype)
        total = gates.sum(-1, keepdims=True)
        return jax.numpy.where(total > 0, gates / total, 0)

    x, mask = jax.numpy.arange(6.0).reshape(2, 3) / 5, jax.numpy.ones((2, 3), bool)
    assert [finding.cause for finding in only("masks", shares, x, mask).findings] == ["nan"]
