import numpy as np

import layerkit as lk


def leaf(values, dtype=np.float64):
    return lk.Variable(np.array(values, dtype))


class Gain(lk.Function):
    signature = "x: ... n, gain: n"

    def forward(self, inputs):
        x, gain = inputs
        return x * gain

    def backward(self, inputs, grad_outputs):
        x, gain = inputs
        (gy,) = grad_outputs
        return gy * gain, lk.unbroadcast(gy * x, gain.shape)
