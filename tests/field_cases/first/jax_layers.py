"""JAX layers: pairs first, then right layers in the style of published ones."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from ..case import Pair
from .common import as_tuple, float_positions, matches_differences, normal, require, uniform


def array(*shape, seed=0):
    return jnp.asarray(normal(*shape, seed=seed), jnp.float32)


def jax_vjp(layer):
    def vjp(arrays):
        floats, args = float_positions(arrays), [jnp.asarray(a) for a in arrays]

        def call(leaves):
            return as_tuple(layer(*(leaves.get(i, a) for i, a in enumerate(args))))

        leaves = {i: args[i] for i in floats}
        ys = call(leaves)

        def pull_back(weights):
            gys = tuple(jnp.asarray(w, y.dtype) for w, y in zip(weights, ys, strict=True))
            return jax.vjp(call, leaves)[1](gys)[0]

        return [np.asarray(y) for y in ys], pull_back

    return vjp


def jax_agrees(layer, *inputs, reference=None, **settings):
    with jax.enable_x64(True):
        reference = reference and jax_vjp(reference)
        return matches_differences(jax_vjp(layer), inputs, reference, **settings)


def with_backward(forward, backward):
    """A ``custom_vjp`` of one input, whose backward is given (x, y, gy)."""
    layer = jax.custom_vjp(forward)

    def save(x):
        y = forward(x)
        return y, (x, y)

    layer.defvjp(save, lambda saved, gy: (backward(*saved, gy),))
    return layer


# Lengths, values and masks


def prefix_sum(x):
    return jnp.cumsum(x, 1)


def suffix_sum(x, y, gy):
    """Goes through the segments of 200 steps from the last, and carries their total."""
    parts, carry = [], 0
    for part in reversed(jnp.split(gy, np.arange(200, gy.shape[1], 200), 1)):
        parts.insert(0, jax.lax.cumsum(part, 1, reverse=True) + carry)
        carry = carry + part.sum(1, keepdims=True)
    return jnp.concatenate(parts, 1)


def forgetful_suffix_sum(x, y, gy):
    """The carry holds only the latest segment, which is wrong from the third on, past 400."""
    parts, carry = [], 0
    for part in reversed(jnp.split(gy, np.arange(200, gy.shape[1], 200), 1)):
        parts.insert(0, jax.lax.cumsum(part, 1, reverse=True) + carry)
        carry = part.sum(1, keepdims=True)
    return jnp.concatenate(parts, 1)


def root_with_a_tail(x):
    """2 √(4 + x), continued by its tangent below -3."""
    return jnp.where(x > -3, 2 * jnp.sqrt(4 + jnp.where(x > -3, x, 0)), x + 5)


def single_where_root(x):
    """The branch that is not chosen still takes the root, so the gradient is NaN below -4."""
    return jnp.where(x > -3, 2 * jnp.sqrt(4 + x), x + 5)


def masked_shares(x, mask):
    """Sigmoid gates that sum to 1 over each row's open slots, or to 0 if it has none."""
    gates = (jax.nn.sigmoid(x) + 0.01) * mask
    total = gates.sum(-1, keepdims=True)
    return gates / jnp.where(total > 0, total, 1)


def late_guard_shares(x, mask):
    """The guard comes after the division, so a row without open slots has a NaN gradient."""
    gates = (jax.nn.sigmoid(x) + 0.01) * mask.astype(x.dtype)
    total = gates.sum(-1, keepdims=True)
    return jnp.where(total > 0, gates / total, 0)


# Intent


def eccentric_anomaly(mean):
    """Solves Kepler's equation E = M + 0.3 sin E, to about 2e-5."""
    anomaly = mean
    for _ in range(8):
        anomaly = mean + 0.3 * jnp.sin(anomaly)
    return anomaly


def implicit_slope(mean, anomaly, gy):
    return gy / (1 - 0.3 * jnp.cos(anomaly))


def slope_at_the_guess(mean, anomaly, gy):
    """The implicit gradient is taken at the first guess, not at the solution."""
    return gy / (1 - 0.3 * jnp.cos(mean))


def silu_slope(x, y, gy):
    return gy * (y + jax.nn.sigmoid(x) * (1 - y))


def input_for_output_slope(x, y, gy):
    """The hand-written SiLU slope has the input in one place where the output belongs."""
    return gy * (y + jax.nn.sigmoid(x) * (1 - x))


def damped_silu(backward):
    """MuZero's halved gradient, in front of a SiLU with a hand-written backward."""
    silu = with_backward(lambda x: x * jax.nn.sigmoid(x), backward)

    def layer(x):
        return silu(0.5 * x + 0.5 * jax.lax.stop_gradient(x))

    return layer


