"""A derived input at which forward is ill-conditioned fails no layer, unless backward is NaN."""

import numpy as np
import pytest

import layerkit as lk


class Snake(lk.Function):
    """At a large log_rate, one rounding of x moves the sine through many periods."""

    signature = "x: n, log_rate: n"
    factor = 1

    def forward(self, inputs):
        x, log_rate = inputs
        return x + np.sin(np.exp(log_rate / 2) * x)

    def backward(self, inputs, grad_outputs):
        (x, log_rate), (gy,) = inputs, grad_outputs
        rate = np.exp(log_rate / 2)
        g_angle = gy * np.cos(rate * x) * rate
        return gy + g_angle, g_angle * x / 2


class WrongForLargeX(Snake):
    def backward(self, inputs, grad_outputs):
        gx, g_rate = super().backward(inputs, grad_outputs)
        return gx * (abs(inputs[0]) < 20), g_rate


class Standardise(lk.Function):
    """Equal elements make forward very sensitive, and backward divide 0 by 0."""

    signature = "x: n"

    def forward(self, inputs):
        (x,) = inputs
        return (x - x.mean()) / (x.std() + 1e-8)

    def backward(self, inputs, grad_outputs):
        (x,), (gy,) = inputs, grad_outputs
        centred, scale = x - x.mean(), x.std() + 1e-8
        return (gy - gy.mean()) / scale - centred * (gy * centred).mean() / scale**2 / x.std()


@pytest.mark.parametrize(
    ("cls", "verdict"), [(Snake, "pass"), (WrongForLargeX, "fail"), (Standardise, "fail")]
)
def test_only_a_slope_that_cannot_be_measured_is_passed_over(cls, verdict):
    with np.errstate(all="ignore"):
        assert lk.check_layer(cls, raises=False).verdict == verdict
