"""PyTorch layers whose gradient is wrong only at other lengths than the example's."""

from functools import partial

import numpy as np
import torch
from torch.nn import functional as F

from ..case import Pair
from .common import normal, randn, require, torch_agrees

pair = partial(Pair, kind="lengths")


class ChunkedCrossEntropy(torch.autograd.Function):
    """The mean loss. Backward forms the softmax for 1,024 tokens at a time."""

    @staticmethod
    def forward(ctx, logits, labels):
        require(len(labels) and labels.min() >= 0, "there must be labels, and none below 0")
        ctx.save_for_backward(logits, labels)
        return F.cross_entropy(logits, labels)

    @staticmethod
    def backward(ctx, gy):
        errors = torch.cat(chunk_errors(*ctx.saved_tensors))
        return gy * errors / len(errors), None


class MeanOfMeansCrossEntropy(ChunkedCrossEntropy):
    """Backward averages the chunks' means, which overweights a short chunk past 1,024 tokens."""

    @staticmethod
    def backward(ctx, gy):
        chunks = chunk_errors(*ctx.saved_tensors)
        return gy * torch.cat([chunk / len(chunk) for chunk in chunks]) / len(chunks), None


def chunk_errors(logits, labels):
    chunks = zip(logits.split(1024), labels.split(1024), strict=True)
    return [z.softmax(1) - F.one_hot(t, z.shape[1]).to(z.dtype) for z, t in chunks]


class RowNorm(torch.autograd.Function):
    """RMS normalisation, whose backward reduces a row in tiles of 2,048 columns."""

    @staticmethod
    def forward(ctx, x):
        scale = (x.square().mean(-1, keepdim=True) + 1e-5).rsqrt()
        ctx.save_for_backward(x, scale)
        return x * scale

    @staticmethod
    def backward(ctx, gy):
        x, scale = ctx.saved_tensors
        y = x * scale
        dot = sum(tile.sum(-1, keepdim=True) for tile in (gy * y).split(2048, -1))
        return scale * (gy - y * dot / x.shape[-1])


class OneTileRowNorm(RowNorm):
    """Backward's reduction reads one tile, and misses the columns past 2,048."""

    @staticmethod
    def backward(ctx, gy):
        x, scale = ctx.saved_tensors
        y = x * scale
        dot = (gy * y)[..., : min(x.shape[-1], 2048)].sum(-1, keepdim=True)
        return scale * (gy - y * dot / x.shape[-1])


class TokenShift(torch.autograd.Function):
    """RWKV's mix of each token with the one before it. Backward runs in chunks of 40 steps."""

    @staticmethod
    def forward(ctx, x):
        return 0.7 * x + 0.3 * F.pad(x, (0, 0, 1, 0))[:, :-1]

    @staticmethod
    def backward(ctx, gy):
        gx = 0.7 * gy
        for start in range(0, gy.shape[1], 40):
            later = gy[:, start + 1 : start + 41]
            gx[:, start : start + later.shape[1]] += 0.3 * later
        return gx


class HalolessTokenShift(TokenShift):
    """No gradient crosses from one chunk of 40 steps into the chunk before it."""

    @staticmethod
    def backward(ctx, gy):
        gx = 0.7 * gy
        for start in range(0, gy.shape[1], 40):
            later = gy[:, start : start + 40][:, 1:]
            gx[:, start : start + later.shape[1]] += 0.3 * later
        return gx


class Haar(torch.autograd.Function):
    """One level of the Haar transform. An odd length repeats its last sample."""

    @staticmethod
    def forward(ctx, x):
        ctx.n = x.shape[-1]
        x = torch.cat([x, x[..., ctx.n - ctx.n % 2 :]], -1)
        even, odd = x[..., ::2], x[..., 1::2]
        return (even + odd) * 0.5**0.5, (even - odd) * 0.5**0.5

    @staticmethod
    def backward(ctx, g_low, g_high):
        g = inverse_haar(g_low, g_high)
        g[..., ctx.n - ctx.n % 2 : ctx.n] += g[..., ctx.n :]
        return g[..., : ctx.n]