# Right layers


def grouped_query_attention(q, k, v):
    """Causal attention over (time, heads, size), where several queries share a head of keys."""
    require(q.shape[1] % k.shape[1] == 0, "the heads of keys must divide those of queries")
    k, v = (jnp.repeat(a, q.shape[1] // k.shape[1], 1) for a in (k, v))
    scores = jnp.einsum("thd,shd->hts", q, k) * q.shape[2] ** -0.5
    scores = jnp.where(jnp.tri(len(q), len(k), dtype=bool), scores, -jnp.inf)
    return jnp.einsum("hts,shd->thd", jax.nn.softmax(scores), v)


def edge_softmax(scores, receivers):
    """A softmax over the edges into each of 4 nodes."""
    top = jax.lax.stop_gradient(jax.ops.segment_max(scores, receivers, 4))
    e = jnp.exp(scores - top[receivers])
    return e / jax.ops.segment_sum(e, receivers, 4)[receivers]


def two_hot_loss(logits, value):
    """Cross-entropy against a value that is spread over two of 9 fixed bins, from -4 to 4."""
    require(logits.shape[-1] == 9, "there must be one logit for each bin")
    centres = jnp.arange(-4, 5, dtype=logits.dtype)
    position = jnp.clip(value, -4, 4)[..., None]
    lower = jnp.minimum(jnp.floor(position), 3)
    share = position - lower
    target = (centres == lower) * (1 - share) + (centres == lower + 1) * share
    return -(target * jax.nn.log_softmax(logits)).sum(-1)


published = partial(Pair, kind="published")

PAIRS = [
    Pair(
        "carry_over_three_segments",
        "lengths",
        inputs=lambda: (array(2, 6),),
        right=lambda: with_backward(prefix_sum, suffix_sum),
        wrong=lambda: with_backward(prefix_sum, forgetful_suffix_sum),
        is_sound=lambda f: jax_agrees(f, normal(1, 450)),
    ),
    Pair(
        "root_in_the_other_branch",
        "values",
        inputs=lambda: (jnp.asarray(uniform(-2, 2, 3, 4), jnp.float32),),
        right=lambda: root_with_a_tail,
        wrong=lambda: single_where_root,
        is_sound=lambda f: jax_agrees(f, [-6, -3.5, 1]),
    ),
    Pair(
        "guard_after_the_division",
        "masks",
        inputs=lambda: (array(2, 3), jnp.array([[True, True, False], [True, False, True]])),
        right=lambda: masked_shares,
        wrong=lambda: late_guard_shares,
        is_sound=lambda f: jax_agrees(f, normal(2, 3), [[True, True, False], [False] * 3]),
    ),
    Pair(
        "kepler_equation",
        "intent",
        inputs=lambda: (array(5),),
        right=lambda: with_backward(eccentric_anomaly, implicit_slope),
        wrong=lambda: with_backward(eccentric_anomaly, slope_at_the_guess),
        is_sound=lambda f: all(jax_agrees(f, [m], tolerance=1e-3) for m in (0.0, 1.2, -2.0)),
        options={"accuracy": 1e-3},
    ),
    Pair(
        "halved_gradient_before_a_custom_rule",
        "intent",
        inputs=lambda: (array(3, 4),),
        right=lambda: damped_silu(silu_slope),
        wrong=lambda: damped_silu(input_for_output_slope),
        is_sound=lambda f: jax_agrees(f, normal(3, 4), reference=lambda x: jax.nn.silu(x) / 2),
    ),
    published(
        "grouped_query_attention",
        inputs=lambda: (array(3, 4, 6), array(3, 2, 6), array(3, 2, 6, seed=1)),
        right=lambda: grouped_query_attention,
        is_sound=lambda f: jax_agrees(f, normal(3, 4, 6), normal(3, 2, 6), normal(3, 2, 6, seed=1)),
    ),
    published(
        "edge_softmax",
        inputs=lambda: (array(7, 2), jnp.array([0, 0, 1, 3, 3, 3, 1])),
        right=lambda: edge_softmax,
        is_sound=lambda f: jax_agrees(f, normal(7, 2), [2, 0, 1, 2, 2, 0, 1]),
    ),
    published(
        "two_hot_loss",
        inputs=lambda: (array(3, 9), jnp.array([0.4, -1.7, 2.2])),
        right=lambda: two_hot_loss,
        is_sound=lambda f: jax_agrees(f, normal(3, 9), [0.4, -6.0, 3.5]),
    ),
]
