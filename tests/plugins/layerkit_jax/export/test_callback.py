import os
import subprocess
import sys
from functools import partial

import numpy as np
import pytest

jax = pytest.importorskip("jax")

from layerkit_jax._export import _callback  # noqa: E402


@pytest.mark.parametrize("call", [_callback.on_buffers, _callback.through_transfers])
def test_every_bit_arrives_and_returns(call):
    arrays = [
        np.array([[1 + 2.0**-40, 3]]),
        np.array([2**40 + 1]),
        np.zeros((1, 0)),
        np.array([[True, False]]),
        np.array([1.5], jax.numpy.bfloat16),
    ]
    with jax.enable_x64():
        specs = [jax.ShapeDtypeStruct(x.shape[1:], x.dtype) for x in arrays]
        found = jax.jit(jax.vmap(partial(call, lambda *given: given, specs)))(*arrays)
    for y, x in zip(found, arrays, strict=True):
        np.testing.assert_array_equal(np.asarray(y), x, strict=True)


ON_ONE_CORE = """
import os
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
import jax, layerkit as lk, layerkit_jax

apply, params = layerkit_jax.to_jax(lk.links.Linear(1000, 1000))
step = jax.jit(jax.grad(lambda params, x: jax.numpy.tanh(apply(params, jax.numpy.sin(x))).sum()))
for i in range(3):
    jax.block_until_ready(step(params, jax.numpy.ones((500, 1000)) + i))
"""


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs Linux")
def test_large_arrays_do_not_hang_a_machine_with_one_core():
    subprocess.run([sys.executable, "-c", ON_ONE_CORE], check=True, timeout=120)
