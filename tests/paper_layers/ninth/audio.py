"""Layers for speech and sound."""

from dataclasses import dataclass

import numpy as np

import layerkit as lk
from tests.paper_layers.ninth._common import logsumexp, normalize, softmax


class LeafFilterbank(lk.Function):
    """The Gabor filters and Gaussian pooling of LEAF (Zeghidour et al., 2021)."""

    signature = "wave: samples, centre: bands, sigma: bands, pool_width: bands"

    def __init__(self, taps=7, hop=4):
        self.taps = taps
        self.hop = hop

    def forward(self, inputs):
        wave, centre, sigma, pool_width = inputs
        half = self.taps // 2
        t = np.arange(-half, half + 1)
        bands = []
        for eta, s, p in zip(np.clip(centre, 0, np.pi), sigma, pool_width, strict=True):
            envelope = np.exp(-(t**2) / (2 * s**2)) / (np.sqrt(2 * np.pi) * s)
            real = np.convolve(wave, envelope * np.cos(eta * t), mode="same")
            imag = np.convolve(wave, envelope * np.sin(eta * t), mode="same")
            lowpass = np.exp(-0.5 * (t / (p * half)) ** 2)
            bands.append(np.convolve(real**2 + imag**2, lowpass, mode="same")[:: self.hop])
        return np.log1p(np.array(bands))

    @classmethod
    def _inputs(cls, rng, samples, bands):
        limits = [(0.2, 2.9), (1.0, 3.0), (0.3, 0.5)]
        return rng.normal(size=samples), *(rng.uniform(lo, hi, bands) for lo, hi in limits)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *cls._inputs(rng, 16, 3))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(taps=11, hop=5), *cls._inputs(rng, 33, 2))
        yield lk.Example(cls(taps=5, hop=1), *cls._inputs(rng, 9, 4))


class GE2ELoss(lk.Function):
    """The generalised end-to-end loss for speaker verification (Wan et al., 2018)."""

    signature = "embeddings: speakers utterances d, w:, b:"

    def __init__(self, variant="softmax"):
        self.variant = variant

    def forward(self, inputs):
        e, w, b = inputs
        n, m, _ = e.shape
        e = normalize(e)
        centroids = normalize(e.mean(axis=1))
        leave_one_out = normalize((e.sum(axis=1, keepdims=True) - e) / (m - 1))

        cos = e @ centroids.T
        own = np.arange(n)
        cos[own, :, own] = (e * leave_one_out).sum(axis=-1)
        sim = w * cos + b

        if self.variant == "softmax":
            return np.sum(logsumexp(sim) - sim[own, :, own])
        prob = 1 / (1 + np.exp(-sim))
        others = prob.copy()
        others[own, :, own] = 0
        return np.sum(1 - prob[own, :, own] + others.max(axis=-1))

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), rng.normal(size=(3, 3, 4)), np.array(4.0), np.array(-2.0))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(), rng.normal(size=(2, 5, 3)), np.array(10.0), np.array(-5.0))
        yield lk.Example(cls("contrast"), rng.normal(size=(4, 2, 5)), np.array(2.0), np.array(-1.0))


@dataclass
class AutoPool(lk.Function):
    """Auto-pool for weakly labelled sound events (McFee et al., 2018)."""

    axis: int = 1

    def forward(self, inputs):
        p, alpha = inputs
        return (p * softmax(alpha * p, axis=self.axis)).sum(axis=self.axis)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), rng.random((2, 5, 3)), rng.normal(size=3))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(axis=0), rng.random((7, 4)), rng.normal(size=4))
        yield lk.Example(cls(axis=-2), rng.random((2, 3, 4, 2)), rng.normal(size=1))


class MVDRBeamformer(lk.Function):
    """Mask-based MVDR beamforming with a reference channel (Souden et al., 2010)."""

    def __init__(self, reference=0, loading=1e-2):
        self.reference = reference
        self.loading = loading

    def forward(self, inputs):
        real, imag, speech_mask, noise_mask = inputs
        spec = real + 1j * imag  # frequency, channel, time

        def covariance(mask):
            mask = mask / mask.sum(axis=-1, keepdims=True)
            return np.einsum("ft,fct,fdt->fcd", mask, spec, spec.conj())

        noise = covariance(noise_mask) + self.loading * np.eye(spec.shape[1])
        ratio = np.linalg.solve(noise, covariance(speech_mask))
        weights = ratio[..., self.reference] / np.trace(ratio, axis1=1, axis2=2)[:, None]
        out = np.einsum("fc,fct->ft", weights.conj(), spec)
        return np.stack([out.real, out.imag], axis=-1)

    @classmethod
    def _inputs(cls, rng, f, c, t):
        return *rng.normal(size=(2, f, c, t)), *rng.uniform(0.1, 0.9, size=(2, f, t))

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *cls._inputs(rng, 2, 2, 5))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(reference=2, loading=0.1), *cls._inputs(rng, 3, 3, 6))
        yield lk.Example(cls(reference=1, loading=1e-3), *cls._inputs(rng, 1, 4, 9))
