"""Right NumPy layers, whose axes, indices and caches mean more than their shapes say."""

import math
from functools import cache, partial

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import layerkit as lk

from .probes import NUMPY

entry = partial(NUMPY.pair, kind="right-only")


def hamilton(p, q):
    real = p[..., :1] * q[..., :1] - (p[..., 1:] * q[..., 1:]).sum(axis=-1, keepdims=True)
    vector = p[..., :1] * q[..., 1:] + q[..., :1] * p[..., 1:] + np.cross(p[..., 1:], q[..., 1:])
    return np.concatenate([real, vector], axis=-1)


class QuaternionProduct(lk.Function):
    def forward(self, inputs):
        return hamilton(*inputs)

    def backward(self, inputs, grad_outputs):
        (p, q), (gy,) = inputs, grad_outputs
        conjugate = np.array([1, -1, -1, -1], gy.dtype)
        return hamilton(gy, q * conjugate), hamilton(p * conjugate, gy)


class ToeplitzMix(lk.Function):
    """Mixes n tokens by a matrix that is given as its 2n - 1 diagonals."""

    def forward(self, inputs):
        x, diagonals = inputs
        n = x.shape[1]
        self.lags = np.arange(n)[:, None] - np.arange(n) + n - 1
        return x @ diagonals[self.lags].T

    def backward(self, inputs, grad_outputs):
        (x, diagonals), (gy,) = inputs, grad_outputs
        g_diagonals = np.zeros_like(diagonals)
        np.add.at(g_diagonals, self.lags, gy.T @ x)
        return gy @ diagonals[self.lags], g_diagonals


class Distillation(lk.Function):
    """The cross-entropy against a teacher's probabilities, at a temperature of 4."""

    signature = "logits: batch classes, teacher: batch classes"

    def forward(self, inputs):
        logits, teacher = inputs
        shifted = (logits - logits.max(axis=1, keepdims=True)) / 4
        self.log_p = shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))
        return -16 * (teacher * self.log_p).sum(axis=1)

    def backward(self, inputs, grad_outputs):
        teacher, gy = inputs[1], grad_outputs[0][:, None]
        mass = teacher.sum(axis=1, keepdims=True)
        return 4 * gy * (np.exp(self.log_p) * mass - teacher), -16 * gy * self.log_p


class StridedConvolution(lk.Function):
    """A convolution of images with a stride of 2 and a padding of 1."""

    signature = "x: batch c h w, kernel: out c kh kw"

    def forward(self, inputs):
        x, kernel = inputs
        self.padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)])
        self.windows = sliding_window_view(self.padded, kernel.shape[2:], (2, 3))[:, :, ::2, ::2]
        return np.einsum("bchwij,ocij->bohw", self.windows, kernel)

    def backward(self, inputs, grad_outputs):
        (_, kernel), (gy,) = inputs, grad_outputs
        g_padded, (h, w) = np.zeros_like(self.padded), gy.shape[2:]
        for i, j in np.ndindex(kernel.shape[2:]):
            tap = np.einsum("bohw,oc->bchw", gy, kernel[:, :, i, j])
            g_padded[:, :, i : i + 2 * h : 2, j : j + 2 * w : 2] += tap
        return g_padded[:, :, 1:-1, 1:-1], np.einsum("bohw,bchwij->ocij", gy, self.windows)


class RotationVectorToQuaternion(lk.Function):
    """Uses Taylor series below an angle of 0.1."""

    signature = "v: ... 3"

    def forward(self, inputs):
        (v,) = inputs
        square = (v * v).sum(axis=-1, keepdims=True)
        small, real = square < 0.01, np.cos(np.sqrt(square) / 2)
        angle = np.sqrt(np.where(small, 1, square))
        series = 0.5 - square / 48 + square**2 / 3840 - square**3 / 645120
        self.factor = np.where(small, series, np.sin(angle / 2) / angle)
        series = -1 / 24 + square / 960 - square**2 / 107520
        self.bend = np.where(small, series, (real / 2 - self.factor) / angle**2)
        return np.concatenate([real, self.factor * v], axis=-1)

    def backward(self, inputs, grad_outputs):
        (v,), (gy,) = inputs, grad_outputs
        along = self.bend * (gy[..., 1:] * v).sum(axis=-1, keepdims=True)
        return self.factor * gy[..., 1:] + v * (along - gy[..., :1] * self.factor / 2)


