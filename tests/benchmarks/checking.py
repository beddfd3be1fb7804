"""What the harness costs."""

import numpy as np

import layerkit as lk
from layerkit import links as L
from tests.benchmarks.layers import both_ways, normal
from tests.benchmarks.worker import peak_bytes


class Tanh(lk.Function):
    calls = 0

    def forward(self, inputs):
        Tanh.calls += 1
        return np.tanh(inputs[0])

    def backward(self, inputs, grad_outputs):
        return grad_outputs[0] / np.cosh(inputs[0]) ** 2


def forward_calls(size):
    Tanh.calls = 0
    lk.check_gradients(Tanh(), normal(size))
    return Tanh.calls


def memory(size):
    forward_calls(1)  # what is loaded on first use does not count
    return peak_bytes(lambda: forward_calls(size))


def linear(size, batch):
    link, x = L.Linear(size, size), normal(batch, size)
    return lambda: lk.check_gradients(link, x)


def gradcheck(size, batch):
    import torch

    arrays = normal(batch, size), normal(size, size) * size**-0.5, normal(size)
    inputs = [torch.from_numpy(array).double().requires_grad_() for array in arrays]
    torch.autograd.gradcheck(torch.sin, inputs[2])  # it imports much on first use
    return lambda: torch.autograd.gradcheck(torch.nn.functional.linear, inputs)


def float64_pass(size, batch):
    link, x = L.Linear(size, size, dtype=np.float64), normal(batch, size).astype(np.float64)
    return both_ways(link, lk.Variable(x), x, link.parameters())


def contract():
    return lambda: lk.check_layer(L.Linear)


def torch_contract():
    import torch

    module, x = torch.nn.LayerNorm(4), torch.from_numpy(normal(3, 4))
    return lambda: lk.check_layer(module, x)


def jax_contract():
    import jax

    x = jax.numpy.asarray(normal(3, 4))
    return lambda: lk.check_layer(lambda x: x * jax.nn.softmax(x), x)
