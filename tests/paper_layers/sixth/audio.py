"""Layers and losses for sound."""

from dataclasses import dataclass

import numpy as np

import layerkit as lk
from tests.paper_layers.sixth._common import normals, sigmoid


class IntegrateAndFire(lk.Function):
    """Continuous integrate-and-fire for speech recognition (Dong and Xu, 2020)."""

    signature = "frames: time d, logits: time"

    def __init__(self, tokens=2):
        self.tokens = tokens

    def forward(self, inputs):
        frames, logits = inputs
        alphas = sigmoid(logits)
        quantity = abs(alphas.sum() - self.tokens)
        alphas = alphas * self.tokens / alphas.sum()
        fired = []
        level = 0.0
        state = np.zeros(frames.shape[1])
        for alpha, frame in zip(alphas, frames, strict=True):
            while level + alpha >= 1 and len(fired) < self.tokens - 1:
                fired.append(state + (1 - level) * frame)
                alpha = alpha - (1 - level)
                level, state = 0.0, np.zeros_like(state)
            level += alpha
            state = state + alpha * frame
        fired.append(state)
        return np.stack(fired), quantity

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (6, 3), 6))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(4), *normals(rng, (9, 2), 9))
        yield lk.Example(cls(3), *normals(rng, (5, 4), 5))


class FilteredNoise(lk.Function):
    """The filtered-noise synthesiser of DDSP (Engel et al., 2020)."""

    def __init__(self, bias=-2.0):
        self.bias = bias

    def forward(self, inputs):
        controls, noise = inputs
        frames, hop = noise.shape
        magnitudes = 2 * sigmoid(controls + self.bias) ** np.log(10) + 1e-7
        impulse = np.fft.irfft(magnitudes)
        taps = impulse.shape[-1]
        impulse = np.fft.fftshift(impulse, axes=-1) * np.hanning(taps + 1)[:-1]
        size = hop + taps - 1
        blocks = np.fft.irfft(np.fft.rfft(noise, size) * np.fft.rfft(impulse, size), size)
        audio = np.zeros(frames * hop + taps - 1)
        for i in range(frames):
            audio[i * hop : i * hop + size] += blocks[i]
        return audio[taps // 2 : taps // 2 + frames * hop]

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), rng.normal(size=(3, 4)), rng.uniform(-1, 1, (3, 6)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(0.0), rng.normal(size=(2, 5)), rng.uniform(-1, 1, (2, 9)))
        yield lk.Example(cls(-1.0), rng.normal(size=(5, 3)), rng.uniform(-1, 1, (5, 4)))


class DeepClusteringLoss(lk.Function):
    """Deep clustering loss on time-frequency embeddings (Hershey et al., 2016)."""

    signature = "embedding: batch time freq d, speaker: int[2] batch time freq"

    def forward(self, inputs):
        embedding, speaker = inputs
        batch, *_, d = embedding.shape
        v = embedding.reshape(batch, -1, d)
        v = v / np.sqrt((v**2).sum(-1, keepdims=True))
        y = np.eye(2)[speaker.reshape(batch, -1)]

        def affinity(a, b):
            return np.linalg.norm(a.mT @ b, "fro", axis=(1, 2)) ** 2

        return np.mean(affinity(v, v) - 2 * affinity(v, y) + affinity(y, y)) / v.shape[1] ** 2

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), rng.normal(size=(2, 3, 2, 3)), rng.integers(2, size=(2, 3, 2)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(), rng.normal(size=(1, 4, 5, 2)), rng.integers(2, size=(1, 4, 5)))
        yield lk.Example(cls(), rng.normal(size=(3, 2, 2, 5)), rng.integers(2, size=(3, 2, 2)))


@dataclass
class MaskBeamformer(lk.Function):
    """Mask-based MVDR beamforming (Erdogan et al., 2016)."""

    reference: int = 0
    loading: float = 1e-3

    def forward(self, inputs):
        real, imag, logits = inputs
        spec = real + 1j * imag  # frequency, microphone, time
        mask = sigmoid(logits)

        def covariance(m):
            m = m / m.sum(-1, keepdims=True)
            return np.einsum("ft,fct,fet->fce", m, spec, spec.conj())

        noise = covariance(1 - mask) + self.loading * np.eye(spec.shape[1])
        ratio = np.linalg.solve(noise, covariance(mask))
        w = ratio[..., self.reference] / np.trace(ratio, axis1=1, axis2=2)[:, None]
        out = np.einsum("fc,fct->ft", w.conj(), spec)
        return out.real, out.imag

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (2, 2, 5), (2, 2, 5), (2, 5)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(2, 1e-2), *normals(rng, (3, 3, 6), (3, 3, 6), (3, 6)))
        yield lk.Example(cls(1, 0.1), *normals(rng, (1, 4, 7), (1, 4, 7), (1, 7)))
