"""The layer that the tests of `to_torch` and `to_jax` share."""

import numpy as np

import layerkit as lk


class Gate(lk.Function):
    """Gives two float outputs and an integer one."""

    calls = 0

    def forward(self, inputs):
        x, w = inputs
        Gate.calls += 1
        self.t = np.tanh(x)
        return self.t * w, x * x, np.argmax(x)

    def backward(self, inputs, grad_outputs):
        (x, w), (ga, gb, _) = inputs, grad_outputs
        return ga * w * (1 - self.t**2) + 2 * x * gb, ga * self.t
