"""Right PyTorch layers from vision, rendering, flows and metric learning."""

from functools import partial
from itertools import product

import torch
from torch.autograd import Function
from torch.nn import functional

from .probes import TORCH

entry = partial(TORCH.pair, kind="right-only")


class RayWeights(Function):
    """The weights of n samples on a ray, from their raw densities and n + 1 sorted edges."""

    @staticmethod
    def forward(ctx, raw, edges):
        density, widths = functional.softplus(raw, threshold=40), edges.diff(dim=1)
        depth = density * widths
        light = (-functional.pad(depth.cumsum(1), (1, 0))).exp()
        weights = -light[:, :-1] * (-depth).expm1()
        ctx.save_for_backward(raw, density, widths, light, weights)
        return weights

    @staticmethod
    def backward(ctx, gy):
        raw, density, widths, light, weights = ctx.saved_tensors
        behind = functional.pad((gy * weights).flip(1).cumsum(1).flip(1), (0, 1))[:, 1:]
        g_depth = gy * light[:, 1:] - behind
        g_edges = -functional.pad(g_depth * density, (1, 1)).diff(dim=1)
        return g_depth * widths * raw.sigmoid(), g_edges


class SplatConic(Function):
    """The three entries of the inverse of a 2D covariance, which is dilated by 0.3."""

    @staticmethod
    def forward(ctx, scales, angle):
        inverse = 1 / (scales**2 + 0.3)
        cos, sin = (2 * angle).cos(), (2 * angle).sin()
        mean, gap = inverse.mean(1), (inverse[:, 0] - inverse[:, 1]) / 2
        ctx.save_for_backward(scales, inverse, cos, sin, gap)
        return torch.stack([mean + gap * cos, gap * sin, mean - gap * cos], 1)

    @staticmethod
    def backward(ctx, gy):
        scales, inverse, cos, sin, gap = ctx.saved_tensors
        a, b, c = gy.unbind(1)
        g_gap = (a - c) * cos + b * sin
        g_scales = -torch.stack([a + c + g_gap, a + c - g_gap], 1) * scales * inverse**2
        return g_scales, 2 * gap * (b * cos - (a - c) * sin)


