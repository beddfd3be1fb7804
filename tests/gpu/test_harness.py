import numpy as np
import pytest

import layerkit as lk
from layerkit import functions as F
from layerkit import links as L


class Product(lk.Function):
    signature = "a: ... n, b: ... n"

    def __init__(self, sign=1):
        self.sign = sign

    def forward(self, inputs):
        a, b = inputs
        assert isinstance(a, self.xp.ndarray)
        assert self.xp is not np, "the harness must run the layer where its inputs are"
        return a * b

    def backward(self, inputs, grad_outputs):
        a, b = inputs
        (gy,) = grad_outputs
        return gy * b, self.sign * gy * a


def normal(cupy, *shape):
    return cupy.asarray(lk.rng().standard_normal(shape, dtype=np.float32))


@pytest.fixture(params=["check_gradients", "check_layer"])
def check(request):
    return getattr(lk, request.param)


def test_tells_a_right_backward_from_a_wrong_one(cupy, check):
    a, b = normal(cupy, 2, 3), normal(cupy, 2, 3)
    assert check(Product(), a, b).verdict == "pass"
    report = check(Product(sign=-1), a, b, raises=False)
    assert (report.verdict, list(report.wrong)) == ("fail", [1])


@pytest.mark.slow
def test_leaves_a_link_on_its_device(cupy, check):
    model = lk.Sequential(L.Linear(None, 2), L.Dropout(0.3), L.BatchNorm1d(2, affine=False))
    x = normal(cupy, 5, 2)
    assert check(model.to_device("cuda"), x).verdict == "pass"
    assert isinstance(model(x).data, cupy.ndarray)


def test_takes_integer_inputs(cupy, check):
    assert check(F.cross_entropy, normal(cupy, 3, 4), cupy.asarray([0, 3, 1])).verdict == "pass"


def test_finds_a_write_into_an_input_without_a_read_only_flag(cupy):
    class Overwriting(lk.Function):
        def forward(self, inputs):
            (x,) = inputs
            x *= 2
            return x + 1

        def backward(self, inputs, grad_outputs):
            return 2 * grad_outputs[0]

    x = cupy.ones((2, 3))
    assert lk.check_layer(Overwriting(), x, raises=False).verdict == "fail"
    assert (x.get() == 1).all()
