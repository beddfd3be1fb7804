"""NumPy and JAX gradients that are right at the example's lengths and wrong at others."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

import layerkit as lk

from .probes import JAX, NUMPY

in_numpy, in_jax = (partial(f.pair, kind="lengths") for f in (NUMPY, JAX))


class Haar(lk.Function):
    """One wavelet level. An odd signal repeats its last sample."""

    def forward(self, inputs):
        (x,) = inputs
        x = np.concatenate([x, x[:, x.shape[1] - x.shape[1] % 2 :]], axis=1)
        return (x[:, ::2] + x[:, 1::2]) * 0.5**0.5, (x[:, ::2] - x[:, 1::2]) * 0.5**0.5

    def synthesise(self, low, high):
        both = np.stack([low + high, low - high], axis=2) * 0.5**0.5
        return both.reshape(len(low), 2 * low.shape[1])

    def backward(self, inputs, grad_outputs):
        n, padded = inputs[0].shape[1], self.synthesise(*grad_outputs)
        padded[:, n - n % 2 : n] += padded[:, n:]
        return padded[:, :n]


class CroppedHaar(Haar):
    """At odd lengths the repeated sample's gradient is cropped off, not folded back."""

    def backward(self, inputs, grad_outputs):
        return self.synthesise(*grad_outputs)[:, : inputs[0].shape[1]]


class Chamfer(lk.Function):
    """Each point's squared distance to the nearest target, searched 512 targets at a time."""

    signature = "points: n 3, targets: m 3"

    def forward(self, inputs):
        points, targets = inputs
        best = np.full(len(points), np.inf, points.dtype)
        self.start, self.local = np.zeros((2, len(points)), int)
        for start in range(0, len(targets), 512):
            squares = ((points[:, None] - targets[start : start + 512]) ** 2).sum(axis=2)
            closer = squares.min(axis=1) < best
            best[closer] = squares.min(axis=1)[closer]
            self.start[closer], self.local[closer] = start, squares.argmin(axis=1)[closer]
        return best

    def nearest(self):
        return self.start + self.local

    def backward(self, inputs, grad_outputs):
        (points, targets), (gy,) = inputs, grad_outputs
        g_points = 2 * gy[:, None] * (points - targets[self.nearest()])
        g_targets = np.zeros_like(targets)
        np.subtract.at(g_targets, self.nearest(), g_points)
        return g_points, g_targets


class LocalIndexChamfer(Chamfer):
    """The nearest target's index lacks its chunk's start, which shows past 512 targets."""

    def nearest(self):
        return self.local


class ContourLaplacian(lk.Function):
    """Each vertex of a closed contour, less the mean of its two neighbours."""

    def forward(self, inputs):
        (x,) = inputs
        self.neighbours = (np.arange(len(x))[:, None] + [-1, 1]) % max(len(x), 1)
        return x - x[self.neighbours].mean(axis=1)

    def backward(self, inputs, grad_outputs):
        (gy,) = grad_outputs
        gx = gy.copy()
        np.subtract.at(gx, self.neighbours, gy[:, None] / 2)
        return gx


class BufferedContourLaplacian(ContourLaplacian):
    """With one or two vertices both neighbours are the same, and ``-=`` counts them once."""

    def backward(self, inputs, grad_outputs):
        (gy,) = grad_outputs
        gx = gy.copy()
        for neighbours, row in zip(self.neighbours, gy, strict=True):
            gx[neighbours] -= row / 2
        return gx


def power_of_two(least):
    return 1 << max(least - 1, 1).bit_length()


class LongConvolution(lk.Function):
    """A causal convolution through the FFT."""

    signature = "x: batch length, kernel: taps"

    def forward(self, inputs):
        x, kernel = inputs
        n = power_of_two(x.shape[1] + len(kernel) - 1)
        return np.fft.irfft(np.fft.rfft(x, n) * np.fft.rfft(kernel, n))[:, : x.shape[1]]

    def backward_size(self, length, taps):
        return power_of_two(length + taps - 1)

    def backward(self, inputs, grad_outputs):
        (x, kernel), (gy,) = inputs, grad_outputs
        n = self.backward_size(x.shape[1], len(kernel))
        spectrum = np.fft.rfft(gy, n)
        gx = np.fft.irfft(spectrum * np.fft.rfft(kernel, n).conj())
        g_kernel = np.fft.irfft((spectrum * np.fft.rfft(x, n).conj()).sum(axis=0))
        return gx[:, : x.shape[1]], g_kernel[: len(kernel)]


