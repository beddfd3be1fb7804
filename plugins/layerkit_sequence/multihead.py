"""Attention with several heads, and the projections around it."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

import layerkit as lk
from layerkit_arrays import concatenate
from layerkit_linear import Linear, LinearFunction

from .attention import AttentionWithWeightsFunction, ScaledDotProductAttentionFunction


class MultiheadAttention(lk.Link):
    """Attention in several heads: ``y, weights = attention(query, key, value)``.

    Each head ``h`` has its share of three projections, ``Q``, ``K`` and ``V``, and computes
    ``Pₕ Vₕ`` with ``Pₕ = softmax(Qₕ Kₕᵀ / sqrt(head_dim) + M)``. ``out_proj`` maps the heads,
    joined, to ``y``. A query that may look nowhere gets weights of zero.

    Shapes: ``query`` and ``y`` are ``(L, batch, embed_dim)``, ``key`` is ``(S, batch, kdim)`` and
    ``value`` is ``(S, batch, vdim)``. The batch axis may be left out.

    A call also takes ``key_padding_mask``, of shape ``(batch, S)``, and ``attn_mask``, of shape
    ``(L, S)`` or ``(batch num_heads, L, S)``. A float mask is added to ``M``. As in PyTorch, a
    boolean one is True where a query may not look: the opposite of
    ``F.scaled_dot_product_attention``'s. With ``is_causal=True``, query ``i`` looks only at keys 0
    to ``i``. ``weights`` is ``(batch, L, S)``, the mean of the heads; with
    ``average_attn_weights=False``, ``(batch, num_heads, L, S)``; with ``need_weights=False``, None.

    Args:
        embed_dim: The length of the last axis of ``query`` and ``y``.
        num_heads: The number of heads, which divides ``embed_dim`` into ``head_dim``.
        dropout: The probability of dropping an element of ``P``, in training mode.
        bias: Whether the projections have biases.
        add_bias_kv: Append a trained key and value to the projected ones.
        add_zero_attn: Append a key and a value of zeros.
        kdim: The length of the last axis of ``key``; by default ``embed_dim``.
        vdim: The same for ``value``.
        batch_first: Put the batch axis first, as in ``(batch, L, embed_dim)``.
        dtype: The parameters' dtype.

    Attributes:
        in_proj_weight: The three projections, of shape ``(3 embed_dim, embed_dim)``, and
            Glorot-uniform at first. If ``kdim`` or ``vdim`` differs it is None, and there are
            ``q_proj_weight``, ``k_proj_weight`` and ``v_proj_weight``.
        in_proj_bias: Of shape ``(3 embed_dim,)`` and zero at first, or None.
        bias_k: Of shape ``(1, 1, embed_dim)``, or None. So is ``bias_v``.
        out_proj: A ``Linear``, whose weight starts uniform within ``±1 / sqrt(embed_dim)``.
    """

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        *,
        dtype: Any = np.float32,
    ) -> None:
        super().__init__()
        kdim, vdim = (embed_dim if size is None else size for size in (kdim, vdim))
        sizes = embed_dim, num_heads, kdim, vdim
        if not all(isinstance(n, int | np.integer) and n > 0 for n in sizes):
            raise ValueError(f"embed_dim, num_heads, kdim and vdim are 1 or more, not {sizes}.")
        if embed_dim % num_heads:
            raise ValueError(f"num_heads={num_heads} must divide embed_dim={embed_dim}.")
        if not 0 <= dropout <= 1:
            raise ValueError(f"dropout is a probability, from 0 to 1, not {dropout!r}.")
        self.embed_dim, self.num_heads, self.kdim, self.vdim = sizes
        self.head_dim = embed_dim // num_heads
        self.dropout, self.add_zero_attn, self.batch_first = dropout, add_zero_attn, batch_first

        def parameter(is_present: bool, shape: tuple[int, ...], init: Any) -> Any:
            return lk.Parameter.lazy(shape, dtype, init) if is_present else None

        uniform, normal = lk.initializers.GlorotUniform(), lk.initializers.GlorotNormal()
        is_packed = kdim == vdim == embed_dim
        self.in_proj_weight = parameter(is_packed, (3 * embed_dim, embed_dim), uniform)
        self.q_proj_weight = parameter(not is_packed, (embed_dim, embed_dim), uniform)
        self.k_proj_weight = parameter(not is_packed, (embed_dim, kdim), uniform)
        self.v_proj_weight = parameter(not is_packed, (embed_dim, vdim), uniform)
        self.in_proj_bias = parameter(bias, (3 * embed_dim,), 0)
        self.bias_k = parameter(add_bias_kv, (1, 1, embed_dim), normal)
        self.bias_v = parameter(add_bias_kv, (1, 1, embed_dim), normal)
        start = lk.initializers.Uniform(1 / math.sqrt(embed_dim))
        self.out_proj = Linear(embed_dim, embed_dim, bias, initial_weight=start, dtype=dtype)

    def forward(
        self,
        query: Any,
        key: Any,
        value: Any,
        key_padding_mask: Any = None,
        need_weights: bool = True,
        attn_mask: Any = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[lk.Variable, lk.Variable | Any]:
        """Return ``y`` and the weights."""
        dtype = self.out_proj.weight.dtype
        inputs = [x if hasattr(x, "shape") else np.asarray(x, dtype) for x in (query, key, value)]
        self._check_shapes(*(x.shape for x in inputs))
        is_batched = inputs[0].ndim == 3
        q, k, v = self._projected(inputs)  # each is (batch, length, embed_dim)

        masks = self._masks(key_padding_mask, attn_mask, q, k, is_batched)
        given_keys = k.shape[1]
        k, v = self._extended(k, self.bias_k), self._extended(v, self.bias_v)
        extra_keys = k.shape[1] - given_keys
        if is_causal and extra_keys:  # every query may look at those
            is_later = ~lk.array_module(q.data).tri(q.shape[1], given_keys, dtype=bool)
            masks.append(_additive(is_later, q))
        mask = sum(masks[1:], masks[0]) if masks else None
        if mask is not None and extra_keys:
            mask = concatenate([mask, _zeros((*mask.shape[:-1], extra_keys), q)], -1)

        heads = [self._in_heads(x) for x in (q, k, v)]
        settings = self.dropout if self.training else 0.0, is_causal and not extra_keys
        if need_weights:
            y, weights = AttentionWithWeightsFunction(*settings)(*heads, mask)
            weights = weights.mean(1) if average_attn_weights else weights
            weights = weights if is_batched else weights[0]
        else:
            y, weights = ScaledDotProductAttentionFunction(*settings)(*heads, mask), None

        y = self.out_proj(y.swapaxes(1, 2).reshape(q.shape))
        if not is_batched:
            return y[0], weights
        return (y if self.batch_first else y.swapaxes(0, 1)), weights

    def _check_shapes(self, *shapes: tuple[int, ...]) -> None:
        q, k, v = shapes
        batch = 0 if self.batch_first else 1
        if not (
            len(q) == len(k) == len(v) in (2, 3)
            and (q[-1], k[-1], v[-1]) == (self.embed_dim, self.kdim, self.vdim)
            and k[:-1] == v[:-1]
            and (len(q) == 2 or q[batch] == k[batch])
        ):
            form = "(batch, {}, {})" if self.batch_first else "({}, batch, {})"
            wanted = map(form.format, "LSS", (self.embed_dim, self.kdim, self.vdim))
            raise lk.InputError(
                f"MultiheadAttention with batch_first={self.batch_first} takes a query, a key and "
                f"a value of shapes {', '.join(wanted)}, or all without batch; not {q}, {k}, {v}."
            )

    def _projected(self, inputs: list[Any]) -> Iterator[lk.Variable]:
        """Yield ``Q``, ``K`` and ``V``, with a batch axis in front."""
        apart = self.q_proj_weight, self.k_proj_weight, self.v_proj_weight
        for i, x in enumerate(inputs):
            rows = slice(i * self.embed_dim, (i + 1) * self.embed_dim)
            weight = apart[i] if self.in_proj_weight is None else self.in_proj_weight[rows]
            bias = None if self.in_proj_bias is None else self.in_proj_bias[rows]
            y = LinearFunction()(x, weight, bias)
            if y.ndim == 2:
                yield y[None]
            else:
                yield y if self.batch_first else y.swapaxes(0, 1)

    def _masks(
        self, padding: Any, attention: Any, q: lk.Variable, k: lk.Variable, is_batched: bool
    ) -> list[lk.Variable]:
        """Return the given masks as terms of ``M``, which broadcast to ``(batch, heads, L, S)``."""
        batch, heads, queries, keys = q.shape[0], self.num_heads, q.shape[1], k.shape[1]
        masks = []
        if padding is not None:
            shape = (batch, keys) if is_batched else (keys,)
            mask = _additive(_checked("key_padding_mask", padding, shape), q)
            masks.append(mask.reshape(batch, 1, 1, keys))
        if attention is not None:
            shapes = (queries, keys), (batch * heads, queries, keys)
            mask = _additive(_checked("attn_mask", attention, *shapes), q)
            masks.append(mask if mask.ndim == 2 else mask.reshape(batch, heads, queries, keys))
        return masks

    def _extended(self, x: lk.Variable, trained: lk.Parameter | None) -> lk.Variable:
        """Append what ``add_bias_kv`` and ``add_zero_attn`` ask for to the keys, or the values."""
        zeros = _zeros((x.shape[0], 1, self.embed_dim), x)
        extra = [] if trained is None else [trained + zeros]
        if self.add_zero_attn:
            extra.append(zeros)
        return concatenate([x, *extra], 1) if extra else x

    def _in_heads(self, x: lk.Variable) -> lk.Variable:
        """Turn ``(batch, length, embed_dim)`` into ``(batch, heads, length, head_dim)``."""
        return x.reshape(*x.shape[:2], self.num_heads, self.head_dim).swapaxes(1, 2)

    def extra_repr(self) -> str:
        sizes = f"{self.embed_dim}, {self.num_heads}"
        return f"{sizes}, dropout={self.dropout}, batch_first={self.batch_first}"

    @classmethod
    def examples(cls, rng: np.random.Generator) -> Iterator[lk.Example]:
        query, key, value = rng.standard_normal((3, 2, 3, 4), dtype=np.float32)
        layer = cls(4, 2, dropout=0.25, batch_first=True)
        yield lk.Example(layer, query, key, value, kwargs={"is_causal": True})


def _checked(name: str, mask: Any, *shapes: tuple[int, ...]) -> Any:
    mask = mask if hasattr(mask, "shape") else np.asarray(mask)
    if mask.dtype.kind not in "bf" or mask.shape not in shapes:
        raise lk.InputError(
            f"MultiheadAttention: {name} has shape {' or '.join(map(str, shapes))}, and holds "
            "booleans, True where a query may not look, or floats to add to the scores. "
            f"This is {mask.dtype} of shape {mask.shape}."
        )
    return mask


def _additive(mask: Any, like: lk.Variable) -> lk.Variable:
    """Return a mask as a term of the scores: ``−∞`` for True, and zero for False."""
    term = mask if isinstance(mask, lk.Variable) else lk.Variable(mask, requires_grad=False)
    if term.dtype.kind == "b":
        values = lk.array_module(term.data).where(term.data, -np.inf, 0)
        term = lk.Variable(values, requires_grad=False)
    return term if term.dtype == like.dtype else term.astype(like.dtype)


def _zeros(shape: tuple[int, ...], like: lk.Variable) -> Any:
    return lk.array_module(like.data).zeros(shape, like.dtype)
