import numpy as np
import pytest

import layerkit as lk

jax = pytest.importorskip("jax")
jnp, stop_gradient = jax.numpy, jax.lax.stop_gradient

X = jnp.array(np.random.default_rng(0).standard_normal((3, 2)), "float32")


def truncated(x):
    return jax.lax.scan(lambda h, row: (stop_gradient(h) * row, h + row), x[0], x)


@pytest.mark.parametrize(
    "layer",
    [
        jax.jit(lambda x: x + stop_gradient(jnp.round(x) - x)),
        jax.vmap(lambda x: x * jax.tree.map(stop_gradient, [x])[0]),
        truncated,
        lambda x: jnp.linalg.solve(x.T @ x + jnp.eye(2), x[0]) * stop_gradient(x),
    ],
)
def test_a_deliberate_stop_passes_with_a_note(layer):
    before = layer(X)
    (note,) = lk.check_gradients(layer, X).notes
    assert note.check == "stop-gradient"
    assert "test_stops.py" in note.location
    assert jax.tree.all(jax.tree.map(np.array_equal, layer(X), before))


def test_an_input_without_any_gradient_still_fails():
    report = lk.check_gradients(lambda x, w: x * stop_gradient(w), X, X + 1, raises=False)
    assert report.wrong == [1]


def test_what_a_rules_forward_stops_is_no_excuse():
    @jax.custom_jvp
    def half_done(x):
        return x + jnp.sin(stop_gradient(x))

    half_done.defjvp(lambda primals, tangents: (half_done(*primals), tangents[0]))
    assert lk.check_gradients(lambda x: half_done(x) * stop_gradient(x), X, raises=False).wrong == [
        0
    ]


def test_a_surrogate_is_given_jaxs_arrays():
    @jax.custom_jvp
    def spike(x):
        return jnp.sign(x)

    spike.defjvp(lambda primals, tangents: (spike(*primals), tangents[0] * jnp.cos(primals[0])))
    lk.check_gradients(spike, X, surrogate=jnp.sin)
    assert lk.check_gradients(spike, X, surrogate=jnp.tanh, raises=False).wrong == [0]
