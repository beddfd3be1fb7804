"""Right JAX layers with hand-written pullbacks."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from .probes import JAX

entry = partial(JAX.pair, kind="right-only")


@jax.custom_vjp
def edge_softmax(scores, receivers):
    """Normalises the scores of the edges into each node."""
    same = (receivers[:, None] == receivers)[..., None]
    rivals = jnp.where(same, scores, -jnp.inf)
    peak = rivals.max(axis=1, initial=-jnp.inf)
    return jnp.exp(scores - peak) / jnp.exp(rivals - peak[:, None]).sum(axis=1)


def edge_softmax_forward(scores, receivers):
    p = edge_softmax(scores, receivers)
    return p, (p, receivers)


def edge_softmax_backward(saved, gy):
    p, receivers = saved
    same = (receivers[:, None] == receivers).astype(p.dtype)
    return p * (gy - same @ (gy * p)), None


edge_softmax.defvjp(edge_softmax_forward, edge_softmax_backward)


def solve_chain(x, links):
    differences = jnp.diff(jnp.eye(x.shape[1], dtype=x.dtype), axis=0)
    laplacian = differences.T @ (jax.nn.softplus(links)[:, None] * differences)
    return jnp.linalg.solve(jnp.eye(x.shape[1], dtype=x.dtype) + laplacian, x.T).T


@jax.custom_vjp
def implicit_smoothing(x, links):
    """One implicit diffusion step along n samples, which have n - 1 links between them."""
    return solve_chain(x, links)


def smoothing_forward(x, links):
    z = solve_chain(x, links)
    return z, (z, links)


def smoothing_backward(saved, gz):
    z, links = saved
    u = solve_chain(gz, links)
    return u, -(jnp.diff(u) * jnp.diff(z)).sum(axis=0) * jax.nn.sigmoid(links)


implicit_smoothing.defvjp(smoothing_forward, smoothing_backward)


def ball_factors(v):
    """tanh(r) / r and its slope over r, by series below a radius of 0.05."""
    s = (v * v).sum(axis=-1, keepdims=True)
    small = s < 0.0025
    r = jnp.sqrt(jnp.where(small, 1, s))
    factor = jnp.where(small, 1 - s / 3 + 2 * s**2 / 15 - 17 * s**3 / 315, jnp.tanh(r) / r)
    series = -2 / 3 + 8 * s / 15 - 34 * s**2 / 105
    return factor, jnp.where(small, series, (1 - jnp.tanh(r) ** 2 - factor) / r**2)


@jax.custom_vjp
def to_poincare_ball(v):
    """The exponential map at the origin of hyperbolic space."""
    return v * ball_factors(v)[0]


def ball_backward(v, gy):
    factor, bend = ball_factors(v)
    return (gy * factor + v * bend * (gy * v).sum(axis=-1, keepdims=True),)


to_poincare_ball.defvjp(lambda v: (to_poincare_ball(v), v), ball_backward)

PAIRS = [
    entry(
        "edge_softmax",
        example=lambda d: (d.normal(7, 2), np.array([0, 0, 1, 2, 2, 2, 1])),
        right=lambda: edge_softmax,
    ),
    entry(
        "implicit_smoothing",
        example=lambda d: (d.normal(2, 6), d.normal(5)),
        right=lambda: implicit_smoothing,
    ),
    entry(
        "poincare_series",
        example=lambda d: (d.normal(4, 3),),
        witness=lambda d: (0.03 * d.normal(4, 3),),
        right=lambda: to_poincare_ball,
    ),
]
