"""Layers and losses for speech and music."""

import numpy as np

import layerkit as lk
from tests.paper_layers.third._maths import logsumexp, normals


class ConnectionistTemporalLoss(lk.Function):
    """CTC for one utterance: the sum over all alignments of the labels, with blanks between."""

    signature = "logits: t k, labels: int[k] u"

    def __init__(self, blank=0):
        self.blank = blank

    def forward(self, inputs):
        logits, labels = inputs
        logp = logits - logsumexp(logits)[:, None]
        states = np.full(2 * len(labels) + 1, self.blank)
        states[1::2] = labels
        can_skip = states[2:] != states[:-2]
        impossible = -1e30
        alpha = np.full(len(states), impossible)
        alpha[:2] = logp[0, states[:2]]
        for frame in logp[1:]:
            new = alpha.copy()
            new[1:] = np.logaddexp(new[1:], alpha[:-1])
            new[2:] = np.logaddexp(new[2:], np.where(can_skip, alpha[:-2], impossible))
            alpha = new + frame[states]
        return -np.logaddexp(alpha[-1], alpha[-2])

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), rng.normal(size=(5, 4)), np.array([1, 3]))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(blank=5), rng.normal(size=(9, 6)), np.array([0, 2, 2, 4]))
        yield lk.Example(cls(), rng.normal(size=(3, 2)), np.array([1]))


class MultiResolutionSTFTLoss(lk.Function):
    """Parallel WaveGAN: spectral convergence and log-magnitude error at several frame sizes."""

    signature = "x: batch t, y: batch t"

    def __init__(self, sizes=(4, 8)):
        self.sizes = sizes

    @staticmethod
    def magnitude(wave, size):
        starts = np.arange(0, wave.shape[-1] - size + 1, size // 2)
        frames = wave[:, starts[:, None] + np.arange(size)]
        spectrum = np.fft.rfft(frames * np.hanning(size + 1)[:-1])
        return np.sqrt(np.maximum(spectrum.real**2 + spectrum.imag**2, 1e-7))

    def forward(self, inputs):
        x, y = inputs
        convergence = log_error = 0.0
        for size in self.sizes:
            mx, my = self.magnitude(x, size), self.magnitude(y, size)
            convergence += np.linalg.norm(my - mx) / np.linalg.norm(my)
            log_error += np.abs(np.log(my) - np.log(mx)).mean()
        return convergence / len(self.sizes), log_error / len(self.sizes)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (2, 16), (2, 16)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(sizes=(6, 10, 16)), *normals(rng, (1, 37), (1, 37)))
        yield lk.Example(cls(), *normals(rng, (3, 11), (3, 11)))


class HarmonicSynthesiser(lk.Function):
    """DDSP: a bank of sinusoids at multiples of f0, silent above the Nyquist frequency."""

    signature = "f0: batch t, loudness: batch t, harmonics: batch t k"

    def __init__(self, sample_rate=16000, hop=2):
        self.sample_rate = sample_rate
        self.hop = hop

    def forward(self, inputs):
        f0, loudness, harmonics = inputs
        xp = self.xp
        freqs = f0[..., None] * xp.arange(1, harmonics.shape[-1] + 1)
        amps = 2.0 * (1 + xp.exp(-harmonics)) ** -xp.log(10.0) + 1e-7
        amps[freqs >= self.sample_rate / 2] = 0.0
        amps *= loudness[..., None] / amps.sum(-1, keepdims=True)
        omega = xp.repeat(freqs, self.hop, axis=1) * (2 * xp.pi / self.sample_rate)
        phase = xp.cumsum(omega, axis=1) % (2 * xp.pi)
        return (xp.repeat(amps, self.hop, axis=1) * xp.sin(phase)).sum(-1)

    @classmethod
    def examples(cls, rng):
        f0 = rng.uniform(200, 800, (2, 4))
        yield lk.Example(cls(), f0, rng.random((2, 4)), rng.normal(size=(2, 4, 3)))

    @classmethod
    def elsewhere(cls, rng):
        f0 = rng.uniform(500, 1500, (1, 5))
        yield lk.Example(cls(8000, hop=3), f0, rng.random((1, 5)), rng.normal(size=(1, 5, 7)))


class CumulativeLayerNorm(lk.Function):
    """Conv-TasNet's causal normalisation, over all channels and the frames so far."""

    def __init__(self, eps=1e-8):
        self.eps = eps

    def forward(self, inputs):
        x, gain, *rest = inputs
        _, channels, frames = x.shape
        count = np.arange(channels, channels * (frames + 1), channels)
        mean = np.cumsum(x.sum(1), axis=1) / count
        var = np.cumsum(np.square(x).sum(1), axis=1) / count - mean**2
        y = x - np.expand_dims(mean, 1)
        y /= np.expand_dims(np.sqrt(var + self.eps), 1)
        y *= gain.reshape(1, -1, 1)
        if rest:
            y += rest[0].reshape(1, -1, 1)
        return y

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (2, 3, 5), 3, 3))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(eps=1e-3), *normals(rng, (1, 6, 9), 6))
        yield lk.Example(cls(), *normals(rng, (3, 4, 1), 4, 4))