class WrappingLongConvolution(LongConvolution):
    """Backward's FFT is too short, and wraps, when length + taps - 2 is a power of two."""

    def backward_size(self, length, taps):
        return power_of_two(length + taps - 2)


def log_partition(backward):
    @jax.custom_vjp
    def layer(logits):
        return jax.nn.logsumexp(logits, axis=1)

    layer.defvjp(lambda logits: (layer(logits), logits), backward)
    return layer


def vocabulary_blocks(logits):
    return [logits[:, i : i + 2048] for i in range(0, logits.shape[1], 2048)]


def shared_peak_backward(logits, gy):
    peak = logits.max(axis=1, keepdims=True)
    e = jnp.concatenate([jnp.exp(b - peak) for b in vocabulary_blocks(logits)], axis=1)
    return (gy[:, None] * e / e.sum(axis=1, keepdims=True),)


def own_peak_backward(logits, gy):
    """Each block of 2,048 logits is shifted by its own peak, and never rescaled."""
    parts = [jnp.exp(b - b.max(axis=1, keepdims=True)) for b in vocabulary_blocks(logits)]
    e = jnp.concatenate(parts, axis=1)
    return (gy[:, None] * e / e.sum(axis=1, keepdims=True),)


def bins(n, dtype, overlap):
    """The matrix that averages n frames into 4 bins."""
    edges, frames = np.arange(5) * n / 4, np.arange(n)[:, None]
    stops = np.ceil(edges[1:]) if overlap else np.floor(edges[1:])
    inside = (frames >= np.floor(edges[:-1])) & (frames < stops)
    return jnp.asarray(inside / np.maximum(inside.sum(axis=0), 1), dtype)


def adaptive_pool(backward):
    @jax.custom_vjp
    def layer(x):
        return x @ bins(x.shape[-1], x.dtype, overlap=True)

    layer.defvjp(lambda x: (layer(x), x), backward)
    return layer


def overlapping_backward(x, gy):
    return (gy @ bins(x.shape[-1], x.dtype, overlap=True).T,)


def disjoint_backward(x, gy):
    """The ends of the bins are rounded down, which matters unless 4 divides the length."""
    return (gy @ bins(x.shape[-1], x.dtype, overlap=False).T,)


PAIRS = [
    in_numpy(
        "haar_odd_signal",
        example=lambda d: (d.normal(2, 8),),
        witness=lambda d: (d.normal(2, 7),),
        right=Haar,
        wrong=CroppedHaar,
    ),
    in_numpy(
        "chamfer_chunk_start",
        example=lambda d: (d.normal(5, 3), d.normal(6, 3)),
        witness=lambda d: (d.normal(20, 3), d.normal(900, 3)),
        right=Chamfer,
        wrong=LocalIndexChamfer,
    ),
    in_numpy(
        "contour_of_two",
        example=lambda d: (d.normal(6, 2),),
        witness=lambda d: (d.normal(2, 2),),
        right=ContourLaplacian,
        wrong=BufferedContourLaplacian,
    ),
    in_numpy(
        "fft_size_one_short",
        example=lambda d: (d.normal(2, 8), d.normal(3)),
        witness=lambda d: (d.normal(2, 15), d.normal(3)),
        right=LongConvolution,
        wrong=WrappingLongConvolution,
    ),
    in_jax(
        "vocabulary_block_peaks",
        example=lambda d: (d.normal(3, 7),),
        witness=lambda d: (d.normal(2, 2100),),
        right=lambda: log_partition(shared_peak_backward),
        wrong=lambda: log_partition(own_peak_backward),
    ),
    in_jax(
        "adaptive_bins_overlap",
        example=lambda d: (d.normal(3, 8),),
        witness=lambda d: (d.normal(3, 10),),
        right=lambda: adaptive_pool(overlapping_backward),
        wrong=lambda: adaptive_pool(disjoint_backward),
    ),
]
