"""Every bundled layer under ``jit``, ``vmap`` and two ``grad``s, against layerkit's engine."""

import numpy as np
import pytest

import layerkit as lk
import layerkit_jax
from tests.plugins.bridged import Problem
from tests.plugins.cases import CASES

jax = pytest.importorskip("jax")


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_first_and_second_derivatives(name):
    problem = Problem(name)

    def loss(point):
        params, args, kwargs = problem.filled(point, jax.numpy.asarray)
        if isinstance(problem.layer, lk.Link):
            result = layerkit_jax.to_jax(problem.layer)[0](params, *args, **kwargs)
        else:
            result = layerkit_jax.to_jax(problem.layer)(*args, **kwargs)
        return problem.loss(result, np.asarray)

    def penalty(point):
        value, first = jax.value_and_grad(loss)(point)
        return sum((g * g).sum() for g in first), [value, *first]

    batch = [np.stack([x, x / 2]) for x in problem.point]
    with jax.enable_x64(problem.dtype == "float64"):
        second, rest = jax.jit(jax.vmap(jax.grad(penalty, has_aux=True)))(batch)
    assert {y.dtype.name for y in [*rest, *second]} == {problem.dtype}
    for i in range(2):
        expected = problem.expected([np.array(x[i]) for x in batch])
        problem.assert_close([np.asarray(y)[i] for y in [*rest, *second]], expected)
