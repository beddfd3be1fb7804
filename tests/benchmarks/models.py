"""What it costs to check whole models, and to explain a failure on a large array."""

import numpy as np

import layerkit as lk
from layerkit import functions as F
from layerkit import links as L
from tests.benchmarks.layers import normal
from tests.benchmarks.worker import peak_bytes


class Stack(lk.Link):
    """Residual layers, so that no gradient vanishes however many there are."""

    def __init__(self, depth, width):
        super().__init__()
        self.layers = [L.Linear(width, width) for _ in range(depth)]

    def forward(self, x):
        for layer in self.layers:
            x = x + F.tanh(layer(x))
        return x


def tensors(count):
    lk.seed(0)
    model, x = Stack(count // 2, 8), normal(4, 8)
    return lambda: lk.check_gradients(model, x)


def _torch():
    import torch

    from tests.benchmarks import networks

    torch.manual_seed(0)
    lk.check_layer(torch.nn.Tanh(), torch.ones(1))  # what is loaded on first use does not count
    return torch, networks


def _encoder(width):
    torch, _ = _torch()
    return torch.nn.TransformerEncoderLayer(4 * width, 4, 8 * width), torch.randn(2, 8, 4 * width)


def encoder(check, head_width):
    module, x = _encoder(head_width)
    return lambda: getattr(lk, check)(module, x)


def encoder_by_gradcheck(head_width):
    import torch

    module, x = _encoder(head_width)
    names, parameters = zip(*module.double().named_parameters(), strict=True)

    def call(x, *values):
        torch.default_generator.manual_seed(0)  # for the same dropout in each call
        return torch.func.functional_call(module, dict(zip(names, values, strict=True)), x)

    inputs = x.double().requires_grad_(), *parameters
    torch.autograd.gradcheck(call, inputs, fast_mode=True)  # it imports much on first use
    return lambda: torch.autograd.gradcheck(call, inputs, fast_mode=True)


def llama(width):
    torch, networks = _torch()
    module, ids = networks.Llama(width), torch.randint(16, (2, 5))
    return lambda: lk.check_layer(module, ids)


def mamba(width):
    torch, networks = _torch()
    module, x = networks.Mamba(width), torch.randn(2, 5, width)
    return lambda: lk.check_layer(module, x)


def rms_norm(kind):
    torch, networks = _torch()
    module, x = networks.RMSNorm(8, casts=kind == "casts"), torch.randn(2, 5, 8)
    return lambda: lk.check_layer(module, x)


def _resnet(width):
    torch, networks = _torch()
    return networks.resnet18(width), torch.randn(2, 3, 32, 32)


def resnet(width):
    module, x = _resnet(width)
    return lambda: lk.check_gradients(module, x)


def resnet_pass(width):
    module, x = _resnet(width)
    module, x = module.double(), x.double().requires_grad_()

    def both_ways():
        module.zero_grad()
        module(x).sum().backward()
        return x.grad

    return both_ways


class WrongTanh(lk.Function):
    def __init__(self, fault):
        self.fault = fault

    def forward(self, inputs):
        return np.tanh(inputs[0])

    def backward(self, inputs, grad_outputs):
        y = np.tanh(inputs[0])
        return grad_outputs[0] * (2 * (1 - y**2) if self.fault == "scale" else 1 - y)


def diagnosis(fault, side):
    x = normal(side, side)

    def diagnose():
        report = lk.check_gradients(WrongTanh(fault), x, raises=False)
        assert report.verdict == "fail"
        return report

    return diagnose


def diagnosis_memory(fault, side):
    diagnosis(fault, 2)()  # what is loaded on first use does not count
    return peak_bytes(diagnosis(fault, side))
