"""Front ends, synthesisers and losses for sound."""

import numpy as np

import layerkit as lk

from ._common import randn, softmax


class SincConv(lk.Function):
    """The learned band-pass filters of SincNet (Ravanelli and Bengio, 2018)."""

    signature = "wave: batch time, low: filters, band: filters"

    def __init__(self, kernel_size=7, stride=1, min_band=0.01):
        self.kernel_size = kernel_size
        self.stride = stride
        self.min_band = min_band

    def forward(self, inputs):
        wave, low, band = inputs
        size = self.kernel_size
        f1 = np.abs(low)[:, None]
        f2 = f1 + self.min_band + np.abs(band)[:, None]
        n = np.arange(size) - (size - 1) / 2
        filters = 2 * f2 * np.sinc(2 * f2 * n) - 2 * f1 * np.sinc(2 * f1 * n)
        filters = filters * np.hamming(size) / (2 * (f2 - f1))
        starts = np.arange(0, wave.shape[1] - size + 1, self.stride)
        frames = wave[:, starts[:, None] + np.arange(size)]
        return (frames @ filters.T).transpose(0, 2, 1)

    @classmethod
    def examples(cls, rng):
        return [lk.Example(cls(), rng.normal(size=(2, 16)), *rng.uniform(0.03, 0.2, (2, 3)))]

    @classmethod
    def elsewhere(cls, rng):
        wave = rng.normal(size=(3, 29))
        return [lk.Example(cls(11, 3, 0.02), wave, *rng.uniform(0.03, 0.2, (2, 5)))]


class PCEN(lk.Function):
    """Per-channel energy normalization (Wang et al., 2017), with learned compression."""

    signature = "energy: ... time mels, log_alpha: mels, log_delta: mels, log_r: mels"

    def __init__(self, smoothing=0.025, eps=1e-6):
        self.smoothing = smoothing
        self.eps = eps

    def forward(self, inputs):
        energy = inputs[0]
        alpha, delta, r = (np.exp(p) for p in inputs[1:])
        s = self.smoothing
        smooth = energy.copy()
        for t in range(1, energy.shape[-2]):
            smooth[..., t, :] = (1 - s) * smooth[..., t - 1, :] + s * energy[..., t, :]
        return (energy / (self.eps + smooth) ** alpha + delta) ** r - delta**r

    @classmethod
    def examples(cls, rng):
        return [lk.Example(cls(), rng.uniform(0.2, 2, (2, 5, 3)), *randn(rng, 3, 3, 3, scale=0.3))]

    @classmethod
    def elsewhere(cls, rng):
        energy = rng.uniform(0.2, 2, (9, 4))
        return [lk.Example(cls(0.3, 1e-3), energy, *randn(rng, 4, 4, 4, scale=0.3))]


class MultiResolutionSTFTLoss(lk.Function):
    """The spectral loss of Parallel WaveGAN (Yamamoto et al., 2020)."""

    signature = "pred: batch time, target: batch time"

    def __init__(self, resolutions=((8, 2), (16, 4))):
        self.resolutions = resolutions

    @staticmethod
    def magnitude(x, n_fft, hop):
        x = np.pad(x, ((0, 0), (n_fft // 2, n_fft // 2)), mode="reflect")
        frames = np.lib.stride_tricks.sliding_window_view(x, n_fft, axis=-1)[:, ::hop]
        spectrum = np.fft.rfft(frames * np.hanning(n_fft + 1)[:-1], axis=-1)
        return np.maximum(np.abs(spectrum), 1e-7)

    def forward(self, inputs):
        pred, target = inputs
        convergence = log_distance = 0.0
        for n_fft, hop in self.resolutions:
            p, t = self.magnitude(pred, n_fft, hop), self.magnitude(target, n_fft, hop)
            convergence += np.linalg.norm(t - p) / np.linalg.norm(t)
            log_distance += np.mean(np.abs(np.log(t) - np.log(p)))
        return (convergence + log_distance) / len(self.resolutions)

    @classmethod
    def examples(cls, rng):
        return [lk.Example(cls(), *randn(rng, (2, 20), (2, 20)))]

    @classmethod
    def elsewhere(cls, rng):
        return [lk.Example(cls(((6, 3), (10, 5), (12, 4))), *randn(rng, (1, 27), (1, 27)))]


class HarmonicSynth(lk.Function):
    """The additive synthesiser of DDSP (Engel et al., 2020), for one note."""

    signature = "f0: frames, amplitude: frames, harmonic_logits: frames harmonics"

    def __init__(self, hop=4, sample_rate=64):
        self.hop = hop
        self.sample_rate = sample_rate

    def upsample(self, control):
        frames = np.arange(len(control))
        return np.interp(np.linspace(0, frames[-1], len(frames) * self.hop), frames, control)

    def forward(self, inputs):
        f0, amplitude, harmonic_logits = inputs
        numbers = np.arange(1, harmonic_logits.shape[1] + 1)
        distribution = softmax(harmonic_logits)
        distribution[np.outer(f0, numbers) >= self.sample_rate / 2] = 0.0
        distribution /= distribution.sum(axis=1, keepdims=True)
        envelopes = np.array([self.upsample(amplitude * column) for column in distribution.T])
        phase = np.cumsum(2 * np.pi * self.upsample(f0) / self.sample_rate) % (2 * np.pi)
        return np.sum(envelopes * np.sin(numbers[:, None] * phase), axis=0)

    @classmethod
    def examples(cls, rng):
        f0, amplitude = rng.uniform(8.5, 10, 4), rng.uniform(0.2, 1, 4)
        return [lk.Example(cls(), f0, amplitude, rng.normal(size=(4, 5)))]

    @classmethod
    def elsewhere(cls, rng):
        f0, amplitude = rng.uniform(5, 12, 6), rng.uniform(0.2, 1, 6)
        return [lk.Example(cls(3, 100), f0, amplitude, rng.normal(size=(6, 3)))]
