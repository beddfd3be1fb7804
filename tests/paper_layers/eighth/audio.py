"""Layers for speech and music."""

import itertools

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import layerkit as lk
from tests.paper_layers.eighth._common import normals, sigmoid, unit


class ConformerConvolution(lk.Function):
    """The Conformer's convolution module (Gulati et al., 2020)."""

    signature = "x: batch time d, w_in: d wide, depthwise: k d, w_out: d d"

    def __init__(self, causal=False, eps=1e-5):
        self.causal = causal
        self.eps = eps

    def forward(self, inputs):
        x, w_in, depthwise, w_out = inputs
        _, time, d = x.shape
        k = len(depthwise)
        h = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + self.eps)
        h = h @ w_in
        h = h[..., :d] * sigmoid(h[..., d:])
        left = k - 1 if self.causal else (k - 1) // 2
        h = np.pad(h, ((0, 0), (left, k - 1 - left), (0, 0)))
        h = sum(h[:, i : i + time] * depthwise[i] for i in range(k))
        h = (h - h.mean((0, 1))) / np.sqrt(h.var((0, 1)) + self.eps)
        return x + (h * sigmoid(h)) @ w_out

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (2, 5, 3), (3, 6), (3, 3), (3, 3)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(causal=True), *normals(rng, (1, 7, 4), (4, 8), (5, 4), (4, 4)))
        yield lk.Example(cls(eps=1e-2), *normals(rng, (3, 4, 5), (5, 10), (2, 5), (5, 5)))


class LearnedReverb(lk.Function):
    """DDSP's reverb, a learned impulse response applied by FFT (Engel et al., 2020)."""

    def __init__(self, add_dry=True):
        self.add_dry = add_dry

    def forward(self, inputs):
        audio, response = inputs
        n = audio.shape[-1]
        response = np.concatenate([[0.0], response[1:]])  # the first tap is the dry signal
        size = 2 ** int(np.ceil(np.log2(n + len(response) - 1)))
        wet = np.fft.irfft(np.fft.rfft(audio, size) * np.fft.rfft(response, size))[..., :n]
        return wet + audio if self.add_dry else wet

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (2, 12), 5))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(add_dry=False), *normals(rng, (3, 21), 14))
        yield lk.Example(cls(), *normals(rng, 5, 3))


class PolarComplexMask(lk.Function):
    """DCCRN's complex ratio mask, applied in polar form (Hu et al., 2020)."""

    signature = "spectrum: ... 2, mask: ... 2"

    def __init__(self, eps=1e-8):
        self.eps = eps

    def forward(self, inputs):
        spectrum, mask = inputs
        re, im = spectrum[..., 0], spectrum[..., 1]
        mask_re, mask_im = mask[..., 0], mask[..., 1]
        magnitude = np.sqrt(re**2 + im**2 + self.eps) * np.tanh(np.sqrt(mask_re**2 + mask_im**2))
        phase = np.arctan2(im, re) + np.arctan2(mask_im, mask_re)
        return np.stack([magnitude * np.cos(phase), magnitude * np.sin(phase)], axis=-1)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (3, 4, 2), (3, 4, 2)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(1e-3), *normals(rng, (2, 5, 3, 2), (2, 5, 3, 2)))
        yield lk.Example(cls(1e-5), *normals(rng, (6, 2), (6, 2)))


class WeightedPredictionError(lk.Function):
    """Network-driven WPE dereverberation of one frequency bin (Kinoshita et al., 2017)."""

    def __init__(self, taps=2, delay=1, loading=1e-3):
        self.taps = taps
        self.delay = delay
        self.loading = loading

    def forward(self, inputs):
        real, imag, log_power = inputs
        y = real + 1j * imag
        mics, frames = y.shape
        past = np.zeros((self.taps * mics, frames), dtype=complex)
        for tap in range(self.taps):
            lag = self.delay + tap
            past[tap * mics : (tap + 1) * mics, lag:] = y[:, : frames - lag]
        weighted = past * np.exp(-log_power)
        r = weighted @ past.conj().T + self.loading * np.eye(len(past))
        g = np.linalg.solve(r, weighted @ y.conj().T)
        clean = y - g.conj().T @ past
        return clean.real, clean.imag

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (2, 10), (2, 10), 10))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(3, 2, 1e-2), *normals(rng, (1, 12), (1, 12), 12))
        yield lk.Example(cls(1, 3), *normals(rng, (3, 11), (3, 11), 11))


class EnvelopeCorrelationLoss(lk.Function):
    """An approximate STOI loss on short-time band envelopes (Kolbaek et al., 2018)."""

    def __init__(self, edges=(0, 1, 3, 6), segment=4):
        self.edges = edges
        self.segment = segment

    def forward(self, inputs):
        envelopes = []
        for magnitude in inputs:  # the estimate, then the clean speech: (bins, frames)
            bands = [
                np.sqrt((magnitude[lo:hi] ** 2).sum(0)) for lo, hi in itertools.pairwise(self.edges)
            ]
            pieces = sliding_window_view(np.array(bands), self.segment, axis=1)
            envelopes.append(unit(pieces - pieces.mean(-1, keepdims=True)))
        return -np.mean(np.sum(envelopes[0] * envelopes[1], axis=-1))

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *rng.uniform(0.1, 2, (2, 6, 6)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls((1, 3, 8), 5), *rng.uniform(0.1, 2, (2, 9, 8)))
        yield lk.Example(cls((0, 1, 2, 3, 5), 7), *rng.uniform(0.1, 2, (2, 5, 7)))
