"""Every bundled layer under ``vmap``, ``grad`` and ``create_graph``, against layerkit's engine."""

import numpy as np
import pytest

import layerkit as lk
import layerkit_torch
from tests.plugins.bridged import Problem
from tests.plugins.cases import CASES

torch = pytest.importorskip("torch")


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_first_and_second_derivatives(name):
    problem = Problem(name)
    layer = layerkit_torch.to_torch(problem.layer)

    def loss(point):
        params, args, kwargs = problem.filled(point, torch.from_numpy)
        if isinstance(problem.layer, lk.Link):
            result = torch.func.functional_call(layer, params, args, kwargs)
        else:
            result = layer(*args, **kwargs)
        return problem.loss(result, torch.from_numpy)

    def penalty(point):
        first, value = torch.func.grad_and_value(loss)(point)
        return sum((g * g).sum() for g in first), [value, *first]

    batch = [torch.from_numpy(np.stack([x, x / 2])) for x in problem.point]
    second, rest = torch.vmap(torch.func.grad(penalty, has_aux=True), randomness="same")(batch)
    assert {y.dtype for y in [*rest, *second]} == {getattr(torch, problem.dtype)}
    for i in range(2):
        expected = problem.expected([x[i].numpy() for x in batch])
        problem.assert_close([y[i].detach() for y in [*rest, *second]], expected)
