"""Fixed examples, and the finite differences that label the cases."""

import copy

import numpy as np
import torch

import layerkit as lk


def require(condition, message):
    if not condition:
        raise ValueError(message)


def normal(*shape, seed=0, dtype=np.float64):
    """The same arguments always give the same values."""
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def uniform(low, high, *shape, seed=0):
    return np.random.default_rng([seed, *shape]).uniform(low, high, shape)


def tensor(array):
    """A tensor with PyTorch's usual dtypes."""
    result = torch.tensor(np.asarray(array))
    return result.float() if result.is_floating_point() else result


def randn(*shape, seed=0):
    return tensor(normal(*shape, seed=seed))


def positive_definite(n):
    a = normal(n, n)
    return a @ a.T / n + np.eye(n)


def as_tuple(result):
    return tuple(result) if isinstance(result, tuple | list) else (result,)


def matches_differences(vjp, inputs, reference=None, tolerance=1e-5, step=1e-6):
    """Whether each float input's gradient fits a central difference, in a random direction.

    ``vjp(arrays)`` returns the outputs, and a function from their gradients to a dict of the
    inputs' gradients. The differences are taken of ``reference``, where there is one.
    """
    arrays = [np.asarray(a) for a in inputs]
    outputs, pull_back = vjp(arrays)
    weights = [normal(*y.shape, seed=90 + i) for i, y in enumerate(outputs)]

    def loss(index, move):
        moved = [a + move if i == index else a for i, a in enumerate(arrays)]
        ys, _ = (reference or vjp)(moved)
        return sum(np.vdot(w, y) for w, y in zip(weights, ys, strict=True))

    for index, gradient in pull_back(weights).items():
        move = normal(*arrays[index].shape, seed=70 + index)
        measured = (loss(index, step * move) - loss(index, -step * move)) / (2 * step)
        if not np.isclose(np.vdot(gradient, move), measured, rtol=tolerance, atol=1e-7):
            return False
    return True


def float_positions(arrays):
    return [i for i, a in enumerate(arrays) if a.dtype.kind == "f"]


def numpy_vjp(layer):
    def vjp(arrays):
        floats = float_positions(arrays)
        args = [lk.Variable(a) if i in floats else a for i, a in enumerate(arrays)]
        ys = as_tuple(layer(*args))

        def pull_back(weights):
            gys = [w.astype(y.dtype) for w, y in zip(weights, ys, strict=True)]
            grads = lk.grad(ys, [args[i] for i in floats], gys)
            return dict(zip(floats, grads, strict=True))

        return [y.data for y in ys], pull_back

    return vjp


def torch_vjp(layer):
    """A module is copied for each call, so that each starts from the same state."""

    def vjp(arrays):
        floats = float_positions(arrays)
        args = [torch.from_numpy(a).requires_grad_(i in floats) for i, a in enumerate(arrays)]
        if isinstance(layer, torch.nn.Module):
            call = copy.deepcopy(layer).to(args[floats[0]].dtype)
        else:
            call = getattr(layer, "apply", layer)
        ys = as_tuple(call(*args))

        def pull_back(weights):
            loss = sum((y * torch.from_numpy(w)).sum() for w, y in zip(weights, ys, strict=True))
            grads = torch.autograd.grad(loss, [args[i] for i in floats], materialize_grads=True)
            return {i: g.numpy() for i, g in zip(floats, grads, strict=True)}

        return [y.detach().numpy() for y in ys], pull_back

    return vjp


def numpy_agrees(layer, *inputs, reference=None, **settings):
    reference = reference and numpy_vjp(reference)
    return matches_differences(numpy_vjp(layer), inputs, reference, **settings)


def torch_agrees(layer, *inputs, reference=None, **settings):
    reference = reference and torch_vjp(reference)
    return matches_differences(torch_vjp(layer), inputs, reference, **settings)


def seeded(module_class):
    """Return a maker of a PyTorch module that always draws the same parameters."""

    def make():
        with torch.random.fork_rng():
            torch.manual_seed(0)
            return module_class()

    return make
