"""The layers that several test files share."""

import pytest

import layerkit as lk

torch = pytest.importorskip("torch")
nn = torch.nn


def product_with(backward):
    """Return ``y = x * gain`` as an autograd.Function with this backward."""

    class Gain(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, gain):
            ctx.save_for_backward(x, gain)
            return x * gain

        @staticmethod
        def backward(ctx, gy):
            return backward(*ctx.saved_tensors, gy)

    return Gain


Right = product_with(lambda x, gain, gy: (gy * gain, (gy * x).sum(0)))
Averaging = product_with(lambda x, gain, gy: (gy * gain, (gy * x).mean(0)))
Writing = product_with(lambda x, gain, gy: ((gy * x).sum(0), gy.mul_(gain))[::-1])


class GainModule(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.gain = function, nn.Parameter(torch.randn(4))

    def forward(self, x):
        return self.function.apply(x, self.gain)


def point(dtype=torch.float32):
    return torch.randn(3, 4).to(dtype), torch.randn(4).to(dtype)


def summary(report):
    return report.verdict, set(report.wrong), {finding.cause for finding in report.findings}


def failed_checks(layer, *inputs):
    return {finding.check for finding in lk.check_layer(layer, *inputs, raises=False).findings}
