"""The bridge to JAX, on a GPU. There is no stand-in for this."""

import pytest

import layerkit as lk
from tests.plugins.layerkit_jax.layers import averaging, point, right, summary

jax = pytest.importorskip("jax")
jnp = jax.numpy
pytestmark = pytest.mark.gpu


@pytest.fixture(autouse=True)
def _needs_a_gpu():
    if jax.default_backend() != "gpu":
        pytest.skip("JAX finds no GPU")


def normal(*shape):
    return jnp.asarray(lk.rng().standard_normal(shape, dtype="float32"))


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_a_custom_vjp_is_judged_in_every_dtype(dtype):
    lk.check_gradients(right, *point(dtype))
    assert summary(averaging, *point(dtype)) == ("fail", {1}, {"scale"})


def test_a_matrix_product_passes():
    report = lk.check_layer(lambda x, w: jnp.tanh(x @ w / 8), normal(32, 64), normal(64, 64))
    assert report.verdict == "pass"


def test_a_sum_in_no_fixed_order_passes():
    groups = jnp.arange(4096) % 4
    report = lk.check_gradients(lambda x: jax.ops.segment_sum(x, groups, 4), normal(4096))
    assert report.verdict == "pass"
