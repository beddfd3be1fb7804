"""Front ends, synthesisers and losses for sound."""

from dataclasses import dataclass

import numpy as np

import layerkit as lk

from ._common import randn, sigmoid


class SincConv(lk.Function):
    """SincNet's band-pass filters with learned cut-offs (Ravanelli and Bengio, 2018)."""

    signature = "wave: batch time, low: filters, band: filters"

    def __init__(self, taps=7, stride=1):
        self.taps = taps
        self.stride = stride

    def forward(self, inputs):
        wave, low, band = inputs
        f1 = np.abs(low)[:, None]
        f2 = f1 + np.abs(band)[:, None]
        n = np.arange(self.taps) - (self.taps - 1) / 2
        filters = 2 * f2 * np.sinc(2 * f2 * n) - 2 * f1 * np.sinc(2 * f1 * n)
        filters = filters * np.hamming(self.taps)
        starts = np.arange(0, wave.shape[1] - self.taps + 1, self.stride)
        frames = wave[:, starts[:, None] + np.arange(self.taps)]
        return np.swapaxes(frames @ filters.T, 1, 2)

    @classmethod
    def examples(cls, rng):
        return [lk.Example(cls(), rng.normal(size=(2, 14)), *rng.uniform(0.03, 0.22, (2, 3)))]

    @classmethod
    def elsewhere(cls, rng):
        return [lk.Example(cls(11, 3), rng.normal(size=(3, 25)), *rng.uniform(0.03, 0.22, (2, 4)))]


@dataclass
class PCEN(lk.Function):
    """Per-channel energy normalisation, a front end for keyword spotting (Wang et al., 2017)."""

    eps: float = 1e-6
    signature = "energy: ... time f, logit_s: f, log_alpha: f, log_delta: f, log_r: f"

    def forward(self, inputs):
        energy, logit_s, *logs = inputs
        alpha, delta, r = map(self.xp.exp, logs)
        s = sigmoid(logit_s)
        smooth = self.xp.empty_like(energy)
        smooth[..., 0, :] = energy[..., 0, :]
        for t in range(1, energy.shape[-2]):
            smooth[..., t, :] = (1 - s) * smooth[..., t - 1, :] + s * energy[..., t, :]
        return (energy / (self.eps + smooth) ** alpha + delta) ** r - delta**r

    @classmethod
    def examples(cls, rng):
        return [lk.Example(cls(), rng.uniform(0.2, 3, (2, 5, 3)), *rng.normal(0, 0.4, (4, 3)))]

    @classmethod
    def elsewhere(cls, rng):
        return [lk.Example(cls(1e-2), rng.uniform(0.2, 3, (9, 4)), *rng.normal(0, 0.4, (4, 4)))]


class HarmonicSynthesiser(lk.Function):
    """The additive synthesiser of DDSP (Engel et al., 2020), with pitch in kilohertz."""

    def __init__(self, hop=4, rate_khz=8.0):
        self.hop = hop
        self.rate_khz = rate_khz

    def upsample(self, control):
        frames = np.arange(len(control))
        return np.interp(np.arange(len(control) * self.hop) / self.hop, frames, control)

    def forward(self, inputs):
        f0, loudness, mix = inputs
        numbers = np.arange(1, mix.shape[1] + 1)
        mix = 2.0 * sigmoid(mix) ** np.log(10.0) + 1e-7
        mix[np.outer(f0, numbers) >= self.rate_khz / 2] = 0.0
        mix /= mix.sum(axis=1, keepdims=True)
        amplitudes = np.array([self.upsample(a) for a in (loudness[:, None] * mix).T])
        phase = np.cumsum(2 * np.pi * self.upsample(f0) / self.rate_khz) % (2 * np.pi)
        return np.sum(amplitudes * np.sin(numbers[:, None] * phase), axis=0)

    @classmethod
    def examples(cls, rng):
        f0 = np.array([0.44, 0.62, 1.17])
        return [lk.Example(cls(), f0, rng.uniform(0.3, 1, 3), rng.normal(size=(3, 4)))]

    @classmethod
    def elsewhere(cls, rng):
        f0 = np.array([0.23, 0.37, 0.59, 0.71, 0.47])
        return [lk.Example(cls(3, 4.0), f0, rng.uniform(0.3, 1, 5), rng.normal(size=(5, 6)))]


class MultiResolutionSTFTLoss(lk.Function):
    """The spectral loss of Parallel WaveGAN (Yamamoto, Song and Kim, 2020)."""

    signature = "generated: batch time, real: batch time"

    def __init__(self, resolutions=((8, 2, 6), (16, 4, 12))):
        self.resolutions = resolutions

    @staticmethod
    def magnitudes(x, n_fft, hop, width):
        x = np.pad(x, ((0, 0), (width // 2, width // 2)), mode="reflect")
        frames = np.lib.stride_tricks.sliding_window_view(x, width, axis=1)[:, ::hop]
        spectrum = np.fft.rfft(frames * np.hanning(width + 1)[:-1], n=n_fft)
        return np.maximum(np.abs(spectrum), 1e-4)

    def forward(self, inputs):
        convergence = log_distance = 0.0
        for resolution in self.resolutions:
            fake, real = (self.magnitudes(x, *resolution) for x in inputs)
            convergence += np.linalg.norm(real - fake) / np.linalg.norm(real)
            log_distance += np.abs(np.log(real) - np.log(fake)).mean()
        return convergence / len(self.resolutions), log_distance / len(self.resolutions)

    @classmethod
    def examples(cls, rng):
        return [lk.Example(cls(), *randn(rng, (1, 20), (1, 20)))]

    @classmethod
    def elsewhere(cls, rng):
        layer = cls(((4, 3, 4), (10, 5, 8), (12, 6, 12)))
        return [lk.Example(layer, *randn(rng, (2, 17), (2, 17)))]