class CroppingHaar(Haar):
    """Backward crops the repeated sample of an odd length, and loses its gradient."""

    @staticmethod
    def backward(ctx, g_low, g_high):
        return inverse_haar(g_low, g_high)[..., : ctx.n]


def inverse_haar(low, high):
    return torch.stack([low + high, low - high], -1).flatten(-2) * 0.5**0.5


class FourBins(torch.autograd.Function):
    """Adaptive average pooling to four bins."""

    @staticmethod
    def forward(ctx, x):
        ctx.shape = x.shape
        return F.adaptive_avg_pool1d(x, 4)

    @staticmethod
    def backward(ctx, gy):
        gx = gy.new_zeros(ctx.shape)
        for i, start, stop in bins(ctx.shape[-1]):
            gx[..., start:stop] += gy[..., i, None] / (stop - start)
        return gx


class DisjointFourBins(FourBins):
    """Backward assigns where it should add: bins overlap when 4 does not divide the length."""

    @staticmethod
    def backward(ctx, gy):
        gx = gy.new_zeros(ctx.shape)
        for i, start, stop in bins(ctx.shape[-1]):
            gx[..., start:stop] = gy[..., i, None] / (stop - start)
        return gx


def bins(n):
    return [(i, i * n // 4, -(-(i + 1) * n // 4)) for i in range(4)]


class AlignedSoftmax(torch.autograd.Function):
    """Backward pads each row to a multiple of 128 lanes, and clears the lanes that it added."""

    @staticmethod
    def forward(ctx, x):
        y = x.softmax(-1)
        ctx.save_for_backward(y)
        return y

    @staticmethod
    def backward(ctx, gy):
        (y,) = ctx.saved_tensors
        n = y.shape[-1]
        products = F.pad(gy * y, (0, -n % 128), value=torch.nan)
        products[..., n:] = 0
        return y * (gy - products.sum(-1, keepdim=True))


class MinusZeroSoftmax(AlignedSoftmax):
    """``[-pad:]`` clears the whole row when there is no padding, at multiples of 128."""

    @staticmethod
    def backward(ctx, gy):
        (y,) = ctx.saved_tensors
        pad = -y.shape[-1] % 128
        products = F.pad(gy * y, (0, pad), value=torch.nan)
        products[..., -pad:] = 0
        return y * (gy - products.sum(-1, keepdim=True))


PAIRS = [
    pair(
        "mean_of_chunk_means",
        inputs=lambda: (randn(6, 5), torch.tensor([1, 4, 0, 2, 2, 3])),
        right=lambda: ChunkedCrossEntropy,
        wrong=lambda: MeanOfMeansCrossEntropy,
        is_sound=lambda f: torch_agrees(f, normal(1100, 5), np.arange(1100) % 5),
    ),
    pair(
        "row_wider_than_a_tile",
        inputs=lambda: (randn(3, 8),),
        right=lambda: RowNorm,
        wrong=lambda: OneTileRowNorm,
        is_sound=lambda f: torch_agrees(f, normal(2, 3000)),
    ),
    pair(
        "chunks_without_a_halo",
        inputs=lambda: (randn(2, 6, 4),),
        right=lambda: TokenShift,
        wrong=lambda: HalolessTokenShift,
        is_sound=lambda f: torch_agrees(f, normal(2, 45, 4)),
    ),
    pair(
        "wavelet_at_odd_length",
        inputs=lambda: (randn(2, 3, 8),),
        right=lambda: Haar,
        wrong=lambda: CroppingHaar,
        is_sound=lambda f: torch_agrees(f, normal(2, 3, 7)),
    ),
    pair(
        "overlapping_adaptive_bins",
        inputs=lambda: (randn(2, 3, 12),),
        right=lambda: FourBins,
        wrong=lambda: DisjointFourBins,
        is_sound=lambda f: torch_agrees(f, normal(2, 3, 10)),
    ),
    pair(
        "no_padding_at_128_lanes",
        inputs=lambda: (randn(3, 10),),
        right=lambda: AlignedSoftmax,
        wrong=lambda: MinusZeroSoftmax,
        is_sound=lambda f: torch_agrees(f, normal(3, 128)),
    ),
]
