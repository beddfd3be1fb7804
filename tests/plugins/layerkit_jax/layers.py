"""The layers that several test files share."""

import numpy as np
import pytest

import layerkit as lk

jax = pytest.importorskip("jax")
jnp = jax.numpy


def product_with(backward):
    """Return ``y = x * gain`` as a custom_vjp with this backward."""

    @jax.custom_vjp
    def product(x, gain):
        return x * gain

    product.defvjp(lambda x, gain: (x * gain, (x, gain)), backward)
    return product


def averaging_backward(saved, gy):
    x, gain = saved
    return gy * gain, (gy * x).mean(0)


right = product_with(lambda saved, gy: (gy * saved[1], (gy * saved[0]).sum(0)))
averaging = product_with(averaging_backward)


def point(dtype="float32"):
    rng = np.random.default_rng(0)
    return [jnp.asarray(rng.standard_normal(shape), dtype) for shape in [(3, 4), 4]]


def summary(layer, *inputs):
    report = lk.check_gradients(layer, *inputs, raises=False)
    return report.verdict, set(report.wrong), {finding.cause for finding in report.findings}
