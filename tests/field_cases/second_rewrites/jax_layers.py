"""Rewrites in JAX."""

import math

import jax
import jax.numpy as jnp
import numpy as np

from .common import jax_arrays, rewrite

TEMPERATURE = 2.0
HALF = 8


def up(x):
    return x.astype(jnp.promote_types(x.dtype, jnp.float32))


def plain_gated_recurrence(x, gate):
    def step(state, pair):
        value, logit = pair
        state = jax.nn.sigmoid(logit) * state + jax.nn.sigmoid(-logit) * value
        return state, state

    steps = x.swapaxes(0, 1), gate.swapaxes(0, 1)
    return jax.lax.scan(step, jnp.zeros_like(x[:, 0]), steps)[1].swapaxes(0, 1)


def scanned(x, gate, combine):
    terms = jax.nn.sigmoid(up(gate)), jax.nn.sigmoid(-up(gate)) * x
    return jax.lax.associative_scan(combine, terms, axis=1)[1].astype(x.dtype)


@jax.jit
def gated_recurrence(x, gate):
    return scanned(x, gate, lambda old, new: (old[0] * new[0], new[0] * old[1] + new[1]))


@jax.jit
def swapped_gated_recurrence(x, gate):
    """The scan's operator takes its earlier and later operands the other way round."""
    return scanned(x, gate, lambda new, old: (old[0] * new[0], new[0] * old[1] + new[1]))


def plain_timestep_embedding(t):
    angles = jnp.stack([t / 10000 ** (i / HALF) for i in range(HALF)], -1)
    return jnp.concatenate([jnp.cos(angles), jnp.sin(angles)], -1)


def sinusoids(t, steps):
    wide = up(t)
    rates = np.exp(-math.log(10000) * np.arange(HALF) / steps).astype(wide.dtype)
    angles = wide[..., None] * rates
    return jnp.concatenate([jnp.cos(angles), jnp.sin(angles)], -1).astype(t.dtype)


def timestep_embedding(t):
    return sinusoids(t, HALF)


def shifted_timestep_embedding(t):
    """The frequencies are spaced by half - 1, the other of the two common conventions."""
    return sinusoids(t, HALF - 1)


def timesteps():
    return (jnp.asarray(np.random.uniform(0, 1000, 6), jnp.float32),)


def plain_distillation(student, teacher):
    log_q, log_p = (jax.nn.log_softmax(up(z) / TEMPERATURE) for z in (student, teacher))
    return (TEMPERATURE**2 * (jnp.exp(log_p) * (log_p - log_q)).sum(-1)).astype(student.dtype)


@jax.jit
def distillation(student, teacher):
    s, t = ((up(z) - up(z).max(-1, keepdims=True)) / TEMPERATURE for z in (student, teacher))
    weights = jnp.exp(t)
    total = weights.sum(-1)
    divergence = (weights * (t - s)).sum(-1) / total + jnp.log(jnp.exp(s).sum(-1) / total)
    return (TEMPERATURE**2 * divergence).astype(student.dtype)


def reversed_distillation(student, teacher):
    """The divergence is taken in the other direction, from the student to the teacher."""
    return distillation(teacher, student)


def plain_sink_attention(q, k, v, sink):
    scores = jnp.einsum("hd,hkd->hk", q, k) / math.sqrt(q.shape[-1])
    weights = jax.nn.softmax(jnp.concatenate([scores, sink[:, None]], -1))
    return jnp.einsum("hk,hkd->hd", weights[:, :-1], v)


def split_decode(q, k, v, sink, sink_per_split):
    if k.shape[1] == 0:
        raise ValueError("the cache is empty")
    scores = jnp.einsum("hd,hkd->hk", up(q) * q.shape[-1] ** -0.5, up(k))
    top = jnp.maximum(scores.max(-1), sink)
    starts = range(0, k.shape[1], 128)
    numerator, total = 0, jnp.exp(sink - top) * (len(starts) if sink_per_split else 1)
    for start in starts:
        p = jnp.exp(scores[:, start : start + 128] - top[:, None])
        numerator += jnp.einsum("hk,hkd->hd", p, up(v[:, start : start + 128]))
        total += p.sum(-1)
    return (numerator / total[:, None]).astype(q.dtype)


@jax.jit
def sink_attention(q, k, v, sink):
    return split_decode(q, k, v, sink, sink_per_split=False)


@jax.jit
def repeated_sink_attention(q, k, v, sink):
    """Every split of the cache adds the sink to the denominator."""
    return split_decode(q, k, v, sink, sink_per_split=True)


def plain_contrastive(image, text):
    logits = image @ text.T
    return -(jnp.diag(jax.nn.log_softmax(logits)) + jnp.diag(jax.nn.log_softmax(logits.T))) / 2


def two_way(image, text, axis):
    logits = up(image) @ up(text).T
    matched = jnp.diag(logits)
    rows = jax.nn.logsumexp(logits - matched[:, None], 1)
    columns = jax.nn.logsumexp(logits - jnp.expand_dims(matched, axis), axis)
    return (0.5 * (rows + columns)).astype(image.dtype)


def contrastive(image, text):
    return two_way(image, text, 0)


def one_way_contrastive(image, text):
    """The text-to-image term misses its transpose, so it repeats the image-to-text term."""
    return two_way(image, text, 1)


def plain_router(logits):
    chosen = jnp.argsort(-logits, axis=-1)[..., :2]
    weights = jnp.take_along_axis(jax.nn.softmax(logits), chosen, -1)
    return weights / weights.sum(-1, keepdims=True), chosen.astype(jnp.int32)


def router(logits):
    best, chosen = jax.lax.top_k(logits + 0.0, 2)  # top_k ranks -0.0 below 0.0
    return jax.nn.softmax(best), chosen


def unnormalised_router(logits):
    """The two chosen experts' weights are not renormalised to sum to 1."""
    return jax.lax.top_k(jax.nn.softmax(logits), 2)


PAIRS = [
    rewrite(
        "associative gated recurrence",
        jax_arrays((2, 9, 4), (2, 9, 4)),
        gated_recurrence,
        swapped_gated_recurrence,
        plain_gated_recurrence,
    ),
    rewrite(
        "timestep embedding",
        timesteps,
        timestep_embedding,
        shifted_timestep_embedding,
        plain_timestep_embedding,
        tolerance=1e-3,
    ),
    rewrite(
        "distillation loss",
        jax_arrays((4, 512), (4, 512), dtype=jnp.bfloat16),
        distillation,
        reversed_distillation,
        plain_distillation,
        witness=jax_arrays((8, 6), (8, 6), scale=3),
    ),
    rewrite(
        "split decoding with a sink",
        jax_arrays((2, 8), (2, 384, 8), (2, 384, 8), (2,)),
        sink_attention,
        repeated_sink_attention,
        plain_sink_attention,
        tolerance=2e-5,
    ),
    rewrite(
        "two-way contrastive loss",
        jax_arrays((6, 8), (6, 8)),
        contrastive,
        one_way_contrastive,
        plain_contrastive,
    ),
    rewrite("top-2 router", jax_arrays((10, 8)), router, unnormalised_router, plain_router),
]
