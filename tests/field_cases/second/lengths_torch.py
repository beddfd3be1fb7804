"""PyTorch gradients that are right at the example's lengths and wrong at others."""

from functools import partial

import torch
from torch.autograd import Function
from torch.nn import functional

from .probes import TORCH

in_torch = partial(TORCH.pair, kind="lengths")


class PointMaxPool(Function):
    """The largest value of each feature over a cloud of shape (batch, points, features)."""

    @staticmethod
    def forward(ctx, x):
        y, winners = x.max(dim=1, keepdim=True)
        ctx.shape, ctx.winners = x.shape, winners.int()
        return y.squeeze(1)

    @staticmethod
    def backward(ctx, gy):
        return gy.new_zeros(ctx.shape).scatter_(1, ctx.winners.long(), gy[:, None])


class BytePointMaxPool(PointMaxPool):
    """The winners are saved as bytes, which wrap past 256 points."""

    @staticmethod
    def forward(ctx, x):
        y, winners = x.max(dim=1, keepdim=True)
        ctx.shape, ctx.winners = x.shape, winners.to(torch.uint8)
        return y.squeeze(1)


def head_gradients(ctx, gy, divisor):
    hidden, weight, labels = ctx.saved_tensors
    g_hidden, g_weight = [], torch.zeros_like(weight)
    chunks = list(zip(hidden.split(1024), labels.split(1024), strict=True))
    for rows, targets in chunks:
        g_logits = (rows @ weight.T).softmax(1)
        g_logits[torch.arange(len(rows)), targets] -= 1
        g_logits = g_logits * gy / max(divisor(len(rows), len(chunks)), 1)
        g_hidden.append(g_logits @ weight)
        g_weight += g_logits.T @ rows
    return torch.cat(g_hidden), g_weight, None


class FusedHeadLoss(Function):
    """A linear head and its mean cross-entropy, 1,024 tokens at a time."""

    @staticmethod
    def forward(ctx, hidden, weight, labels):
        ctx.save_for_backward(hidden, weight, labels)
        chunks = zip(hidden.split(1024), labels.split(1024), strict=True)
        total = sum(functional.cross_entropy(h @ weight.T, t, reduction="sum") for h, t in chunks)
        return total / max(len(hidden), 1)

    @staticmethod
    def backward(ctx, gy):
        return head_gradients(ctx, gy, lambda rows, chunks: len(ctx.saved_tensors[0]))


class MeanOfMeansHeadLoss(FusedHeadLoss):
    """Backward averages the chunks' means, which overweights a short last chunk."""

    @staticmethod
    def backward(ctx, gy):
        return head_gradients(ctx, gy, lambda rows, chunks: rows * chunks)


def unroll(x, state):
    states = torch.empty_like(x)
    for t in range(x.shape[1]):
        states[:, t] = state = torch.tanh(0.7 * state + x[:, t])
    return states