class Wavetable(lk.Function):
    """Reads a periodic table through a cubic B-spline, at positions counted in samples."""

    signature = "table: n, positions: ..."

    def forward(self, inputs):
        table, positions = inputs
        cell = np.floor(positions)
        self.t = t = positions - cell
        self.taps = (cell.astype(int)[..., None] + np.arange(-1, 3)) % len(table)
        inner = [3 * s**3 - 6 * s**2 + 4 for s in (t, 1 - t)]
        self.weights = np.stack([(1 - t) ** 3, *inner, t**3], axis=-1) / 6
        return (table[self.taps] * self.weights).sum(axis=-1)

    def backward(self, inputs, grad_outputs):
        (table, _), (gy,), t, s = inputs, grad_outputs, self.t, 1 - self.t
        slopes = np.stack([-s * s, 3 * t * t - 4 * t, 4 * s - 3 * s * s, t * t], axis=-1) / 2
        g_table = np.zeros_like(table)
        np.add.at(g_table, self.taps, gy[..., None] * self.weights)
        return g_table, gy * (table[self.taps] * slopes).sum(axis=-1)


class GraphConvolution(lk.Function):
    """Symmetrically normalised propagation with self-loops, over edges of shape (2, count)."""

    def spread(self, x, sources, targets):
        scaled = x * self.scale
        total = scaled.copy()
        np.add.at(total, targets, scaled[sources])
        return total * self.scale

    def forward(self, inputs):
        x, (sources, targets) = inputs
        degree = 1 + np.bincount(targets, minlength=len(x))
        self.scale = (degree**-0.5).astype(x.dtype)[:, None]
        return self.spread(x, sources, targets)

    def backward(self, inputs, grad_outputs):
        sources, targets = inputs[1]
        return self.spread(grad_outputs[0], targets, sources), None


def softmax(x, axis):
    e = np.exp(x - x.max(axis=axis, keepdims=True))
    return e / e.sum(axis=axis, keepdims=True)


class ChainPartition(lk.Function):
    """The log-partition of a linear-chain CRF over padded sequences."""

    def forward(self, inputs):
        emissions, transitions, lengths = inputs
        alpha, self.steps = emissions[:, 0], []
        for t in range(1, emissions.shape[1]):
            paths, live = alpha[:, :, None] + transitions, (t < lengths)[:, None]
            self.steps.append((t, softmax(paths, 1), live))
            alpha = np.where(live, np.logaddexp.reduce(paths, axis=1) + emissions[:, t], alpha)
        self.last = softmax(alpha, 1)
        return np.logaddexp.reduce(alpha, axis=1)

    def backward(self, inputs, grad_outputs):
        g_emissions, g_transitions = np.zeros_like(inputs[0]), np.zeros_like(inputs[1])
        g_alpha = grad_outputs[0][:, None] * self.last
        for t, shares, live in reversed(self.steps):
            g_emissions[:, t] = g_alpha * live
            g_paths = shares * g_emissions[:, t, None]
            g_transitions += g_paths.sum(axis=0)
            g_alpha = np.where(live, g_paths.sum(axis=2), g_alpha)
        g_emissions[:, 0] = g_alpha
        return g_emissions, g_transitions, None


