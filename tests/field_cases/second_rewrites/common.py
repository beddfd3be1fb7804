"""Makes examples and pairs, and labels layers by direct tests."""

import copy

import jax
import jax.numpy as jnp
import numpy as np
import torch

import layerkit as lk

from ..case import Pair


def tensors(*shapes, scale=1.0, dtype=torch.float32):
    return lambda: tuple(
        (scale * torch.randn(shape, dtype=torch.float64)).to(dtype) for shape in shapes
    )


def arrays(*shapes, scale=1.0, dtype=np.float32):
    return lambda: tuple((scale * np.random.randn(*shape)).astype(dtype) for shape in shapes)


def jax_arrays(*shapes, scale=1.0, dtype=jnp.float32):
    return lambda: tuple(jnp.asarray(scale * np.random.randn(*shape), dtype) for shape in shapes)


def up(x):
    """Return a tensor in float32 at least, as a kernel holds it in registers."""
    return x.to(torch.promote_types(x.dtype, torch.float32))


def seeded(module):
    """Give a module the same random parameters as every other with its shapes."""
    generator = torch.Generator().manual_seed(0)
    with torch.no_grad():
        for p in module.parameters():
            scale = p[0].numel() ** -0.5 if p.ndim > 1 else 0.5
            p.copy_(scale * torch.randn(p.shape, generator=generator))
    return module


def widen(x):
    if torch.is_tensor(x):
        return x.double() if x.is_floating_point() else x
    return x.astype(np.float64) if jnp.issubdtype(x.dtype, jnp.floating) else x


def outputs(result):
    """Return each output as a float64 array."""

    def plain(y):
        if torch.is_tensor(y):
            return y.detach().double().numpy()
        return np.asarray(y.data if isinstance(y, lk.Variable) else y).astype(np.float64)

    return [plain(y) for y in (result if isinstance(result, tuple | list) else [result])]


def error(layer, reference, given):
    """Return the worst error against the float64 reference, relative to its largest output."""
    got = outputs(layer(*given))
    if isinstance(reference, torch.nn.Module):
        reference = copy.deepcopy(reference).double()
    with jax.enable_x64(True):
        wanted = outputs(reference(*map(widen, given)))
    if [y.shape for y in got] != [y.shape for y in wanted]:
        return np.inf
    errors = [
        np.abs(y - z).max(initial=0) / max(np.abs(z).max(initial=0), 1e-300)
        for y, z in zip(got, wanted, strict=True)
    ]
    return np.max(errors)


def maker(layer):
    return layer if isinstance(layer, type) else lambda: layer


def rewrite(name, inputs, right, wrong, reference, witness=None, tolerance=1e-4):
    """Return a pair that is labelled at ``witness``, by default an input like the example.

    A layer is given as a function, or as a class that takes no arguments.
    """
    reference = maker(reference)()

    def is_sound(layer):
        return bool(error(layer, reference, (witness or inputs)()) <= tolerance)

    options = {"reference": reference}
    return Pair(name, "forward", inputs, maker(right), maker(wrong), is_sound, options=options)


def moved(x, axis, position):
    """Return a copy of ``x`` with other values at one position."""
    where = (slice(None),) * axis + (position,)
    if isinstance(x, jax.Array):
        return x.at[where].set(1 - 3 * x[where])
    x = x.clone() if torch.is_tensor(x) else x.copy()
    x[where] = 1 - 3 * x[where]
    return x


def claim(name, inputs, right, wrong, witness=None, **options):
    """Return a pair that is labelled by changing positions of the first input, one at a time."""
    ((kind, axis),) = options.items()

    def is_sound(layer):
        x, *rest = (witness or inputs)()
        before = outputs(layer(x, *rest))[0]
        positions = np.arange(x.shape[axis])
        for position in positions[:: max(1, len(positions) // 13)].tolist():
            after = outputs(layer(moved(x, axis, position), *rest))[0]
            fixed = positions < position if kind == "causal" else positions != position
            change = np.abs(after - before).compress(fixed, axis).max(initial=0)
            if not change <= 1e-5 * np.abs(before).max():
                return False
        return True

    return Pair(name, "forward", inputs, maker(right), maker(wrong), is_sound, options=options)
