"""Seeded inputs, and the finite differences that label the layers of all three frameworks.

A recipe takes a ``Draw`` and returns a layer's arguments, with NumPy arrays for the tensors.
"""

import copy

import jax
import jax.numpy as jnp
import numpy as np
import torch

import layerkit as lk

from ..case import Pair


class Draw:
    """Gives the same random arrays on every run."""

    def __init__(self, seed=11):
        self.rng = np.random.default_rng(seed)

    def normal(self, *shape):
        return self.rng.standard_normal(shape)

    def uniform(self, low, high, *shape):
        return self.rng.uniform(low, high, shape)

    def integers(self, count, *shape):
        return self.rng.integers(count, size=shape)

    def simplex(self, rows, count):
        return self.rng.dirichlet(np.ones(count), rows)


def is_float(value):
    return isinstance(value, np.ndarray) and value.dtype.kind == "f"


def as_tuple(outputs):
    return tuple(outputs) if isinstance(outputs, tuple | list) else (outputs,)


class Framework:
    """Subclasses say how to make a tensor, and how to run a layer in both directions."""

    example_dtype = np.float32

    def arguments(self, values, dtype):
        cast = [v.astype(dtype) if is_float(v) else v for v in values]
        return tuple(self.tensor(v) if isinstance(v, np.ndarray) else v for v in cast)

    def agrees(self, layer, values, *, reference=None, step=1e-6, tolerance=1e-5):
        """Whether each input's gradient matches central differences of ``reference`` or layer."""
        draw = Draw(5)
        outputs, pull = self.run(layer, values)
        seeds = [draw.normal(*y.shape).astype(y.dtype) for y in outputs]

        def score(place, shift):
            moved = [v + shift if i == place else v for i, v in enumerate(values)]
            moved = [np.asarray(v) if isinstance(v, np.floating) else v for v in moved]
            ys, _ = self.run(reference or layer, moved)
            return sum(np.vdot(s, y.astype(float)) for s, y in zip(seeds, ys, strict=True))

        places = [i for i, v in enumerate(values) if is_float(v)]
        for place, gradient in zip(places, pull(seeds), strict=True):
            for _ in range(2):
                move = draw.normal(*gradient.shape)
                measured = (score(place, step * move) - score(place, -step * move)) / (2 * step)
                allowed = tolerance * np.linalg.norm(gradient) + 1e-8
                if not abs(np.vdot(gradient, move) - measured) <= allowed < np.inf:
                    return False
        return True

    def pair(self, name, *, example, witness=None, is_sound=None, probe=None, dtype=None, **fields):
        """An entry that ``is_sound`` labels, or else differences at the example and witness."""

        def matches_differences(layer):
            recipes = [example, witness] if witness else [example]
            return all(self.agrees(layer, make(Draw()), **(probe or {})) for make in recipes)

        return Pair(
            name,
            inputs=lambda: self.arguments(example(Draw()), dtype or self.example_dtype),
            is_sound=is_sound or matches_differences,
            **fields,
        )


class NumPy(Framework):
    example_dtype = np.float64
    tensor = staticmethod(np.asarray)

    def run(self, layer, values):
        args = [lk.Variable(v) if is_float(v) else v for v in values]
        leaves = [a for a in args if isinstance(a, lk.Variable)]
        ys = as_tuple(layer(*args))
        return [y.data for y in ys], lambda seeds: lk.grad(list(ys), leaves, seeds)


class Torch(Framework):
    tensor = staticmethod(torch.from_numpy)

    def run(self, layer, values):
        args = [self.tensor(v) if isinstance(v, np.ndarray) else v for v in values]
        leaves = [a.requires_grad_() for a, v in zip(args, values, strict=True) if is_float(v)]
        if isinstance(layer, torch.nn.Module):
            ys = as_tuple(copy.deepcopy(layer).to(leaves[0].dtype)(*args))
        else:
            ys = as_tuple(getattr(layer, "apply", layer)(*args))

        def pull(seeds):
            grads = torch.autograd.grad(ys, leaves, [torch.tensor(s) for s in seeds])
            return [g.numpy() for g in grads]

        return [y.detach().numpy() for y in ys], pull


class Jax(Framework):
    tensor = staticmethod(jnp.asarray)

    def run(self, layer, values):
        def of_floats(*floats):
            rest = iter(floats)
            return as_tuple(layer(*(next(rest) if is_float(v) else jnp.asarray(v) for v in values)))

        with jax.enable_x64(True):
            ys, pullback = jax.vjp(of_floats, *(jnp.asarray(v) for v in values if is_float(v)))

        def pull(seeds):
            with jax.enable_x64(True):
                return [np.asarray(g) for g in pullback(tuple(map(jnp.asarray, seeds)))]

        return [np.asarray(y) for y in ys], pull


NUMPY, TORCH, JAX = NumPy(), Torch(), Jax()
