"""Resizing and pooling in PyTorch, rewritten as products for export."""

import torch
from torch.nn import functional as F

from .common import rewrite, tensors, up


def separable(x, matrix):
    if 0 in x.shape[-2:]:
        raise ValueError("the image is empty")
    wide = up(x)
    rows, columns = (matrix(n).to(wide.dtype) for n in x.shape[-2:])
    return (rows @ wide @ columns.T).to(x.dtype)


def tents(sources, n):
    return (1 - (sources.clamp(0, n - 1)[:, None] - torch.arange(n)).abs()).clamp(min=0)


def plain_upsample(x):
    return F.interpolate(x, scale_factor=2, mode="bilinear", align_corners=False)


def upsample(x):
    return separable(x, lambda n: tents((torch.arange(2 * n) + 0.5) / 2 - 0.5, n))


def asymmetric_upsample(x):
    """Pixels are sampled at their corners, without the half-pixel offset."""
    return separable(x, lambda n: tents(torch.arange(2 * n) / 2, n))


def plain_adaptive_pool(x):
    return F.adaptive_avg_pool2d(x, 4)


def bins(starts, stops, n):
    inside = (torch.arange(n) >= starts[:, None]) & (torch.arange(n) < stops[:, None])
    return inside.double() / inside.sum(1, keepdim=True)


def adaptive_pool(x):
    i = torch.arange(4)
    return separable(x, lambda n: bins(i * n // 4, ((i + 1) * n + 3) // 4, n))


def fixed_stride_pool(x):
    """One stride and one kernel size stand for the bins, which is right if 4 divides the size."""
    i = torch.arange(4)
    return separable(x, lambda n: bins(i * (n // 4), n - (3 - i) * (n // 4), n))


PAIRS = [
    rewrite(
        "bilinear upsampling", tensors((2, 3, 5, 6)), upsample, asymmetric_upsample, plain_upsample
    ),
    rewrite(
        "adaptive average pooling",
        tensors((2, 3, 16, 16), dtype=torch.float64),
        adaptive_pool,
        fixed_stride_pool,
        plain_adaptive_pool,
        witness=tensors((2, 3, 14, 14), dtype=torch.float64),
    ),
]
