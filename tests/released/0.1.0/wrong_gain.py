import layerkit as lk


class Gain(lk.Function):
    signature = "x: ... n, gain: n"

    def forward(self, inputs):
        x, gain = inputs
        return x * gain

    def backward(self, inputs, grad_outputs):
        x, gain = inputs
        (gy,) = grad_outputs
        return gy * gain, (gy * x).reshape(-1, gain.size).mean(axis=0)
