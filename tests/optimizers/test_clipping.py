import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import layerkit as lk
from layerkit import links as L
from layerkit.errors import GraphError


def with_gradient(values, dtype=np.float32):
    parameter = lk.Parameter(np.zeros(np.shape(values), dtype))
    parameter.grad = np.array(values, dtype)
    return parameter


@pytest.mark.parametrize("norm_type", [1, 2, 3.5, math.inf, "inf"])
@pytest.mark.parametrize("max_norm", [0, 0.5, 100, math.inf])
def test_matches_pytorch(max_norm, norm_type):
    torch = pytest.importorskip("torch")
    rng = np.random.default_rng(0)
    ours = [with_gradient(rng.standard_normal(shape)) for shape in [(3, 4), (), (5,)]]
    theirs = [torch.zeros(p.shape, requires_grad=True) for p in ours]
    for p, twin in zip(ours, theirs, strict=True):
        twin.grad = torch.tensor(p.grad)
    norm = lk.clip_grad_norm(iter([*ours, lk.Parameter(1.0)]), max_norm, norm_type)
    assert_allclose(norm, torch.nn.utils.clip_grad_norm_(theirs, max_norm, norm_type), 1e-6)
    for p, twin in zip(ours, theirs, strict=True):
        assert isinstance(p.grad, np.ndarray)
        assert_allclose(p.grad, twin.grad.numpy(), 1e-6, strict=True)


@pytest.mark.parametrize(("dtype", "scale"), [("f2", 1e4), ("f4", 1e30), ("f8", 1e200)])
def test_squares_that_would_overflow(dtype, scale):
    p = with_gradient([3 * scale, 4 * scale], dtype)
    assert_allclose(lk.clip_grad_norm(p, 1e-3), 5 * scale, 1e-3)
    assert_allclose(p.grad, np.array([6e-4, 8e-4], dtype), 1e-3, strict=True)


def test_a_tied_parameter_counts_once_and_an_empty_one_not_at_all():
    p = with_gradient([3, 4])
    assert lk.optimizers.clip_grad_norm([p, p, with_gradient([])], 1) == pytest.approx(5)
    assert_allclose(p.grad, [0.6, 0.8], 1e-6)


@pytest.mark.parametrize("bad", [math.inf, math.nan])
def test_a_norm_that_is_not_finite(bad):
    parameters = [with_gradient([1.0]), with_gradient([bad])]
    with pytest.raises(GraphError, match="cannot be clipped"):
        lk.clip_grad_norm(parameters, 1, error_if_nonfinite=True)
    assert_array_equal(parameters[0].grad, [1])
    assert_array_equal(lk.clip_grad_norm(parameters, 1), bad)


def test_wrong_calls():
    link = L.Linear(2, 2)
    with pytest.raises(TypeError, match=r"link\.parameters\(\)"):
        lk.clip_grad_norm(link, 1)
    with pytest.raises(ValueError, match="max_norm is 0 or more"):
        lk.clip_grad_norm(link.parameters(), -1)
    with pytest.warns(UserWarning, match="used before"):
        assert lk.clip_grad_norm(iter([]), 1) == 0
