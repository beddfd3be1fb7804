import numpy as np
import pytest

import layerkit as lk

jax = pytest.importorskip("jax")
eqx = pytest.importorskip("equinox")
jnp = jax.numpy

X = np.random.default_rng(0).standard_normal((4, 6)).astype(np.float32)


def status(layer, reference, *inputs):
    report = lk.check_gradients(layer, *inputs, reference=reference, raises=False)
    return report.outcomes[1].status


def test_a_module_gets_the_layers_weights():
    layer, reference = (eqx.nn.Linear(6, 3, key=jax.random.key(n)) for n in range(2))
    assert status(layer, reference, jnp.asarray(X[0])) == "pass"
    assert status(layer, lambda x: layer.weight @ x, jnp.asarray(X[0])) == "fail"


def test_a_reference_may_be_numpy_code():
    assert status(jnp.tanh, lambda x: np.tanh(np.asarray(x)), jnp.asarray(X)) == "pass"


def test_integer_outputs_are_compared():
    def layer(x):
        return {"y": jnp.sin(x), "index": x.argmax(-1)}

    x = jnp.asarray(X)
    assert status(layer, lambda x: {"index": (-x).argmin(-1), "y": jnp.sin(x)}, x) == "pass"
    assert status(layer, lambda x: {"index": x.argmin(-1), "y": jnp.sin(x)}, x) == "fail"


@pytest.mark.parametrize("make_key", [jax.random.key, jax.random.PRNGKey])
def test_another_use_of_the_key_is_inconclusive_and_another_formula_fails(make_key):
    def noisy(x, key):
        return x + jax.random.normal(key, x.shape, x.dtype)

    inputs = jnp.asarray(X), make_key(0)
    assert status(noisy, noisy, *inputs) == "pass"
    assert status(lambda x, key: noisy(2 * x, key), noisy, *inputs) == "fail"
    split = lambda x, key: noisy(x, jax.random.split(key)[0])  # noqa: E731
    assert status(split, noisy, *inputs) == "inconclusive"
