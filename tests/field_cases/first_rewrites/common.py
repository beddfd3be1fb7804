"""Makers of inputs, and the direct tests that label the pairs."""

import copy
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import torch

import layerkit as lk

# isort: split
from ..case import Pair


def normal(*shape, scale=1.0, shift=0.0):
    return (shift + scale * np.random.standard_normal(shape)).astype(np.float32)


def arrays(*shapes, dtype=np.float32, **spread):
    return lambda: tuple(normal(*shape, **spread).astype(dtype) for shape in shapes)


def tensors(*shapes, dtype=torch.float32, **spread):
    return lambda: tuple(torch.from_numpy(normal(*shape, **spread)).to(dtype) for shape in shapes)


def jax_arrays(*shapes, dtype=jnp.float32, **spread):
    return lambda: tuple(jnp.asarray(normal(*shape, **spread), dtype) for shape in shapes)


def padding_mask(batch, steps):
    """Return a mask in which each row keeps one step fewer than the last, and at least one."""
    return np.arange(steps) < np.maximum(steps - np.arange(batch), 1)[:, None]


def next_power_of_two(n):
    return 1 << max(n - 1, 0).bit_length()


def with_fixed_parameters(module):
    """Give a module values that depend only on the names and shapes of its parameters."""
    rng = np.random.default_rng(0)
    with torch.no_grad():
        for _, parameter in sorted(module.named_parameters()):
            parameter.copy_(torch.from_numpy(rng.normal(0, 0.5, parameter.shape)))
    return module


def widen(value):
    """Return a float array, or a layer with parameters, in float64; anything else as it is."""
    if isinstance(value, torch.nn.Module):
        return copy.deepcopy(value).double()
    if isinstance(value, lk.Link):
        link = copy.deepcopy(value)
        link.astype(np.float64)
        return link
    if torch.is_tensor(value):
        return value.double() if value.is_floating_point() else value
    if isinstance(value, np.ndarray | jax.Array) and jnp.issubdtype(value.dtype, jnp.floating):
        return value.astype(np.float64)
    return value


def evaluate(layer, inputs):
    """Return a layer's outputs as float64 arrays. Each call sees the same random numbers."""
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(0)
        outputs = jax.tree.leaves(layer(*inputs))
    return [np.asarray(y.double() if torch.is_tensor(y) else y).astype(float) for y in outputs]


def agrees(layer, reference, inputs, tolerance):
    """Compare with the float64 reference, relative to the largest element of each output."""
    got = evaluate(layer, inputs)
    with jax.enable_x64(True):
        wanted = evaluate(widen(reference), jax.tree.map(widen, inputs))
    return all(
        a.shape == b.shape and np.abs(a - b).max() <= tolerance * np.abs(b).max()
        for a, b in zip(got, wanted, strict=True)
    )


def maker(layer):
    if isinstance(layer, torch.nn.Module | lk.Link):
        return partial(copy.deepcopy, layer)
    return None if layer is None else lambda: layer


def rewrite(name, inputs, reference, right, wrong=None, witness=None, tolerance=1e-4):
    """Return a pair that is labelled by its reference, at the example and at ``witness``."""

    def is_sound(layer):
        return all(
            agrees(layer, reference, make(), tolerance) for make in (inputs, witness) if make
        )

    options = {"reference": reference}
    return Pair(name, "forward", inputs, maker(right), maker(wrong), is_sound, options=options)


def claim(name, inputs, right, wrong=None, witness=None, **options):
    """Return a pair that is labelled, in float64, by moving positions of the first input."""
    ((kind, axis),) = options.items()

    def is_sound(layer):
        with jax.enable_x64(True):
            x, *rest = jax.tree.map(widen, (witness or inputs)())
            layer, length = widen(layer), x.shape[axis]
            before = evaluate(layer, (x, *rest))[0]
            positions = np.arange(length)
            for moved in {0, 1, length // 2, length - 2, length - 1}:
                is_moved = (positions == moved).reshape(-1, *[1] * (x.ndim - axis - 1))
                step = is_moved * np.random.uniform(4, 6, x.shape)
                step = torch.from_numpy(step) if torch.is_tensor(x) else step
                change = evaluate(layer, (x + step, *rest))[0] - before
                shielded = positions < moved if kind == "causal" else positions != moved
                leak = np.abs(change.compress(shielded, axis)).max(initial=0)
                if not leak <= 1e-11 * np.abs(before).max():
                    return False
        return True

    return Pair(name, "forward", inputs, maker(right), maker(wrong), is_sound, options=options)