class SubPixel(lk.Function):
    """Trades every four channels for twice the height and width."""

    def forward(self, inputs):
        b, c, h, w = inputs[0].shape
        cells = inputs[0].reshape(b, c // 4, 2, 2, h, w)
        return cells.transpose(0, 1, 4, 2, 5, 3).reshape(b, c // 4, 2 * h, 2 * w)

    def backward(self, inputs, grad_outputs):
        b, c, h, w = inputs[0].shape
        cells = grad_outputs[0].reshape(b, c // 4, h, 2, w, 2)
        return cells.transpose(0, 1, 3, 5, 2, 4).reshape(b, c, h, w)


class PackedCovariance(lk.Function):
    """L Lᵀ, from the n (n + 1) / 2 entries of a lower triangle."""

    def forward(self, inputs):
        (packed,) = inputs
        n = (math.isqrt(8 * packed.shape[1] + 1) - 1) // 2
        self.rows, self.columns = np.tril_indices(n)
        self.factor = np.zeros((len(packed), n, n), packed.dtype)
        self.factor[:, self.rows, self.columns] = packed
        return self.factor @ self.factor.mT

    def backward(self, inputs, grad_outputs):
        (gy,) = grad_outputs
        return ((gy + gy.mT) @ self.factor)[:, self.rows, self.columns]


@cache
def windowed_basis(size, dtype):
    angles = 2 * np.pi * np.outer(np.arange(size), np.arange(size // 2 + 1)) / size
    window = np.hanning(size + 1)[:-1, None]
    return (window * np.stack([np.cos(angles), np.sin(angles)])).astype(dtype)


class PowerSpectrogram(lk.Function):
    """Centred frames of 8 samples with a hop of 3, and reflection at the ends."""

    signature = "wave: batch samples"

    def forward(self, inputs):
        (wave,) = inputs
        places = np.pad(np.arange(wave.shape[1]), 4, "reflect")
        self.frames = sliding_window_view(places, 8)[::3]
        self.parts = wave[:, self.frames] @ windowed_basis(8, wave.dtype)[:, None]
        return (self.parts**2).sum(axis=0)

    def backward(self, inputs, grad_outputs):
        (wave,), (gy,) = inputs, grad_outputs
        g_frames = (2 * gy * self.parts @ windowed_basis(8, wave.dtype)[:, None].mT).sum(axis=0)
        g_wave = np.zeros_like(wave)
        np.add.at(g_wave, (slice(None), self.frames), g_frames)
        return g_wave


class ScaledPositions(lk.Link):
    """Adds sinusoids with a learned gain. The table is rebuilt when a longer input comes."""

    def __init__(self, width):
        super().__init__()
        self.gain = lk.Parameter(np.ones(1, np.float32))
        self.table = np.zeros((0, width))

    def forward(self, x):
        length, width = x.shape[1], self.table.shape[1]
        if length > len(self.table):
            rates = 1e4 ** -(np.arange(width) // 2 * 2 / width)
            self.table = np.sin(
                np.outer(np.arange(length), rates) + np.arange(width) % 2 * np.pi / 2
            )
        return x + self.gain * self.table[:length].astype(x.dtype)


class Sparsemax(lk.Function):
    signature = "x: ... n"

    def forward(self, inputs):
        x = inputs[0] - inputs[0].max(axis=-1, keepdims=True)
        ranks = np.arange(1, x.shape[-1] + 1, dtype=x.dtype)
        levels = (-np.sort(-x, axis=-1).cumsum(axis=-1) - 1) / ranks
        y = np.maximum(x - levels.max(axis=-1, keepdims=True), 0)
        self.support = y > 0
        return y

    def backward(self, inputs, grad_outputs):
        (gy,) = grad_outputs
        return self.support * (gy - gy.mean(axis=-1, keepdims=True, where=self.support))


class Resonator(lk.Function):
    """A stable two-pole filter with three learned feed-forward taps, run in a scratch buffer."""

    def poles(self, x):
        scratch = np.empty((len(x), x.shape[1] + 2), x.dtype)
        scratch[:, :2] = 0
        for t in range(x.shape[1]):
            scratch[:, t + 2] = x[:, t] + 1.1 * scratch[:, t + 1] - 0.6 * scratch[:, t]
        return scratch

    def forward(self, inputs):
        x, (b0, b1, b2) = inputs
        self.w = w = self.poles(x)
        return b0 * w[:, 2:] + b1 * w[:, 1:-1] + b2 * w[:, :-2]

    def backward(self, inputs, grad_outputs):
        (_, (b0, b1, b2)), (gy,) = inputs, grad_outputs
        u, w = self.poles(gy[:, ::-1]), self.w
        gx = (b0 * u[:, 2:] + b1 * u[:, 1:-1] + b2 * u[:, :-2])[:, ::-1]
        return gx, np.array([(gy * v).sum() for v in (w[:, 2:], w[:, 1:-1], w[:, :-2])])


class HarmonicColour(lk.Function):
    """View-dependent colour from the spherical harmonics of degrees 0 and 1."""

    signature = "coefficients: n 4 3, directions: n 3"

    def forward(self, inputs):
        coefficients, directions = inputs
        x, y, z = 0.48860251 * directions.T
        self.basis = np.stack([np.full_like(x, 0.28209479), -y, z, -x], axis=1)
        return np.einsum("nk,nkc->nc", self.basis, coefficients) + 0.5

    def backward(self, inputs, grad_outputs):
        (coefficients, _), (gy,) = inputs, grad_outputs
        _, gy1, gz, gx = 0.48860251 * np.einsum("nc,nkc->kn", gy, coefficients)
        return self.basis[..., None] * gy[:, None], np.stack([-gx, -gy1, gz], axis=1)


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


PAIRS = [
    entry(
        "quaternion_product",
        example=lambda d: tuple(unit(d.normal(2, 5, 4))),
        right=QuaternionProduct,
    ),
    entry("toeplitz_mix", example=lambda d: (d.normal(2, 4), d.normal(7)), right=ToeplitzMix),
    entry("distillation", example=lambda d: (d.normal(3, 5), d.simplex(3, 5)), right=Distillation),
    entry(
        "strided_convolution",
        example=lambda d: (d.normal(2, 2, 5, 6), d.normal(3, 2, 3, 3)),
        right=StridedConvolution,
    ),
    entry(
        "rotation_vector_series",
        example=lambda d: (d.normal(4, 3),),
        witness=lambda d: (0.05 * d.normal(8, 3),),
        right=RotationVectorToQuaternion,
    ),
    entry("wavetable", example=lambda d: (d.normal(8), d.uniform(0, 8, 2, 5)), right=Wavetable),
    entry(
        "graph_convolution",
        example=lambda d: (d.normal(5, 3), d.integers(5, 2, 8)),
        right=GraphConvolution,
    ),
    entry(
        "crf_partition",
        example=lambda d: (d.normal(3, 5, 4), d.normal(4, 4), np.array([5, 2, 4])),
        right=ChainPartition,
    ),
    entry("sub_pixel", example=lambda d: (d.normal(2, 8, 2, 3),), right=SubPixel),
    entry("packed_covariance", example=lambda d: (d.normal(4, 6),), right=PackedCovariance),
    entry("power_spectrogram", example=lambda d: (d.normal(2, 16),), right=PowerSpectrogram),
    entry(
        "growing_position_table",
        example=lambda d: (d.normal(2, 5, 6),),
        dtype=np.float32,
        right=lambda: ScaledPositions(6),
    ),
    entry("sparsemax", example=lambda d: (d.normal(4, 6) / 2,), right=Sparsemax),
    entry("resonator", example=lambda d: (d.normal(2, 10), d.normal(3)), right=Resonator),
    entry(
        "harmonic_colour",
        example=lambda d: (d.normal(5, 4, 3), unit(d.normal(5, 3))),
        right=HarmonicColour,
    ),
]
