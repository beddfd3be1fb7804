"""Layers and losses for speech and audio."""

from itertools import permutations

import numpy as np

import layerkit as lk
from tests.paper_layers.seventh._common import normals, softmax


class PermutationInvariantLoss(lk.Function):
    """Utterance-level permutation invariant training, uPIT (Kolbaek et al., 2017)."""

    signature = "logits: batch s t f, mixture: batch t f, sources: batch s t f"

    def __init__(self, mask="softmax"):
        self.mask = mask

    def forward(self, inputs):
        logits, mixture, sources = inputs
        masks = softmax(logits, axis=1) if self.mask == "softmax" else np.maximum(logits, 0)
        estimates = masks * mixture[:, None]
        total = 0.0
        for est, ref in zip(estimates, sources, strict=True):
            orders = permutations(range(len(ref)))
            total += min(np.mean((est[list(order)] - ref) ** 2) for order in orders)
        return total / len(sources)

    @staticmethod
    def _batch(rng, shape):
        sources = np.abs(rng.normal(size=shape))
        return rng.normal(size=shape), sources.sum(axis=1), sources

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *cls._batch(rng, (2, 2, 4, 3)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls("relu"), *cls._batch(rng, (3, 2, 3, 5)))
        yield lk.Example(cls(), *cls._batch(rng, (1, 3, 5, 2)))


class InverseSTFTHead(lk.Function):
    """The inverse STFT output layer of iSTFTNet (Kaneko et al., 2022)."""

    def __init__(self, n_fft=8, hop=2):
        self.n_fft = n_fft
        self.hop = hop
        self.window = np.hanning(n_fft + 1)[:-1]

    def forward(self, inputs):
        (x,) = inputs  # (batch, n_fft + 2, frames)
        bins = self.n_fft // 2 + 1
        magnitude = np.exp(x[:, :bins])
        phase = np.pi * np.sin(x[:, bins:])
        frames = np.fft.irfft(magnitude * np.exp(1j * phase), n=self.n_fft, axis=1)

        length = self.n_fft + self.hop * (x.shape[2] - 1)
        audio = np.zeros((x.shape[0], length))
        envelope = np.zeros(length)
        for t in range(x.shape[2]):
            span = slice(t * self.hop, t * self.hop + self.n_fft)
            audio[:, span] += frames[:, :, t] * self.window
            envelope[span] += self.window**2
        pad = self.n_fft // 2
        return audio[:, pad:-pad] / envelope[pad:-pad]

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), rng.normal(size=(2, 10, 4)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(n_fft=16, hop=4), rng.normal(size=(1, 18, 5)))
        yield lk.Example(cls(n_fft=6, hop=3), rng.normal(size=(3, 8, 3)))


class AntiWrappingPhaseLoss(lk.Function):
    """Anti-wrapping losses for phase prediction (Ai and Ling, 2023)."""

    def __init__(self, weights=(1.0, 1.0, 1.0)):
        self.weights = weights

    def forward(self, inputs):
        real, imag, target = inputs  # (..., frequency, time)

        def anti_wrap(x):
            return np.abs(x - 2 * np.pi * np.round(x / (2 * np.pi)))

        error = np.arctan2(imag, real) - target
        instantaneous = anti_wrap(error).mean()
        group_delay = anti_wrap(np.diff(error, axis=-2)).mean()
        frequency = anti_wrap(np.diff(error, axis=-1)).mean()
        return np.dot(self.weights, [instantaneous, group_delay, frequency])

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (4, 3), (4, 3)), rng.uniform(-3, 3, (4, 3)))

    @classmethod
    def elsewhere(cls, rng):
        for weights, shape in [((1.0, 0.5, 2.0), (2, 3, 5)), ((0.3, 0.0, 1.0), (6, 2))]:
            yield lk.Example(cls(weights), *normals(rng, shape, shape), rng.uniform(-3, 3, shape))


class BiquadCascade(lk.Function):
    """Differentiable IIR filters as cascaded biquads (Kuznetsov et al., 2020)."""

    signature = "x: batch time, b: sections 3, a_raw: sections 2"

    def __init__(self, saturate=False):
        self.saturate = saturate

    def forward(self, inputs):
        x, b, a_raw = inputs
        for (b0, b1, b2), (p, q) in zip(b, a_raw, strict=True):
            # Keep the poles inside the stability triangle.
            a1 = 2 * np.tanh(p)
            a2 = ((2 - abs(a1)) * np.tanh(q) + abs(a1)) / 2
            y = np.empty_like(x)
            s1 = s2 = 0.0
            for n in range(x.shape[1]):
                y[:, n] = b0 * x[:, n] + s1
                s1 = b1 * x[:, n] - a1 * y[:, n] + s2
                s2 = b2 * x[:, n] - a2 * y[:, n]
            x = np.tanh(y) if self.saturate else y
        return x

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (2, 6), (2, 3), (2, 2), scale=0.7))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(True), *normals(rng, (1, 10), (3, 3), (3, 2), scale=0.6))
        yield lk.Example(cls(), *normals(rng, (3, 4), (1, 3), (1, 2)))
