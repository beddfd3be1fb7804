"""A derived backward beside a hand-written one. Each step is one backward, on the same forward."""

import numpy as np

import layerkit as lk
from layerkit.deriving.verifying import compiled


class RMSNorm(lk.Function):
    signature = "x: batch n, gain: n"

    def forward(self, inputs):
        x, gain = inputs
        self.inverse = 1 / np.sqrt((x * x).mean(axis=-1, keepdims=True) + 1e-5)
        self.normed = x * self.inverse
        return self.normed * gain

    def backward(self, inputs, grad_outputs):
        (_, gain), (gy,) = inputs, grad_outputs
        g = gy * gain
        gx = self.inverse * (g - self.normed * (g * self.normed).mean(axis=-1, keepdims=True))
        return gx, (gy * self.normed).sum(axis=0)


class MaskedLinear(lk.Function):
    signature = "x: batch in, weight: out in, bias: out, mask: bool out in"

    def forward(self, inputs):
        x, weight, bias, mask = inputs
        return x @ (weight * mask).T + bias

    def backward(self, inputs, grad_outputs):
        (x, weight, _, mask), (gy,) = inputs, grad_outputs
        return gy @ (weight * mask), (gy.T @ x) * mask, gy.sum(axis=0), None


def backward_of(name, kind):
    rng = np.random.default_rng(0)
    x, gy, weight = rng.standard_normal((3, 512, 512), np.float32)
    cls, inputs = {
        "rms-norm": (RMSNorm, (x, weight[0])),
        "masked-linear": (MaskedLinear, (x, weight, weight[0], weight > 0)),
    }[name]
    backward = compiled(lk.derive(cls), cls) if kind == "derived" else cls.backward
    call = cls()
    call.forward(inputs)
    return lambda: backward(call, inputs, (gy,))[0]
