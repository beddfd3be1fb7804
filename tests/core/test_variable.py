import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import layerkit as lk
from layerkit.errors import DeviceError, GraphError
from tests.core.helpers import leaf


def test_conversions():
    x = leaf([[1.5, 2.5]], np.float32)
    assert (x.shape, x.ndim, x.size, len(x), x.dtype) == ((1, 2), 2, 2, 1, np.float32)
    assert (f"{x.sum():.2f}", float(x.sum()), x[0, 1].item()) == ("4.00", 4, 2.5)
    assert_array_equal(np.asarray(x), x.data, strict=True)
    assert_array_equal(x > 2, [[False, True]])
    assert repr(x) == "Variable([[1.5, 2.5]], dtype=float32)"


def add_in_place(x):
    array = np.zeros(2)
    array += x


@pytest.mark.parametrize(
    "use", [np.exp, np.sum, np.add.reduce, lambda x: np.concatenate([x, x]), add_in_place]
)
def test_numpy_does_not_drop_the_gradient(use):
    with pytest.raises(TypeError, match="drop the gradient"):
        use(leaf([1, 2]))


def test_integers_never_need_a_gradient():
    labels = lk.Variable(np.arange(3))
    labels.requires_grad = True
    assert not labels.requires_grad
    assert not leaf([1]).astype(int).requires_grad


def test_detach_shares_the_values_and_stops_the_gradient():
    x = leaf(3)
    (x * x.detach()).backward()
    assert x.grad == 3
    assert x.detach().data is x.data


def test_backward_needs_a_fitting_upstream_gradient():
    x = leaf([1, 2], np.float32)
    with pytest.raises(GraphError, match=r"\.sum\(\)\.backward"):
        (x * 2).backward()
    with pytest.raises(GraphError, match=r"\(3,\).*\(2,\)"):
        (x * 2).backward(np.ones(3))
    (x * 2).backward([1, 10])
    assert_array_equal(x.grad, np.float32([2, 20]), strict=True)


def test_a_device_that_cannot_be_used(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(DeviceError, match="needs CuPy"):
        lk.to_device(np.ones(1), "cuda")
    with pytest.raises(DeviceError, match="Unknown device 'gpu'"):
        lk.Link().to_device("gpu")


def test_a_variable_where_an_array_is_needed_points_to_its_data():
    with pytest.raises(lk.InputError, match=r"got a Variable.*\.data"):
        lk.Variable(leaf([1.0]))


def test_a_tensor_with_a_gradient_points_to_the_bridge():
    torch = pytest.importorskip("torch")
    with pytest.raises(lk.InputError, match=r"input 0 \(x\).*to_torch"):
        lk.links.Linear(3, 2)(torch.ones(3, requires_grad=True))


def test_requires_grad_returns_the_variable():
    x = lk.Variable([1.0], requires_grad=False)
    assert x.requires_grad_() is x
    assert x.requires_grad
    assert not x.requires_grad_(False).requires_grad
    with pytest.raises(lk.InputError, match="astype"):
        lk.Variable([1]).requires_grad_()
