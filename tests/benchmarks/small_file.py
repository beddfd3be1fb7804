"""A target for ``layerkit check``."""

import numpy as np

import layerkit as lk


class Sine(lk.Function):
    signature = "x: batch n"

    def forward(self, inputs):
        return np.sin(inputs[0])

    def backward(self, inputs, grad_outputs):
        return grad_outputs[0] * np.cos(inputs[0])
