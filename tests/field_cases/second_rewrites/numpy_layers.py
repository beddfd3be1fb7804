"""Rewrites in NumPy, with hand-written backward passes."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import layerkit as lk

from .common import arrays, rewrite

FRAME, HOP = 64, 32
SEGMENTS = 4
BETA = 0.1
DELTA = 2.0
DISCOUNT = 0.99


def up(x):
    return x.astype(np.promote_types(x.dtype, np.float32))


def dot(a, b):
    return np.einsum("...n,...n->...", a, b)[..., None]


def pad_last(x, left, right, value=0):
    return np.pad(x, [(0, 0)] * (x.ndim - 1) + [(left, right)], constant_values=value)


def plain_max_pool(x):
    starts = [(max(0, t - 1), t + 2) for t in range(0, x.shape[-1], 2)]
    values = np.stack([x[..., a:b].max(-1) for a, b in starts], -1)
    return values, np.stack([a + x[..., a:b].argmax(-1) for a, b in starts], -1)


class MaxPool(lk.Function):
    signature = "x: batch channel time"
    padding = -np.inf

    def forward(self, inputs):
        windows = sliding_window_view(pad_last(inputs[0], 1, 1, self.padding), 3, -1)[..., ::2, :]
        self.where = windows.argmax(-1) + 2 * np.arange(windows.shape[-2]) - 1
        return windows.max(-1), self.where

    def backward(self, inputs, grad_outputs):
        gx = pad_last(np.zeros_like(inputs[0]), 1, 1)
        b, c, _ = np.indices(self.where.shape, sparse=True)
        np.add.at(gx, (b, c, self.where + 1), grad_outputs[0])
        return gx[..., 1:-1]


class ZeroPaddedMaxPool(MaxPool):
    """The border is padded with zeros, which beat negative values."""

    padding = 0


def plain_segment_mean(x, segment):
    groups = [x[segment == s] for s in range(SEGMENTS)]
    return np.stack([rows.sum(0) / max(len(rows), 1) for rows in groups])


class SegmentMean(lk.Function):
    signature = "x: node feature, segment: int[4] node"

    def members(self, segment):
        return segment == np.arange(SEGMENTS)[:, None]

    def forward(self, inputs):
        x, segment = inputs
        members = self.members(segment)
        self.weights = members / np.maximum(members.sum(1, keepdims=True), 1)
        return (self.weights @ x).astype(x.dtype)

    def backward(self, inputs, grad_outputs):
        return (self.weights.T @ grad_outputs[0]).astype(inputs[0].dtype), None


class SortedSegmentMean(SegmentMean):
    """Rows are taken by offsets from the counts, as if the segment ids were always sorted."""

    def members(self, segment):
        return super().members(np.sort(segment))


def segments(ids):
    return lambda: (*arrays((len(ids), 5))(), np.array(ids))


def plain_graph_conv(x, edges):
    adjacency = (edges | np.eye(len(x), dtype=bool)).astype(x.dtype)
    scale = np.diag(adjacency.sum(1) ** -0.5)
    return scale @ adjacency @ scale @ x


class GraphConv(lk.Function):
    signature = "x: node feature, edges: bool node node"

    def edge_list(self, edges):
        return np.nonzero(edges | np.eye(len(edges), dtype=bool))

    def spread(self, x, targets, sources):
        y = np.zeros_like(up(x))
        np.add.at(y, targets, self.weights[:, None] * x[sources])
        return y.astype(x.dtype)

    def forward(self, inputs):
        x, edges = inputs
        self.targets, self.sources = self.edge_list(edges)
        degree = np.bincount(self.targets, minlength=len(x))
        self.weights = (degree[self.targets] * degree[self.sources]) ** -0.5
        return self.spread(x, self.targets, self.sources)

    def backward(self, inputs, grad_outputs):
        return self.spread(grad_outputs[0], self.sources, self.targets), None


class DoubleLoopGraphConv(GraphConv):
    """A self-loop is appended for every node, even one that has a loop already."""

    def edge_list(self, edges):
        return [np.concatenate([ends, np.arange(len(edges))]) for ends in np.nonzero(edges)]


def graph(loop=False):
    edges = np.random.rand(8, 8) < 0.2
    edges[0, 1] = True
    edges[0, 0] |= loop
    return *arrays((8, 4))(), edges | edges.T


def plain_cosine(a, b):
    a, b = (v / np.maximum(np.linalg.norm(v, axis=-1, keepdims=True), 1e-8) for v in (a, b))
    return (a * b).sum(-1)


class Cosine(lk.Function):
    signature = "a: ... n, b: ... n"

    def denominator(self, aa, bb):
        """Return it, and where it depends on each of the two norms."""
        product = np.sqrt(np.maximum(aa, 1e-16)) * np.sqrt(np.maximum(bb, 1e-16))
        return product, aa > 1e-16, bb > 1e-16

    def forward(self, inputs):
        a, b = map(up, inputs)
        squares = dot(a, a), dot(b, b)
        self.divisor, *live = self.denominator(*squares)
        self.y = dot(a, b) / self.divisor
        self.pulls = [self.y / np.where(m, s, np.inf) for m, s in zip(live, squares, strict=True)]
        return self.y[..., 0].astype(inputs[0].dtype)

    def backward(self, inputs, grad_outputs):
        (a, b), gy = inputs, grad_outputs[0][..., None]
        ga = b / self.divisor - self.pulls[0] * a
        return gy * ga, gy * (a / self.divisor - self.pulls[1] * b)


class JointlyClampedCosine(Cosine):
    """Epsilon bounds the product of the two norms, not each of them."""

    def denominator(self, aa, bb):
        product = np.sqrt(aa) * np.sqrt(bb)
        return np.maximum(product, 1e-8), product > 1e-8, product > 1e-8


def plain_rotate(q, points):
    w, x, y, z = (q / np.linalg.norm(q, axis=-1, keepdims=True)).T
    matrix = [
        [1 - 2 * (y * y + z * z), 2 * (x * y - z * w), 2 * (x * z + y * w)],
        [2 * (x * y + z * w), 1 - 2 * (x * x + z * z), 2 * (y * z - x * w)],
        [2 * (x * z - y * w), 2 * (y * z + x * w), 1 - 2 * (x * x + y * y)],
    ]
    return np.einsum("ijn,nj->ni", np.array(matrix), points)


class Rotate(lk.Function):
    signature = "q: n 4, points: n 3"
    normalises = True

    def forward(self, inputs):
        q, p = map(up, inputs)
        self.scale = 2 / dot(q, q) if self.normalises else 2
        self.t = np.cross(q[:, 1:], p)
        self.move = self.scale * (q[:, :1] * self.t + np.cross(q[:, 1:], self.t))
        return (p + self.move).astype(inputs[1].dtype)

    def backward(self, inputs, grad_outputs):
        (q, p), (gy,) = map(up, inputs), grad_outputs
        g, u = gy * self.scale, q[:, 1:]
        gt = q[:, :1] * g + np.cross(g, u)
        gq = np.concatenate([dot(g, self.t), np.cross(self.t, g) + np.cross(p, gt)], 1)
        if self.normalises:
            gq -= dot(gy, self.move) * self.scale * q
        return gq, gy + np.cross(gt, u)


class UnitRotate(Rotate):
    """The quaternion is assumed to have unit length."""

    normalises = False


def poses():
    q, points = arrays((6, 4), (6, 3), dtype=np.float64)()
    return q / np.linalg.norm(q, axis=-1, keepdims=True), points


def plain_overlap(a, b):
    low, high = np.maximum(a[:, None, :2], b[:, :2]), np.minimum(a[:, None, 2:], b[:, 2:])
    return (high - low).clip(min=0).prod(-1)


class Overlap(lk.Function):
    """The area that each pair of boxes (left, top, right, bottom) shares."""

    signature = "a: n 4, b: m 4"

    def touching(self, sides):
        return (sides > 0).all(-1)

    def forward(self, inputs):
        a, b = inputs
        self.from_a = np.concatenate([a[:, None, :2] > b[:, :2], a[:, None, 2:] < b[:, 2:]], -1)
        corners = np.where(self.from_a, a[:, None], b)
        sides = corners[..., 2:] - corners[..., :2]
        self.sides = np.where(self.touching(sides)[..., None], sides, 0)
        return self.sides[..., 0] * self.sides[..., 1]

    def backward(self, inputs, grad_outputs):
        g = grad_outputs[0][..., None] * self.sides[..., ::-1]
        g = np.concatenate([-g, g], -1)
        return (g * self.from_a).sum(1), (g * ~self.from_a).sum(0)


class AreaClampedOverlap(Overlap):
    """The area is clamped, not the sides, so boxes that are apart on both axes overlap."""

    def touching(self, sides):
        return sides.prod(-1) > 0


def boxes(n):
    corner = np.random.rand(n, 2)
    return np.hstack([corner, corner + np.random.uniform(0.1, 0.6, (n, 2))]).astype(np.float32)


def plain_spectrogram(x):
    n = np.arange(FRAME)
    window = np.sin(np.pi * n / FRAME) ** 2
    basis = np.exp(-2j * np.pi * np.outer(n, n[: FRAME // 2 + 1]) / FRAME)
    frames = [x[:, t : t + FRAME] for t in range(0, x.shape[1] - FRAME + 1, HOP)]
    return (np.abs(np.stack(frames, 1) * window @ basis) ** 2).astype(x.dtype)


class Spectrogram(lk.Function):
    signature = "x: batch time"
    window = np.hanning(FRAME + 1)[:-1]

    def forward(self, inputs):
        x = up(inputs[0])
        if x.shape[1] < FRAME:
            raise ValueError("the signal is shorter than one frame")
        frames = sliding_window_view(x, FRAME, 1)[:, ::HOP]
        self.z = np.fft.rfft(frames * self.window.astype(x.dtype))
        return (self.z.real**2 + self.z.imag**2).astype(inputs[0].dtype)

    def backward(self, inputs, grad_outputs):
        frames = 2 * FRAME * np.fft.ifft(grad_outputs[0] * self.z, FRAME).real * self.window
        gx = np.zeros(inputs[0].shape, inputs[0].dtype)
        for i in range(frames.shape[1]):
            gx[:, i * HOP : i * HOP + FRAME] += frames[:, i]
        return gx


class SymmetricSpectrogram(Spectrogram):
    """The Hann window is NumPy's symmetric one, not the periodic one."""

    window = np.hanning(FRAME)


