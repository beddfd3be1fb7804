"""Batch, layer and root-mean-square normalization."""

import layerkit as lk

from .batch_function import (
    BatchNormFunction,
    FixedBatchNormFunction,
    batch_norm,
    batch_norm_examples,
)
from .batch_link import BatchNorm1d, BatchNorm2d
from .sample_function import LayerNormFunction, RMSNormFunction, layer_norm, rms_norm
from .sample_link import LayerNorm, RMSNorm

__all__ = [
    "BatchNorm1d",
    "BatchNorm2d",
    "BatchNormFunction",
    "FixedBatchNormFunction",
    "LayerNorm",
    "LayerNormFunction",
    "RMSNorm",
    "RMSNormFunction",
    "batch_norm",
    "layer_norm",
    "rms_norm",
]


@lk.hookimpl
def layerkit_register(registry: lk.Registrar) -> None:
    """Offer the layers. PyTorch mixes settings among these inputs, so ``F`` has plain functions."""
    registry.add(batch_norm, examples=batch_norm_examples)
    registry.add(layer_norm, examples=LayerNormFunction.examples)
    registry.add(rms_norm, examples=RMSNormFunction.examples)
    for link in (BatchNorm1d, BatchNorm2d, LayerNorm, RMSNorm):
        registry.add(link)
