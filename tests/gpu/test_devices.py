import sys

import numpy as np
import pytest

import layerkit as lk
from layerkit import links as L
from layerkit.errors import DeviceError
from tests.gpu import stand_in


def test_a_link_moves_there_and_back(cupy):
    link = L.BatchNorm1d(2)
    link(np.eye(2, dtype=np.float32)).sum().backward()
    before = link.state_dict()
    link.to_device("cuda")
    assert {type(a) for a in (link.weight.data, link.weight.grad, *link.buffers())} == {
        cupy.ndarray
    }
    np.testing.assert_equal(link.to_device("cpu").state_dict(), before)


def test_mixed_devices_name_the_input_that_stayed_behind(cupy):
    with pytest.raises(DeviceError, match=r"weight\) is on cpu.*to_device"):
        L.Linear(2, 2)(cupy.ones(2))
    with pytest.raises(DeviceError, match=r"x\) is on cpu.*to_device"):
        L.Linear(2, 2).to_device("cuda")(np.ones(2))
    with pytest.raises(DeviceError, match="on cpu"):
        lk.Variable(cupy.ones(2)) + np.ones(2)


@pytest.mark.parametrize("culprit", ["forward", "backward"])
def test_a_result_made_with_numpy_points_to_xp(cupy, culprit):
    class Careless(lk.Function):
        def forward(self, inputs):
            return (np if culprit == "forward" else self.xp).ones(2)

        def backward(self, inputs, grad_outputs):
            return np.zeros(2)

    with pytest.raises(DeviceError, match=rf"Careless\.{culprit}.*self\.xp"):
        Careless()(lk.Variable(cupy.ones(2))).sum().backward()


def test_a_variable_prints_but_is_never_copied_back_silently(cupy):
    x = lk.Variable(cupy.asarray([1.5, 2.0]))
    assert "1.5" in repr(x)
    assert f"{x.sum():.1f}" == "3.5"
    with pytest.raises(DeviceError, match="to_device"):
        np.asarray(x)


def test_missing_cupy_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    link = L.Linear(2, 2)
    with pytest.raises(DeviceError, match="pip install cupy"):
        link.to_device("cuda")
    assert link(np.ones(2)).shape == (2,)


def test_cupy_without_a_gpu_says_so(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", stand_in)
    monkeypatch.setattr(stand_in, "is_available", lambda: False)
    with pytest.raises(DeviceError, match="no GPU"):
        lk.to_device(np.ones(2), "cuda")


def test_an_unknown_device_lists_the_known_ones():
    with pytest.raises(DeviceError, match='"cpu" or "cuda"'):
        L.Linear(2, 2).to_device("gpu")
