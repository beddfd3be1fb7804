"""Attention as its formula says, however slow. The checks compare the layer with this."""

import math
from dataclasses import dataclass

import numpy as np

import layerkit as lk


@dataclass
class PlainAttention(lk.Function):
    """``y = dropout(softmax(s Q Kᵀ + M)) V``. As a Function, it gets the layer's random numbers."""

    dropout_p: float = 0.0
    is_causal: bool = False
    scale: float | None = None

    signature = "query, key, value, attn_mask?"

    def forward(self, inputs: lk.Arrays) -> lk.Outputs:
        query, key, value, mask = inputs
        scale = 1 / math.sqrt(key.shape[-1]) if self.scale is None else self.scale
        scores = scale * query @ key.mT
        if mask is not None:
            scores = np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + mask
        if self.is_causal:
            scores = np.where(np.tri(*scores.shape[-2:], dtype=np.bool_), scores, -np.inf)

        # P = exp(scores) / Σ exp(scores), and 0 for a query that may look nowhere.
        log_total = np.logaddexp.reduce(scores, axis=-1, keepdims=True)
        weights = np.exp(scores - np.where(log_total == -np.inf, 0, log_total))
        if self.dropout_p:
            is_kept = self.rng.random(weights.shape, dtype=np.float32) >= self.dropout_p
            weights = weights * is_kept / (1 - self.dropout_p)
        return weights @ value