def shift_frames(x, segments, direction):
    clips = x.reshape(len(x) // segments, segments, *x.shape[1:])
    clips = clips.flip(1) if direction < 0 else clips
    out, fold = torch.zeros_like(clips), x.shape[1] // 4
    out[:, :-1, :fold] = clips[:, 1:, :fold]
    out[:, 1:, fold : 2 * fold] = clips[:, :-1, fold : 2 * fold]
    out[:, :, 2 * fold :] = clips[:, :, 2 * fold :]
    return (out.flip(1) if direction < 0 else out).reshape(x.shape)


class TemporalShift(Function):
    """The first axis holds clips of ``segments`` frames. Half of the channels move in time."""

    @staticmethod
    def forward(ctx, x, segments):
        ctx.segments = segments
        return shift_frames(x, segments, 1)

    @staticmethod
    def backward(ctx, gy):
        return shift_frames(gy, ctx.segments, -1), None


def binomial_kernel(x):
    taps = x.new_tensor([1, 3, 3, 1]) / 4
    return taps.outer(taps).repeat(x.shape[1], 1, 1, 1)


class BlurUpsample(Function):
    """Doubles height and width by inserting zeros and filtering with [1, 3, 3, 1]."""

    @staticmethod
    def forward(ctx, x):
        return functional.conv_transpose2d(
            x, binomial_kernel(x), stride=2, padding=1, groups=x.shape[1]
        )

    @staticmethod
    def backward(ctx, gy):
        return functional.conv2d(gy, binomial_kernel(gy), stride=2, padding=1, groups=gy.shape[1])


class CayleyRotation(Function):
    """An orthogonal matrix from the skew part of a square one."""

    @staticmethod
    def forward(ctx, a):
        eye = torch.eye(a.shape[-1], dtype=a.dtype)
        inverse = torch.linalg.inv(eye + a - a.mT)
        ctx.save_for_backward(inverse)
        return 2 * inverse - eye

    @staticmethod
    def backward(ctx, gy):
        (inverse,) = ctx.saved_tensors
        g = -2 * inverse.mT @ gy @ inverse.mT
        return g - g.mT


class ThreeInterpolate(Function):
    """Blends the features of each point's three neighbours, with weights that sum to one."""

    @staticmethod
    def forward(ctx, features, neighbours, weights):
        ctx.save_for_backward(features, neighbours, weights)
        return sum(features[neighbours[:, k]] * weights[:, k, None] for k in range(3))

    @staticmethod
    def backward(ctx, gy):
        features, neighbours, weights = ctx.saved_tensors
        g_features, g_weights = torch.zeros_like(features), torch.zeros_like(weights)
        for k in range(3):
            g_features.index_put_((neighbours[:, k],), gy * weights[:, k, None], accumulate=True)
            g_weights[:, k] = (gy * features[neighbours[:, k]]).sum(1)
        return g_features, None, g_weights


class ReversibleBlock(Function):
    """Two additive couplings. Backward reads the output, and rebuilds the input from it."""

    @staticmethod
    def forward(ctx, x, f, g):
        x1, x2 = x.chunk(2, 1)
        y1 = x1 + (x2 @ f).tanh()
        y = torch.cat([y1, x2 + (y1 @ g).tanh()], 1)
        ctx.save_for_backward(y, f, g)
        return y

    @staticmethod
    def backward(ctx, gy):
        y, f, g = ctx.saved_tensors
        (y1, y2), (g1, g2) = y.chunk(2, 1), gy.chunk(2, 1)
        second = (y1 @ g).tanh()
        x2, g_second = y2 - second, g2 * (1 - second**2)
        g1 = g1 + g_second @ g.T
        g_first = g1 * (1 - (x2 @ f).tanh() ** 2)
        return torch.cat([g1, g2 + g_first @ f.T], 1), x2.T @ g_first, y1.T @ g_second


class PairedContrast(Function):
    """The symmetric contrastive loss of matched rows, at a temperature of 0.07."""

    @staticmethod
    def forward(ctx, images, texts):
        logits = images @ texts.T / 0.07
        rows, columns = logits.log_softmax(1), logits.log_softmax(0)
        ctx.save_for_backward(images, texts, rows, columns)
        return -(rows + columns).trace() / (2 * max(len(images), 1))

    @staticmethod
    def backward(ctx, gy):
        images, texts, rows, columns = ctx.saved_tensors
        g = rows.exp() + columns.exp()
        g.diagonal().sub_(2)
        g = g * gy / (0.14 * max(len(images), 1))
        return g @ texts, g.T @ images


class SoftAlignment(Function):
    """Soft dynamic time warping of cost matrices, in a table with an infinite border."""

    @staticmethod
    def forward(ctx, costs):
        batch, n, m = costs.shape
        table, shares = (
            costs.new_full((batch, n + 1, m + 1), torch.inf),
            costs.new_empty(n, m, 3, batch),
        )
        table[:, 0, 0] = 0
        for i, j in product(range(n), range(m)):
            options = -torch.stack([table[:, i, j], table[:, i, j + 1], table[:, i + 1, j]])
            table[:, i + 1, j + 1] = costs[:, i, j] - options.logsumexp(0)
            shares[i, j] = options.softmax(0)
        ctx.save_for_backward(shares)
        return table[:, n, m].clone()

    @staticmethod
    def backward(ctx, gy):
        (shares,) = ctx.saved_tensors
        n, m, _, batch = shares.shape
        flow = gy.new_zeros(batch, n + 1, m + 1)
        flow[:, n, m] = gy
        for i, j in product(reversed(range(n)), reversed(range(m))):
            diagonal, up, left = shares[i, j] * flow[:, i + 1, j + 1]
            flow[:, i, j] += diagonal
            flow[:, i, j + 1] += up
            flow[:, i + 1, j] += left
        return flow[:, 1:, 1:]


class SoftDice(Function):
    """The Dice loss of each image's logits against a soft mask."""

    @staticmethod
    def forward(ctx, logits, target):
        p = logits.sigmoid()
        size = (p**2 + target**2).sum((1, 2), keepdim=True) + 1
        dice = (2 * (p * target).sum((1, 2), keepdim=True) + 1) / size
        ctx.save_for_backward(p, target, size, dice)
        return 1 - dice.flatten()

    @staticmethod
    def backward(ctx, gy):
        p, target, size, dice = ctx.saved_tensors
        g = 2 * gy[:, None, None] / size
        return g * (dice * p - target) * p * (1 - p), g * (dice * target - p)


PAIRS = [
    entry(
        "ray_weights",
        example=lambda d: (d.normal(3, 5), d.uniform(0.1, 0.6, 3, 6).cumsum(1)),
        right=lambda: RayWeights,
    ),
    entry(
        "splat_conic",
        example=lambda d: (d.uniform(0.2, 2, 5, 2), d.uniform(-3, 3, 5)),
        right=lambda: SplatConic,
    ),
    entry(
        "temporal_shift", example=lambda d: (d.normal(6, 4, 2, 2), 3), right=lambda: TemporalShift
    ),
    entry("blur_upsample", example=lambda d: (d.normal(2, 3, 4, 4),), right=lambda: BlurUpsample),
    entry(
        "cayley_rotation", example=lambda d: (d.normal(2, 4, 4) / 2,), right=lambda: CayleyRotation
    ),
    entry(
        "three_interpolate",
        example=lambda d: (d.normal(4, 5), d.integers(4, 6, 3), d.simplex(6, 3)),
        right=lambda: ThreeInterpolate,
    ),
    entry(
        "reversible_block",
        example=lambda d: (d.normal(4, 6), d.normal(3, 3) / 2, d.normal(3, 3) / 2),
        right=lambda: ReversibleBlock,
    ),
    entry(
        "paired_contrast",
        example=lambda d: (d.normal(4, 6) / 3, d.normal(4, 6) / 3),
        right=lambda: PairedContrast,
    ),
    entry(
        "soft_alignment", example=lambda d: (d.uniform(0, 2, 2, 3, 4),), right=lambda: SoftAlignment
    ),
    entry(
        "soft_dice",
        example=lambda d: (d.normal(2, 4, 4), d.uniform(0, 1, 2, 4, 4)),
        right=lambda: SoftDice,
    ),
]
