"""Right NumPy layers in the style of published ones, whose inputs are not free to vary."""

from functools import partial

import numpy as np

import layerkit as lk

from ..case import Pair
from .common import normal, numpy_agrees, positive_definite, require, uniform

pair = partial(Pair, kind="published")


# Axes with a fixed meaning


class FaceNormals(lk.Function):
    """The normal of each triangle of a mesh, as long as twice its area."""

    signature = "vertices: v 3, faces: int[v] f 3"

    def forward(self, inputs):
        vertices, faces = inputs
        a, b, c = (vertices[faces[:, i]] for i in range(3))
        self.edges = b - a, c - a
        return np.cross(*self.edges)

    def backward(self, inputs, grad_outputs):
        (vertices, faces), (gy,) = inputs, grad_outputs
        gb, gc = np.cross(self.edges[1], gy), np.cross(gy, self.edges[0])
        g = np.zeros(vertices.shape, vertices.dtype)
        np.add.at(g, faces, np.stack([-gb - gc, gb, gc], 1))
        return g, None


class DecodeBoxes(lk.Function):
    """Faster R-CNN's corners, from anchors (x, y, w, h) and deltas whose growth is capped."""

    cap = 4.135

    def forward(self, inputs):
        anchors, deltas = inputs
        require(anchors.shape == deltas.shape == (len(anchors), 4), "a box has four numbers")
        self.growth = np.exp(np.minimum(deltas[:, 2:], self.cap))
        centre = anchors[:, :2] + deltas[:, :2] * anchors[:, 2:]
        half = anchors[:, 2:] * self.growth / 2
        return np.hstack([centre - half, centre + half])

    def backward(self, inputs, grad_outputs):
        (anchors, deltas), (gy,) = inputs, grad_outputs
        g_centre, g_size = gy[:, :2] + gy[:, 2:], (gy[:, 2:] - gy[:, :2]) / 2 * self.growth
        g_growth = g_size * anchors[:, 2:] * (deltas[:, 2:] < self.cap)
        return (
            np.hstack([g_centre, g_centre * deltas[:, :2] + g_size]),
            np.hstack([g_centre * anchors[:, 2:], g_growth]),
        )


class Rotary(lk.Function):
    """Rotary positions, for a head of even size."""

    signature = "x: batch time size"

    def rotate(self, x, sign):
        _, time, size = x.shape
        require(size % 2 == 0, "the size of a head must be even")
        angles = sign * np.arange(time)[:, None] * 10000.0 ** (-np.arange(0, size, 2) / size)
        cos, sin = np.cos(angles).astype(x.dtype), np.sin(angles).astype(x.dtype)
        a, b = np.split(x, 2, -1)
        return np.concatenate([a * cos - b * sin, a * sin + b * cos], -1)

    def forward(self, inputs):
        return self.rotate(inputs[0], 1)

    def backward(self, inputs, grad_outputs):
        return self.rotate(grad_outputs[0], -1)


