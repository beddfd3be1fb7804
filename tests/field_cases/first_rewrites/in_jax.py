"""Rewrites in JAX, each with a reference."""

from functools import partial

import jax
import jax.numpy as jnp

from .common import jax_arrays, rewrite


@jax.jit
def plain_minimal_gru(x, gate):
    def step(state, now):
        state = (1 - now[1]) * state + now[1] * now[0]
        return state, state

    return jax.lax.scan(step, jnp.zeros(len(x), x.dtype), (x.T, jax.nn.sigmoid(gate).T))[1].T


@partial(jax.jit, static_argnames="multiplies_decays")
def parallel_minimal_gru(x, gate, multiplies_decays=True):
    """The wrong twin's merged span keeps only its later decay, which shows from four steps on."""

    def merge(earlier, later):
        decay = earlier[0] * later[0] if multiplies_decays else later[0]
        return decay, later[0] * earlier[1] + later[1]

    steps = jax.nn.sigmoid(-gate), jax.nn.sigmoid(gate) * x
    return jax.lax.associative_scan(merge, steps, axis=1)[1]


@jax.jit
def plain_attention_pool(scores, values):
    return (jax.nn.softmax(scores) * values).sum(-1)


@partial(jax.jit, static_argnames="weighs_splits")
def split_attention_pool(scores, values, weighs_splits=True):
    """Decodes in splits of 64. The wrong twin averages them, whatever their share of weight."""
    batch, steps = scores.shape
    splits = -(-steps // 64)

    def split(x, fill):
        padded = jnp.pad(x, ((0, 0), (0, 64 * splits - steps)), constant_values=fill)
        return padded.reshape(batch, splits, 64)

    scores, values = split(scores, -jnp.inf), split(values, 0)
    tops = scores.max(-1)
    weights = jnp.exp(scores - tops[..., None])
    sums, totals = (weights * values).sum(-1), weights.sum(-1)
    if not weighs_splits:
        return (sums / totals).mean(-1)
    fades = jnp.exp(tops - tops.max(-1, keepdims=True))
    return (fades * sums).sum(-1) / (fades * totals).sum(-1)


@jax.jit
def plain_alibi(scores):
    heads, queries, keys = scores.shape
    slopes = 2 ** (-8 * jnp.arange(1, heads + 1, dtype=scores.dtype) / heads)
    distance = jnp.arange(queries)[:, None] - jnp.arange(keys)
    return jax.nn.softmax(scores - slopes[:, None, None] * distance, where=distance >= 0)


@partial(jax.jit, static_argnames="farthest")
def alibi(scores, farthest=None):
    """The wrong twin looks its bias up in a table that ends at a distance of 32."""
    heads, queries, keys = scores.shape
    slopes = jnp.array([256 ** (-(h + 1) / heads) for h in range(heads)], scores.dtype)
    distance = jnp.arange(queries)[:, None] - jnp.arange(keys)
    biased = scores - slopes[:, None, None] * jnp.clip(distance, 0, farthest)
    biased = jnp.where(distance >= 0, biased, -jnp.inf)
    weights = jnp.exp2((biased - biased.max(-1, keepdims=True)).clip(-1e4) * 1.4426950408889634)
    return weights * (1 / weights.sum(-1, keepdims=True))


def kept_samples(key, x):
    return jax.random.uniform(key, (len(x), 1), jnp.float32) < 0.75


@jax.jit
def plain_drop_path(params, x, key):
    return x + kept_samples(key, x) * (params["gain"] * (x @ params["w"] + params["b"])) / 0.75


@partial(jax.jit, static_argnames="folds_bias")
def folded_drop_path(params, x, key, folds_bias=True):
    """The gain and the keep rate are folded into the weights; the wrong twin's bias misses one."""
    gain = params["gain"] * (1 / 0.75)
    bias = params["b"] * (gain if folds_bias else params["gain"])
    return jnp.where(kept_samples(key, x), x @ (params["w"] * gain) + (x + bias), x)


def drop_path_inputs():
    w, b, gain, x = jax_arrays((4, 4), (4,), (4,), (6, 4))()
    return {"w": w, "b": b, "gain": gain}, x, jax.random.key(3)


PAIRS = [
    rewrite(
        "scan_merge_loses_a_decay",
        inputs=jax_arrays((2, 3), (2, 3)),
        reference=plain_minimal_gru,
        right=parallel_minimal_gru,
        wrong=partial(parallel_minimal_gru, multiplies_decays=False),
        witness=jax_arrays((2, 9), (2, 9)),
    ),
    rewrite(
        "decoding_splits_averaged",
        inputs=jax_arrays((3, 6), (3, 6)),
        reference=plain_attention_pool,
        right=split_attention_pool,
        wrong=partial(split_attention_pool, weighs_splits=False),
        witness=jax_arrays((3, 70), (3, 70)),
    ),
    rewrite(
        "alibi_table_ends",
        inputs=jax_arrays((2, 5, 5)),
        reference=plain_alibi,
        right=alibi,
        wrong=partial(alibi, farthest=32),
        witness=jax_arrays((2, 60, 60)),
    ),
    rewrite(
        "folded_bias_misses_the_keep_rate",
        inputs=drop_path_inputs,
        reference=plain_drop_path,
        right=folded_drop_path,
        wrong=partial(folded_drop_path, folds_bias=False),
    ),
]
