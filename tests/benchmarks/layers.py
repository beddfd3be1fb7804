"""Single layers, forward and backward. Each step returns the input's gradient."""

import numpy as np


def normal(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def both_ways(layer, x, gy, parameters=()):
    leaves = [x, *parameters]

    def step():
        for leaf in leaves:
            leaf.grad = None
        layer(x).backward(gy)
        return x.grad

    return step


def tensors(x, gy):
    import torch

    return torch.from_numpy(x).requires_grad_(), torch.from_numpy(gy)


def call_in_layerkit():
    import layerkit as lk

    class Square(lk.Function):
        signature = "x: ... n"

        def forward(self, inputs):
            (x,) = inputs
            return x * x

        def backward(self, inputs, grad_outputs):
            (x,), (gy,) = inputs, grad_outputs
            return 2 * x * gy

    return both_ways(Square(), lk.Variable(normal(4)), normal(4))


def call_in_torch():
    import torch

    class Square(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x * x

        @staticmethod
        def backward(ctx, gy):
            (x,) = ctx.saved_tensors
            return 2 * x * gy

    return both_ways(Square.apply, *tensors(normal(4), normal(4)))


def call_in_jax():
    import jax

    square = jax.custom_vjp(lambda x: x * x)
    square.defvjp(lambda x: (x * x, x), lambda x, gy: (2 * x * gy,))
    step, x = jax.jit(jax.grad(lambda x: square(x).sum())), jax.numpy.asarray(normal(4))
    return lambda: step(x).block_until_ready()


def linear_in_jax(side, size):
    """A jitted Linear(size, size) on a batch of 100. The side "wrapped" is layerkit's."""
    import jax

    import layerkit as lk
    from layerkit_jax import to_jax

    def native(params, x):
        return x @ params["weight"].T + params["bias"]

    wrapped, params = to_jax(lk.links.Linear(size, size, initial_weight=normal(size, size)))
    apply = wrapped if side == "wrapped" else native
    x, gy = jax.numpy.asarray(normal(2, 100, size))

    @jax.jit
    def step(params, x, gy):
        y, pullback = jax.vjp(apply, params, x)
        return y, *pullback(gy)

    return lambda: jax.block_until_ready(step(params, x, gy))[-1]


def conv_in_layerkit():
    import layerkit as lk

    conv = lk.links.Conv2d(32, 64, 3, padding=1)
    conv.weight.assign(normal(64, 32, 3, 3))
    x = lk.Variable(normal(32, 32, 28, 28))
    return both_ways(conv, x, normal(32, 64, 28, 28), conv.parameters())


def conv_in_torch():
    import torch

    conv = torch.nn.Conv2d(32, 64, 3, padding=1)
    conv.weight.data = torch.from_numpy(normal(64, 32, 3, 3))
    x, gy = tensors(normal(32, 32, 28, 28), normal(32, 64, 28, 28))
    return both_ways(conv, x, gy, conv.parameters())
