"""Layers for sequences: embeddings, a recurrent cell and attention."""

import layerkit as lk

from .attention import ScaledDotProductAttentionFunction
from .embedding import Embedding, EmbeddingFunction
from .lstm import LSTMCell, LSTMCellFunction
from .multihead import MultiheadAttention

__all__ = [
    "Embedding",
    "EmbeddingFunction",
    "LSTMCell",
    "LSTMCellFunction",
    "MultiheadAttention",
    "ScaledDotProductAttentionFunction",
]


@lk.hookimpl
def layerkit_register(registry: lk.Registrar) -> None:
    """Offer ``F.embedding``, ``F.lstm_cell``, ``F.scaled_dot_product_attention`` and the links."""
    registry.add(EmbeddingFunction, name="embedding")
    registry.add(LSTMCellFunction, name="lstm_cell")
    registry.add(ScaledDotProductAttentionFunction, name="scaled_dot_product_attention")
    registry.add(Embedding)
    registry.add(LSTMCell)
    registry.add(MultiheadAttention)