class PixelShuffle(lk.Function):
    """Turns each four channels into a patch of 2 by 2."""

    def forward(self, inputs):
        (x,) = inputs
        n, c, h, w = x.shape
        require(c % 4 == 0, "the channels must come in fours")
        patches = x.reshape(n, c // 4, 2, 2, h, w).transpose(0, 1, 4, 2, 5, 3)
        return patches.reshape(n, c // 4, 2 * h, 2 * w)

    def backward(self, inputs, grad_outputs):
        n, c, h, w = inputs[0].shape
        patches = grad_outputs[0].reshape(n, c // 4, h, 2, w, 2)
        return patches.transpose(0, 1, 3, 5, 2, 4).reshape(n, c, h, w)


# Inputs from a restricted set


class LogDet(lk.Function):
    """The log-determinant of a positive-definite matrix, of which the symmetric part is read."""

    signature = "a: n n"

    def forward(self, inputs):
        (a,) = inputs
        self.factor = np.linalg.cholesky((a + a.T) / 2)
        return np.asarray(2 * np.log(self.factor.diagonal()).sum())

    def backward(self, inputs, grad_outputs):
        inverse = np.linalg.inv(self.factor)
        return grad_outputs[0] * (inverse.T @ inverse)


class SmoothedCrossEntropy(lk.Function):
    """Cross-entropy against one-hot or mixed targets, with label smoothing."""

    signature = "logits: batch classes, targets: batch classes"

    def forward(self, inputs):
        logits, targets = inputs
        require(np.allclose(targets.sum(1), 1, atol=1e-2), "each target must sum to 1")
        shifted = logits - logits.max(1, keepdims=True)
        self.log_p = shifted - np.log(np.exp(shifted).sum(1, keepdims=True))
        self.smoothed = 0.9 * targets + 0.1 / logits.shape[1]
        return -(self.smoothed * self.log_p).sum(1)

    def backward(self, inputs, grad_outputs):
        gy = grad_outputs[0][:, None]
        expected = np.exp(self.log_p) * self.smoothed.sum(1, keepdims=True)
        return gy * (expected - self.smoothed), -0.9 * gy * self.log_p


class ReversePadded(lk.Function):
    """Reverses each sequence within its length, for a bidirectional RNN."""

    def forward(self, inputs):
        x, lengths = inputs
        require(lengths.shape == x.shape[:1], "there must be one length for each sequence")
        require(((lengths >= 0) & (lengths <= x.shape[1])).all(), "a length is out of range")
        steps, ends = np.arange(x.shape[1]), lengths[:, None]
        self.source = np.arange(len(x))[:, None], np.where(steps < ends, ends - 1 - steps, steps)
        return x[self.source]

    def backward(self, inputs, grad_outputs):
        return grad_outputs[0][self.source], None


class BagOfWords(lk.Function):
    """The mean vector of each text's words. Index 0 is padding, and its row is never read."""

    signature = "table: words size, ids: int[words] batch time"

    def forward(self, inputs):
        table, ids = inputs
        real = ids != 0
        self.shares = (real / np.maximum(real.sum(1, keepdims=True), 1)).astype(table.dtype)
        return (table[ids] * self.shares[..., None]).sum(1)

    def backward(self, inputs, grad_outputs):
        (table, ids), (gy,) = inputs, grad_outputs
        g = np.zeros(table.shape, table.dtype)
        np.add.at(g, ids, gy[:, None] * self.shares[..., None])
        return g, None


# Kinks, scratch memory, precision and caches


class Sparsemax(lk.Function):
    """The nearest point of the probability simplex."""

    def forward(self, inputs):
        x = inputs[0] - inputs[0].max(-1, keepdims=True)
        ranks = np.arange(1, x.shape[-1] + 1, dtype=x.dtype)
        threshold = ((np.sort(x)[..., ::-1].cumsum(-1) - 1) / ranks).max(-1, keepdims=True)
        self.support = x > threshold
        return np.maximum(x - threshold, 0)

    def backward(self, inputs, grad_outputs):
        (gy,) = grad_outputs
        return (gy - gy.mean(-1, keepdims=True, where=self.support)) * self.support


class GeneralisedMean(lk.Function):
    """GeM pooling with a power of 3, over activations that are floored at 1e-6."""

    signature = "x: batch channels height width"

    def forward(self, inputs):
        require(inputs[0].shape[2] * inputs[0].shape[3], "the map must not be empty")
        self.floored = np.maximum(inputs[0], 1e-6)
        self.y = np.cbrt((self.floored**3).mean((2, 3)))
        return self.y

    def backward(self, inputs, grad_outputs):
        (x,), (gy,) = inputs, grad_outputs
        ratios = self.floored / self.y[..., None, None]
        return gy[..., None, None] * ratios**2 * (x > 1e-6) / (x.shape[2] * x.shape[3])


class DilatedConv(lk.Function):
    """A convolution with a dilation of 2, through columns in a buffer that is fully written."""

    def forward(self, inputs):
        x, w = inputs
        (batch, channels, n), taps = x.shape, w.shape[2]
        steps = n - 2 * (taps - 1)
        require(steps > 0 and w.shape[1] == channels, "the kernel must fit the signal")
        self.columns = np.empty((batch, channels, taps, steps), x.dtype)
        for k in range(taps):
            self.columns[:, :, k] = x[:, :, 2 * k : 2 * k + steps]
        return np.einsum("bckt,ock->bot", self.columns, w)

    def backward(self, inputs, grad_outputs):
        (x, w), (gy,) = inputs, grad_outputs
        gx, gw = np.zeros(x.shape, x.dtype), np.empty(w.shape, w.dtype)
        for k in range(w.shape[2]):
            gx[:, :, 2 * k : 2 * k + gy.shape[2]] += w[:, :, k].T @ gy
            gw[:, :, k] = np.einsum("bot,bct->oc", gy, self.columns[:, :, k])
        return gx, gw


class SoftCap(lk.Function):
    """Gemma's 30 tanh(x / 30), computed in float32 whatever the input's dtype."""

    def forward(self, inputs):
        (x,) = inputs
        self.tanh = np.tanh(x.astype(np.float32) / 30)
        return (30 * self.tanh).astype(x.dtype)

    def backward(self, inputs, grad_outputs):
        return grad_outputs[0] * (1 - self.tanh**2)


class SinusoidalPositions(lk.Link):
    """Adds positions to 6 features, from a table that grows when a longer sequence comes."""

    def __init__(self):
        super().__init__()
        self.gain = lk.Parameter(np.full(6, 0.5, np.float32))
        self.register_buffer("table", self.make_table(8), persistent=False)

    def make_table(self, time):
        angles = np.arange(time)[:, None] / 100.0 ** np.arange(3)
        return np.hstack([np.sin(angles), np.cos(angles)]).astype(np.float32)

    def forward(self, x):
        time = x.shape[1]
        if time > len(self.table):
            self.table = self.make_table(2 * time).astype(self.table.dtype)
        return x + self.gain * self.table[:time]


def entry(name, layer, inputs, **settings):
    """A right layer that is labelled by finite differences at its example."""
    return pair(
        name,
        inputs=inputs,
        right=layer,
        is_sound=lambda f: numpy_agrees(f, *inputs(), **settings),
    )


PAIRS = [
    entry(
        "face_normals",
        FaceNormals,
        lambda: (normal(5, 3), np.array([[0, 1, 2], [0, 2, 3], [1, 4, 2]])),
    ),
    entry("decode_boxes", DecodeBoxes, lambda: (uniform(8, 64, 4, 4), 0.2 * normal(4, 4))),
    entry("rotary_positions", Rotary, lambda: (normal(2, 5, 8),)),
    entry("pixel_shuffle", PixelShuffle, lambda: (normal(2, 4, 3, 3),)),
    entry("log_determinant", LogDet, lambda: (positive_definite(4),)),
    entry("one_hot_targets", SmoothedCrossEntropy, lambda: (normal(3, 5), np.eye(5)[[1, 4, 0]])),
    entry("reverse_padded", ReversePadded, lambda: (normal(3, 5, 2), np.array([5, 3, 2]))),
    entry(
        "bag_of_words",
        BagOfWords,
        lambda: (normal(7, 3), np.array([[4, 2, 6, 0], [1, 1, 0, 0]])),
    ),
    entry("sparsemax", Sparsemax, lambda: (0.5 * normal(3, 5),)),
    entry("generalised_mean", GeneralisedMean, lambda: (uniform(0.1, 2, 2, 3, 4, 4),)),
    entry("dilated_columns", DilatedConv, lambda: (normal(2, 3, 9), normal(4, 3, 3))),
    entry("float32_soft_cap", SoftCap, lambda: (5 * normal(3, 4),), step=1e-2, tolerance=1e-3),
    entry("growing_position_table", SinusoidalPositions, lambda: (normal(2, 5, 6),)),
]
