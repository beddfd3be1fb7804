"""Scaled dot-product attention."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

import layerkit as lk

from .definitions import PlainAttention


class ScaledDotProductAttentionFunction(lk.Function):
    """Averages values by how well their keys fit a query: ``y = P V``, ``P = softmax(s Q Kᵀ + M)``.

    Shapes: ``query`` is ``(..., L, E)``, ``key`` is ``(..., S, E)``, ``value`` is ``(..., S, Ev)``
    and ``y`` is ``(..., L, Ev)``; the leading axes broadcast. The optional ``attn_mask`` broadcasts
    to ``(..., L, S)``. A boolean one is True where a query may look, and a float one is ``M``.
    A query that may look nowhere gives zeros, and no gradient.

    Gradients: ``gV = Pᵀ gy``; and with ``gP = gy Vᵀ`` and ``gM = P (gP − Σ gP P)``,
    ``gQ = s gM K`` and ``gK = s gMᵀ Q``.

    Args:
        dropout_p: The probability of dropping an element of ``P``. Pass 0 in evaluation.
        is_causal: Query ``i`` looks only at keys 0 to ``i``, and only where the mask allows.
        scale: The factor ``s``; by default ``1 / sqrt(E)``.
    """

    signature = "query, key, value, attn_mask?"

    def __init__(
        self, dropout_p: float = 0.0, is_causal: bool = False, *, scale: float | None = None
    ) -> None:
        if not 0 <= dropout_p <= 1:
            raise ValueError(f"dropout_p is a probability, from 0 to 1, not {dropout_p!r}.")
        self.dropout_p, self.is_causal, self.scale = dropout_p, is_causal, scale

    def check_type_forward(self, inputs: lk.Arrays) -> None:
        query, key, value, mask = inputs
        q, k, v = query.shape, key.shape, value.shape
        if any(array.dtype.kind != "f" for array in (query, key, value)):
            raise lk.InputError("attention: query, key and value are floats; convert them.")
        fits = min(len(q), len(k), len(v)) >= 2 and q[-1] == k[-1] and k[-2] == v[-2]
        if not fits or _broadcast(q[:-2], k[:-2], v[:-2]) is None:
            raise lk.InputError(
                "attention: query, key and value are (..., L, E), (..., S, E) and (..., S, Ev), "
                f"with leading axes that broadcast, not {q}, {k} and {v}."
            )
        scores = (*np.broadcast_shapes(q[:-2], k[:-2]), q[-2], k[-2])
        if mask is not None and mask.dtype.kind not in "bf":
            raise lk.InputError(
                f"attention: attn_mask has dtype {mask.dtype}. Pass booleans, True where a query "
                "may look, or floats to add to the scores."
            )
        if mask is not None and _broadcast(mask.shape, scores) != scores:
            raise lk.InputError(
                f"attention: attn_mask of shape {mask.shape} does not broadcast to the scores' "
                f"shape (..., L, S) = {scores}."
            )

    def forward(self, inputs: lk.Arrays) -> lk.Outputs:
        query, key, value, mask = inputs
        xp = self.xp
        dtype = np.result_type(query.dtype, key.dtype, value.dtype)
        self.s = 1 / math.sqrt(key.shape[-1] or 1) if self.scale is None else float(self.scale)
        # In float16, the products would overflow.
        query = query.astype(np.promote_types(dtype, np.float32), copy=False)
        scores = (query * self.s) @ key.swapaxes(-1, -2)
        if mask is not None and mask.dtype.kind == "b":
            xp.copyto(scores, -np.inf, where=~mask)
        elif mask is not None:
            scores += mask
        if self.is_causal:
            xp.copyto(scores, -np.inf, where=~xp.tri(*scores.shape[-2:], dtype=bool))
        self.weights = self.used = _softmax(scores)
        if p := self.dropout_p:
            kept = xp.asarray(self.rng.random(scores.shape, dtype=np.float32) >= p)
            self.used = self.weights * kept * float(1 / (1 - p) if p < 1 else 0)
        return (self.used @ value).astype(dtype, copy=False)

    def backward(self, inputs: lk.Arrays, grad_outputs: lk.Arrays) -> lk.Gradients:
        query, key, value, mask = inputs
        gy = grad_outputs[0].astype(self.used.dtype, copy=False)
        need_query, need_key, need_value, need_mask = self.needs_grad
        g_query = g_key = g_value = g_mask = None
        if need_value:
            g_value = lk.unbroadcast(self.used.swapaxes(-1, -2) @ gy, value.shape)
        if need_query or need_key or need_mask:
            g_used = gy @ value.swapaxes(-1, -2)
            if len(grad_outputs) > 1:  # P is an output too
                g_used = g_used + grad_outputs[1]
            weighted = self.used * g_used  # gP P, dropout included
            g_scores = weighted - self.weights * weighted.sum(axis=-1, keepdims=True)
            if need_query:
                g_query = lk.unbroadcast(g_scores @ key, query.shape) * self.s
            if need_key:
                g_key = lk.unbroadcast(g_scores.swapaxes(-1, -2) @ query, key.shape) * self.s
            if need_mask:
                g_mask = lk.unbroadcast(g_scores, mask.shape)
        return g_query, g_key, g_value, g_mask

    @classmethod
    def examples(cls, rng: np.random.Generator) -> Iterator[lk.Example]:
        shapes = [(2, 3, 4), (2, 5, 4), (2, 5, 2), (3, 5)]
        *qkv, bias = (rng.standard_normal(shape, dtype=np.float32) for shape in shapes)
        allowed = rng.random((3, 5)) < 0.7
        allowed[1] = False

        def example(name: str, inputs: list[lk.Array], **settings: Any) -> lk.Example:
            claims: dict[str, Any] = {}
            if cls is ScaledDotProductAttentionFunction:  # a subclass may have other maths
                causal = 1 if settings.get("is_causal") else None
                claims = {
                    "reference": PlainAttention(**settings),
                    "causal": causal,
                    "independent": 0,
                }
            return lk.Example(cls(**settings), *inputs, name=name, **claims)

        yield example("causal", [array[:, :3] for array in qkv], is_causal=True)
        yield example("boolean-mask", [*qkv, allowed])
        yield example("float-mask-dropout", [*qkv, bias], dropout_p=0.25, scale=0.7)


class AttentionWithWeightsFunction(ScaledDotProductAttentionFunction):
    """Returns ``y`` and the weights ``P``, after dropout. The leading axes must be equal."""

    def forward(self, inputs: lk.Arrays) -> lk.Outputs:
        y: Any = super().forward(inputs)
        return y, self.used.astype(y.dtype, copy=False)


def _softmax(scores: lk.Array) -> lk.Array:
    """Take the softmax of each row in place. A row that is all −∞ becomes zeros, and not NaN."""
    if scores.size:
        xp = lk.array_module(scores)
        peak = scores.max(axis=-1, keepdims=True)
        scores -= xp.where(peak == -np.inf, 0, peak)
        xp.exp(scores, out=scores)
        scores /= xp.maximum(scores.sum(axis=-1, keepdims=True), 1)  # any other row holds a 1
    return scores


def _broadcast(*shapes: tuple[int, ...]) -> tuple[int, ...] | None:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        return None
