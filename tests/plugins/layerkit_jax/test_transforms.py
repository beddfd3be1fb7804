"""Second derivatives, ``custom_vmap`` and complex numbers."""

import numpy as np
import pytest

import layerkit as lk
from tests.checks.twins import only

jax = pytest.importorskip("jax")
jnp = jax.numpy

X = np.linspace(-1, 1.2, 6, dtype="float32").reshape(2, 3)


def sine_with(slope):
    sine = jax.custom_vjp(lambda x: jnp.sin(x))
    sine.defvjp(lambda x: (jnp.sin(x), x), lambda x, gy: (gy * slope(x),))
    return sine


@pytest.mark.parametrize(
    ("slope", "verdict"),
    [(jnp.cos, "pass"), (lambda x: jax.lax.stop_gradient(jnp.cos(x)), "fail")],
    ids=["right", "stopped"],
)
def test_a_wrong_second_derivative_is_a_note_and_under_order_2_a_failure(slope, verdict):
    report = only("second-order", sine_with(slope), X)
    assert (report.verdict, bool(report.notes)) == ("pass", verdict == "fail")
    assert lk.check_gradients(sine_with(slope), X, order=2, raises=False).verdict == verdict


def test_complex_gradients_follow_jaxs_convention():
    z = (X + 0.5j * X[::-1]).astype("complex64")
    assert lk.check_gradients(sine_with(jnp.cos), z, order=2).verdict == "pass"
    as_in_pytorch = sine_with(lambda z: jnp.conj(jnp.cos(z)))
    (finding,) = lk.check_gradients(as_in_pytorch, z, raises=False).findings
    assert finding.cause == "conjugate"
    lk.check_gradients(jnp.abs, jnp.asarray(z))
    lk.check_gradients(jnp.fft.rfft, jnp.asarray(X))


@pytest.mark.parametrize(("axis", "verdict"), [(1, "pass"), (0, "fail")])
def test_a_custom_vmap_must_give_what_a_loop_does(axis, verdict):
    running = jax.custom_batching.custom_vmap(lambda x: jnp.cumsum(x, 0))
    running.def_vmap(lambda size, is_batched, x: (jnp.cumsum(x, axis), True))
    layer = jax.custom_vjp(lambda x: running(x))
    layer.defvjp(lambda x: (running(x), None), lambda _, gy: (jnp.cumsum(gy[::-1], 0)[::-1],))
    assert only("vmap", layer, X).verdict == verdict