def plain_same_conv(x, w):
    """A convolution of stride 2 with TensorFlow's SAME padding."""
    length, size = x.shape[-1], w.shape[-1]
    y = np.zeros((len(x), len(w), -(-length // 2)), x.dtype)
    left = max(2 * (y.shape[-1] - 1) + size - length, 0) // 2
    for t, k in np.ndindex(y.shape[-1], size):
        if 0 <= 2 * t + k - left < length:
            y[..., t] += x[..., 2 * t + k - left] @ w[..., k].T
    return y


class SameConv(lk.Function):
    signature = "x: batch channel time, w: out channel size"

    def padding(self, length, size):
        total = max(size - 2 + length % 2, 0)
        return total // 2, total - total // 2

    def forward(self, inputs):
        x, w = inputs
        self.pads = self.padding(x.shape[-1], w.shape[-1])
        self.columns = sliding_window_view(pad_last(x, *self.pads), w.shape[-1], -1)[:, :, ::2]
        return np.tensordot(self.columns, w, ((1, 3), (1, 2))).transpose(0, 2, 1)

    def backward(self, inputs, grad_outputs):
        (x, w), (gy,) = inputs, grad_outputs
        gx = pad_last(np.zeros_like(x), *self.pads)
        for k in range(w.shape[-1]):
            gx[..., k : k + 2 * gy.shape[-1] - 1 : 2] += w[..., k].T @ gy
        gw = np.tensordot(gy, self.columns, ((0, 2), (0, 2)))
        return gx[..., self.pads[0] : self.pads[0] + x.shape[-1]], gw


class StaticSameConv(SameConv):
    """The padding ignores the length, so even lengths are shifted by one."""

    def padding(self, length, size):
        return (size - 1) // 2, size // 2


def plain_huber(prediction, target):
    gap = np.abs(prediction - target)
    return np.where(gap <= DELTA, 0.5 * gap**2, DELTA * (gap - 0.5 * DELTA))


class Huber(lk.Function):
    signature = "prediction: ..., target: ..."
    outer_slope = DELTA

    def forward(self, inputs):
        gap = inputs[0] - inputs[1]
        inner = np.clip(gap, -DELTA, DELTA)
        self.slope = np.where(gap == inner, gap, self.outer_slope * np.sign(gap))
        return 0.5 * inner * inner + self.slope * (gap - inner)

    def backward(self, inputs, grad_outputs):
        g = grad_outputs[0] * self.slope
        return g, -g


class UnitSlopeHuber(Huber):
    """The linear part is not multiplied by delta, which is right only for a delta of 1."""

    outer_slope = 1.0


def plain_softplus(x):
    return np.logaddexp(0, BETA * x) / BETA


class Softplus(lk.Function):
    signature = "x: ..."

    def linear(self, x):
        return BETA * x > 40

    def forward(self, inputs):
        x = up(inputs[0])
        self.passed = self.linear(x)
        self.e = np.exp(BETA * np.where(self.passed, 0, x))
        return np.where(self.passed, x, np.log1p(self.e) * (1 / BETA)).astype(inputs[0].dtype)

    def backward(self, inputs, grad_outputs):
        return grad_outputs[0] * np.where(self.passed, 1, self.e / (1 + self.e))


class UnscaledThresholdSoftplus(Softplus):
    """The threshold for the linear shortcut is applied to x, not to beta * x."""

    def linear(self, x):
        return x > 40


def plain_returns(rewards, done):
    returns, later = np.zeros_like(rewards), np.zeros(len(rewards), rewards.dtype)
    for t in reversed(range(rewards.shape[1])):
        returns[:, t] = later = rewards[:, t] + DISCOUNT * later * ~done[:, t]
    return returns


class Returns(lk.Function):
    signature = "rewards: batch time, done: bool batch time"

    def episodes(self, done):
        return done.cumsum(1) - done

    def forward(self, inputs):
        rewards, done = inputs
        episode, t = self.episodes(done), np.arange(done.shape[1])
        discounts = np.triu(DISCOUNT ** np.abs(t - t[:, None]))
        self.weights = discounts * (episode[:, :, None] == episode[:, None])
        return np.einsum("bts,bs->bt", self.weights, rewards).astype(rewards.dtype)

    def backward(self, inputs, grad_outputs):
        return np.einsum("bts,bt->bs", self.weights, grad_outputs[0]).astype(inputs[0].dtype), None


class EarlyCutReturns(Returns):
    """The done flag is read one step off, so a final reward goes to the next episode."""

    def episodes(self, done):
        return done.cumsum(1)


def rollouts():
    done = np.zeros((3, 12), bool)
    done[0, 4] = done[2, 8] = True
    return np.random.randn(3, 12), done


def plain_mean_pool(x):
    return up(x).mean(1).astype(x.dtype)


class MeanPool(lk.Function):
    signature = "x: batch time feature"

    def accumulator(self, x):
        return np.promote_types(x.dtype, np.float32)

    def forward(self, inputs):
        (x,) = inputs
        if x.shape[1] == 0:
            raise ValueError("expected at least one step")
        total = np.zeros((len(x), x.shape[2]), self.accumulator(x))
        for start in range(0, x.shape[1], 128):
            total += x[:, start : start + 128].sum(1, dtype=total.dtype)
        return (total * (1 / x.shape[1])).astype(x.dtype)

    def backward(self, inputs, grad_outputs):
        (x,) = inputs
        return np.repeat(up(grad_outputs[0])[:, None] / x.shape[1], x.shape[1], 1)


class NarrowMeanPool(MeanPool):
    """The sum is kept in the input's dtype, so float16 loses digits and then overflows."""

    def accumulator(self, x):
        return x.dtype


PAIRS = [
    rewrite(
        "max pooling with indices",
        arrays((2, 3, 8)),
        MaxPool,
        ZeroPaddedMaxPool,
        plain_max_pool,
        witness=arrays((8, 8, 8)),
    ),
    rewrite(
        "segment mean",
        segments([0, 0, 0, 1, 1, 2, 2, 2, 3, 3]),
        SegmentMean,
        SortedSegmentMean,
        plain_segment_mean,
        witness=segments([2, 0, 1, 3, 0, 2, 1, 1]),
    ),
    rewrite(
        "graph convolution",
        graph,
        GraphConv,
        DoubleLoopGraphConv,
        plain_graph_conv,
        witness=lambda: graph(loop=True),
    ),
    rewrite(
        "cosine similarity",
        arrays((5, 16), (5, 16)),
        Cosine,
        JointlyClampedCosine,
        plain_cosine,
        witness=arrays((5, 16), (5, 16), scale=1e-5),
    ),
    rewrite(
        "quaternion rotation",
        poses,
        Rotate,
        UnitRotate,
        plain_rotate,
        witness=arrays((6, 4), (6, 3), dtype=np.float64),
    ),
    rewrite(
        "box overlap",
        lambda: (boxes(4), boxes(5)),
        Overlap,
        AreaClampedOverlap,
        plain_overlap,
        witness=lambda: (boxes(30), boxes(30)),
    ),
    rewrite(
        "power spectrogram", arrays((2, 1024)), Spectrogram, SymmetricSpectrogram, plain_spectrogram
    ),
    rewrite(
        "strided SAME convolution",
        arrays((2, 3, 9), (4, 3, 3)),
        SameConv,
        StaticSameConv,
        plain_same_conv,
        witness=arrays((2, 3, 10), (4, 3, 3)),
    ),
    rewrite(
        "Huber loss",
        arrays((4, 6), (4, 6)),
        Huber,
        UnitSlopeHuber,
        plain_huber,
        witness=arrays((4, 6), (4, 6), scale=4),
    ),
    rewrite(
        "softplus with beta",
        arrays((4, 10)),
        Softplus,
        UnscaledThresholdSoftplus,
        plain_softplus,
        witness=lambda: (np.linspace(-60, 60, 41, dtype=np.float32),),
    ),
    rewrite("discounted returns", rollouts, Returns, EarlyCutReturns, plain_returns),
    rewrite(
        "mean pooling in float16",
        arrays((2, 2048, 4), dtype=np.float16),
        MeanPool,
        NarrowMeanPool,
        plain_mean_pool,
        witness=lambda: ((40 + np.random.randn(2, 2048, 4)).astype(np.float16),),
        tolerance=2e-3,
    ),
]