def replay(ctx, gy, last_size):
    x, checkpoints = ctx.saved_tensors
    gx, carry, count = torch.zeros_like(x), 0, -(-x.shape[1] // 24)
    for segment in reversed(range(count)):
        start, size = 24 * segment, last_size if segment == count - 1 else 24
        states = unroll(x[:, start : start + size], checkpoints[:, segment])
        for t in reversed(range(size)):
            gx[:, start + t] = (gy[:, start + t] + carry) * (1 - states[:, t] ** 2)
            carry = 0.7 * gx[:, start + t]
    return gx


class CheckpointedRecurrence(Function):
    """Keeps every 24th state, and recomputes the others in backward."""

    @staticmethod
    def forward(ctx, x):
        states = unroll(x, 0)
        ctx.save_for_backward(x, functional.pad(states, (1, 0))[:, ::24])
        return states

    @staticmethod
    def backward(ctx, gy):
        return replay(ctx, gy, (gy.shape[1] - 1) % 24 + 1)


class RemainderRecurrence(CheckpointedRecurrence):
    """The last segment's size is taken as length % 24, so a full one is skipped."""

    @staticmethod
    def backward(ctx, gy):
        return replay(ctx, gy, gy.shape[1] % 24)


class LayerScale(Function):
    """The gain's gradient is a sum of partial sums, one for each program of 192 rows."""

    @staticmethod
    def forward(ctx, residual, x, gain):
        ctx.save_for_backward(x, gain)
        return residual + x * gain

    @staticmethod
    def backward(ctx, gy):
        x, gain = ctx.saved_tensors
        return gy, gy * gain, sum(part.sum(0) for part in (gy * x).split(192))


class FlooredGridLayerScale(LayerScale):
    """The number of programs is rounded down, which drops the rows after the last full block."""

    @staticmethod
    def backward(ctx, gy):
        x, gain = ctx.saved_tensors
        parts = (gy * x).split(192)[: max(len(x) // 192, 1)]
        return gy, gy * gain, sum(part.sum(0) for part in parts)


class CentreSpectrum(Function):
    """Moves the zero frequency of an image's spectrum to the middle."""

    @staticmethod
    def forward(ctx, x):
        return x.roll((x.shape[-2] // 2, x.shape[-1] // 2), (-2, -1))

    @staticmethod
    def backward(ctx, gy):
        return gy.roll((-(gy.shape[-2] // 2), -(gy.shape[-1] // 2)), (-2, -1))


class FlooredCentreSpectrum(CentreSpectrum):
    """``-n // 2`` is not ``-(n // 2)`` at an odd height or width."""

    @staticmethod
    def backward(ctx, gy):
        return gy.roll((-gy.shape[-2] // 2, -gy.shape[-1] // 2), (-2, -1))


class FaceNormals(Function):
    @staticmethod
    def forward(ctx, u, v):
        ctx.save_for_backward(u, v)
        return torch.linalg.cross(u, v)

    @staticmethod
    def backward(ctx, gy):
        u, v = ctx.saved_tensors
        return torch.linalg.cross(v, gy), torch.linalg.cross(gy, u)


class FirstAxisFaceNormals(FaceNormals):
    """Backward crosses along the first axis of length 3, which is wrong for three faces."""

    @staticmethod
    def backward(ctx, gy):
        (u, v), dim = ctx.saved_tensors, list(gy.shape).index(3)
        return torch.linalg.cross(v, gy, dim=dim), torch.linalg.cross(gy, u, dim=dim)


def local_weights(q, k, window):
    lag = torch.arange(len(q))[:, None] - torch.arange(len(k))
    return (q @ k.T).masked_fill((lag < 0) | (lag >= window), -torch.inf).softmax(1)


def local_gradients(ctx, gy, window):
    q, k, v = ctx.saved_tensors
    p, gp = local_weights(q, k, window), gy @ v.T
    g_scores = p * (gp - (p * gp).sum(1, keepdim=True))
    return g_scores @ k, g_scores.T @ q, p.T @ gy


class SlidingAttention(Function):
    @staticmethod
    def forward(ctx, q, k, v):
        ctx.save_for_backward(q, k, v)
        return local_weights(q, k, 80) @ v

    @staticmethod
    def backward(ctx, gy):
        return local_gradients(ctx, gy, 80)


class WideSlidingAttention(SlidingAttention):
    """Backward's window holds 81 keys, and forward's 80."""

    @staticmethod
    def backward(ctx, gy):
        return local_gradients(ctx, gy, 81)


PAIRS = [
    in_torch(
        "argmax_in_a_byte",
        example=lambda d: (d.normal(2, 6, 4),),
        witness=lambda d: (d.normal(2, 500, 4),),
        right=lambda: PointMaxPool,
        wrong=lambda: BytePointMaxPool,
    ),
    in_torch(
        "mean_of_chunk_means",
        example=lambda d: (d.normal(6, 4), d.normal(5, 4), d.integers(5, 6)),
        witness=lambda d: (d.normal(1100, 4), d.normal(5, 4), d.integers(5, 1100)),
        right=lambda: FusedHeadLoss,
        wrong=lambda: MeanOfMeansHeadLoss,
    ),
    in_torch(
        "full_last_segment",
        example=lambda d: (d.normal(2, 7),),
        witness=lambda d: (d.normal(2, 48),),
        right=lambda: CheckpointedRecurrence,
        wrong=lambda: RemainderRecurrence,
    ),
    in_torch(
        "floored_grid",
        example=lambda d: (d.normal(5, 4), d.normal(5, 4), d.normal(4)),
        witness=lambda d: (d.normal(200, 4), d.normal(200, 4), d.normal(4)),
        right=lambda: LayerScale,
        wrong=lambda: FlooredGridLayerScale,
    ),
    in_torch(
        "negative_floor_shift",
        example=lambda d: (d.normal(2, 4, 6),),
        witness=lambda d: (d.normal(2, 4, 5),),
        right=lambda: CentreSpectrum,
        wrong=lambda: FlooredCentreSpectrum,
    ),
    in_torch(
        "cross_of_three_faces",
        example=lambda d: (d.normal(5, 3), d.normal(5, 3)),
        witness=lambda d: (d.normal(3, 3), d.normal(3, 3)),
        right=lambda: FaceNormals,
        wrong=lambda: FirstAxisFaceNormals,
    ),
    in_torch(
        "window_one_wider",
        example=lambda d: tuple(d.normal(3, 6, 4)),
        witness=lambda d: tuple(d.normal(3, 100, 4)),
        right=lambda: SlidingAttention,
        wrong=lambda: WideSlidingAttention,
    ),
]
