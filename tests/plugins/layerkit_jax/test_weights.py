"""The weights of a module that is a pytree are parameters."""

import types
from functools import partial

import numpy as np
import pytest

import layerkit as lk
from tests.plugins.layerkit_jax.layers import averaging, point, product_with, right

jax = pytest.importorskip("jax")
eqx = pytest.importorskip("equinox")
nnx = pytest.importorskip("flax.nnx")
jnp = jax.numpy

pytestmark = pytest.mark.slow
X, GAIN = point()


class EquinoxGain(eqx.Module):
    gain: jax.Array
    shift: jax.Array
    function: object = eqx.field(static=True)

    def __call__(self, x):
        return self.function(x, self.gain) + jax.lax.stop_gradient(self.shift)


class FlaxGain(nnx.Module):
    def __init__(self, function):
        self.function, self.gain = function, nnx.Param(GAIN)
        self.dropout = nnx.Dropout(0.3, rngs=nnx.Rngs(1))  # each call changes its state

    def __call__(self, x):
        return self.function(self.dropout(x), self.gain[...])


MODULES = {"equinox": lambda f: EquinoxGain(GAIN, GAIN, f), "flax": FlaxGain}
USES = {
    "itself": (lambda model: model, "gain"),
    "method": (lambda model: model.__call__, "gain"),
    "closure": (lambda model: lambda x: jnp.sin(model(x)), "model.gain"),
    "default": (lambda model: lambda x, net=model: net(x), "net.gain"),
    "partial": (lambda model: partial(lambda net, x: net(x), model), "gain"),
}


@pytest.mark.parametrize(
    ("module", "use"),
    [*(("equinox", use) for use in USES), ("flax", "itself"), ("flax", "closure")],
)
def test_a_wrong_weight_gradient_fails(module, use):
    wrap, name = USES[use]
    lk.check_gradients(wrap(MODULES[module](right)), X)
    (wrong,) = lk.check_gradients(wrap(MODULES[module](averaging)), X, raises=False).wrong
    assert wrong.endswith(name)


def forgetful_by_jvp():
    product = jax.custom_jvp(lambda x, gain: x * gain)
    product.defjvp(lambda primals, tangents: (product(*primals), tangents[0] * primals[1]))
    return product


@pytest.mark.parametrize(
    "forgetful", [product_with(lambda saved, gy: (gy * saved[1], None)), forgetful_by_jvp()]
)
def test_a_weight_gradient_that_the_rule_leaves_out_fails(forgetful):
    report = lk.check_gradients(MODULES["equinox"](forgetful), X, raises=False)
    assert [(f.wrong, f.cause) for f in report.findings] == [("gain", "missing")]


def scanned(model):
    def step(total, row):
        return total + model(total + row), None

    return lambda x: model(jax.lax.scan(step, jnp.zeros_like(x), x)[0])


def checkpointed(model):
    return jax.checkpoint(lambda x: model(x))


def partly_jitted(model):
    fast = jax.jit(lambda x: model(x))
    return lambda x: model(fast(x))


def on_an_object(model):
    holder = types.SimpleNamespace(models=[model])
    return lambda x: holder.models[0](x)


@pytest.mark.parametrize("wrap", [scanned, checkpointed, partly_jitted, on_an_object])
def test_a_module_in_a_traced_helper_is_checked_and_leaves_no_trace(wrap):
    layer = wrap(MODULES["equinox"](right))
    before = layer(X)
    lk.check_gradients(layer, X)
    np.testing.assert_array_equal(layer(X), before)
    (wrong,) = lk.check_gradients(wrap(MODULES["equinox"](averaging)), X, raises=False).wrong
    assert wrong.endswith("gain")


def test_a_weight_that_jax_cannot_differentiate_is_a_constant():
    class Tempered(eqx.Module):
        gain: np.ndarray
        temperature: jax.Array
        start: jax.Array

        def __call__(self, x):
            start = jax.lax.while_loop(lambda s: s < 3, lambda s: 2 * s, self.start)
            return x * self.gain * start / float(self.temperature)

    text = str(lk.check_gradients(Tempered(np.asarray(GAIN), jnp.array(2.0), jnp.array(1.0)), X))
    assert [line.split()[0] for line in text.splitlines()[1:]] == ["x", "gain"]


def test_a_mapped_module_has_its_weights_checked():
    model = eqx.nn.Linear(4, 2, key=jax.random.key(0))
    assert "weight" in str(lk.check_gradients(jax.vmap(model), X))


def test_batch_norm_passes_and_keeps_its_statistics():
    norm = nnx.BatchNorm(4, rngs=nnx.Rngs(0))
    text = str(lk.check_gradients(norm, X))
    assert [line.split()[0] for line in text.splitlines()[1:]] == ["x", "bias", "scale"]
    lk.check_layer(norm, X)
    np.testing.assert_array_equal(norm.mean[...], 0)
    assert norm.scale[...].dtype == jnp.float32


def test_a_module_may_be_given_numpy_arrays():
    assert lk.check_gradients(MODULES["equinox"](averaging), np.asarray(X), raises=False).wrong
