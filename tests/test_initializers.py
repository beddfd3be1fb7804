import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import layerkit as lk
from layerkit import initializers as init

SHAPE = (200, 50, 2)  # fan_in 100, fan_out 400
VARIANCES = [
    (init.Normal(0.5), 0.25),
    (init.Uniform(3), 3),
    (init.LeCunNormal(), 1 / 100),
    (init.LeCunUniform(2), 4 / 100),
    (init.GlorotNormal(), 2 / 500),
    (init.GlorotUniform(), 2 / 500),
    (init.HeNormal(), 2 / 100),
    (init.HeNormal(mode="fan_out"), 2 / 400),
    (init.KaimingUniform(a=math.sqrt(5)), 1 / 300),
    (init.Orthogonal(), 1 / 200),
]


def filled(initializer, shape=SHAPE, dtype=np.float32):
    array = np.empty(shape, dtype)
    initializer(array)
    return array


@pytest.mark.parametrize(("initializer", "variance"), VARIANCES)
def test_the_distribution_and_the_seed(initializer, variance):
    lk.seed(3)
    values, std = filled(initializer), math.sqrt(variance)
    assert values.var() == pytest.approx(variance, rel=0.04)
    assert abs(values.mean()) < 0.03 * std
    is_uniform = "Uniform" in type(initializer).__name__
    assert (abs(values).max() <= 1.0001 * math.sqrt(3) * std) == is_uniform
    assert not np.array_equal(filled(initializer), values)
    lk.seed(3)
    assert_array_equal(filled(initializer), values)


@pytest.mark.parametrize("shape", [(3, 5), (5, 3), (4, 2, 3)])
def test_orthogonal(shape):
    matrix = filled(init.Orthogonal(2), shape, float).reshape(shape[0], -1)
    assert_allclose(np.linalg.svd(matrix, compute_uv=False), 2)


@pytest.mark.parametrize("initializer", [init.HeNormal(), init.Orthogonal()])
def test_an_empty_weight(initializer):
    assert filled(initializer, (3, 0)).shape == (3, 0)


def test_constant_and_a_parameter_as_the_target():
    p = lk.Parameter(np.zeros((2, 2)))
    init.Constant(np.eye(2))(p)
    assert_array_equal(p.data, np.eye(2))
    with pytest.raises(lk.InputError, match=r"\(2,\).*\(2, 2\)"):
        init.Constant([1, 2])(p)


def test_mistakes():
    with pytest.raises(lk.InputError, match="two axes"):
        init.fans((3,))
    with pytest.raises(lk.InputError, match="fractions"):
        filled(init.Normal(), dtype=int)
    with pytest.raises(TypeError, match=r"HeNormal\(\)"):
        init.as_initializer(init.HeNormal)


def test_the_bounds_are_pytorchs():
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    for ours, theirs in [
        (init.HeUniform(0.2), torch.nn.init.kaiming_uniform_(torch.empty(SHAPE), 0.2)),
        (init.GlorotUniform(2), torch.nn.init.xavier_uniform_(torch.empty(SHAPE), 2)),
    ]:
        assert filled(ours).max() == pytest.approx(theirs.max().item(), rel=2e-3)
