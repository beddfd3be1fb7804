"""Layers and losses for long sequences and time series."""

import numpy as np

import layerkit as lk
from tests.paper_layers.third._maths import logsumexp, normals


class DiagonalStateSpace(lk.Function):
    """S4D: a convolution, by FFT, with the kernel of a complex diagonal state space."""

    signature = "u: batch h t, log_dt: h, log_decay: h n, frequency: h n, c: h n 2, skip: h"

    def forward(self, inputs):
        u, log_dt, log_decay, frequency, c, skip = inputs
        length = u.shape[-1]
        a = -np.exp(log_decay) + 1j * frequency
        dt_a = a * np.exp(log_dt)[:, None]
        c = (c[..., 0] + 1j * c[..., 1]) * (np.exp(dt_a) - 1) / a
        kernel = 2 * np.einsum("hn,hnl->hl", c, np.exp(dt_a[..., None] * np.arange(length))).real
        spectrum = np.fft.rfft(u, n=2 * length) * np.fft.rfft(kernel, n=2 * length)
        return np.fft.irfft(spectrum, n=2 * length)[..., :length] + u * skip[:, None]

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (2, 3, 6), 3, (3, 2), (3, 2), (3, 2, 2), 3))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(), *normals(rng, (1, 2, 13), 2, (2, 4), (2, 4), (2, 4, 2), 2))


class WeightedKeyValue(lk.Function):
    """RWKV's time mixing: a decaying average of the values, kept stable by a running maximum."""

    signature = "k: batch t c, v: batch t c, decay: c, bonus: c"

    def forward(self, inputs):
        k, v, decay, bonus = inputs
        xp = self.xp
        batch, steps, channels = k.shape
        w = -xp.exp(decay)
        num = xp.zeros((batch, channels), k.dtype)
        den = xp.zeros((batch, channels), k.dtype)
        top = xp.full((batch, channels), -1e38, k.dtype)
        out = xp.empty_like(v)
        for t in range(steps):
            kt, vt = k[:, t], v[:, t]
            m = xp.maximum(top, bonus + kt)
            old, new = xp.exp(top - m), xp.exp(bonus + kt - m)
            out[:, t] = (old * num + new * vt) / (old * den + new)
            m = xp.maximum(top + w, kt)
            old, new = xp.exp(top + w - m), xp.exp(kt - m)
            num, den, top = old * num + new * vt, old * den + new, m
        return out

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (2, 4, 3), (2, 4, 3), 3, 3))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(), *normals(rng, (1, 9, 5), (1, 9, 5), 5, 5))
        yield lk.Example(cls(), *normals(rng, (3, 2, 2), (3, 2, 2), 2, 2))


class SoftDynamicTimeWarping(lk.Function):
    """Soft-DTW: the cost of aligning two series, with a soft minimum over the paths."""

    signature = "x: n d, y: m d"

    def __init__(self, gamma=1.0):
        self.gamma = gamma

    def forward(self, inputs):
        x, y = inputs
        cost = ((x[:, None, :] - y[None, :, :]) ** 2).sum(axis=2)
        n, m = cost.shape
        r = np.full((n + 1, m + 1), np.inf)
        r[0, 0] = 0
        for i in range(1, n + 1):
            for j in range(1, m + 1):
                before = np.array([r[i - 1, j - 1], r[i - 1, j], r[i, j - 1]])
                r[i, j] = cost[i - 1, j - 1] - self.gamma * logsumexp(-before / self.gamma)
        return r[n, m]

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (3, 2), (4, 2)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(gamma=0.3), *normals(rng, (7, 1), (5, 1)))
        yield lk.Example(cls(gamma=2.0), *normals(rng, (1, 4), (3, 4)))


class MultiScaleRetention(lk.Function):
    """RetNet's parallel form: attention without softmax, with one rate of decay per head."""

    signature = "q: batch t d, k: batch t d, v: batch t e"

    def __init__(self, heads=2):
        self.heads = heads

    def forward(self, inputs):
        batch, t, _ = inputs[0].shape
        q, k, v = (a.reshape(batch, t, self.heads, -1).swapaxes(1, 2) for a in inputs)
        gamma = 1 - np.exp2(-5.0 - np.arange(self.heads))
        lag = np.subtract.outer(np.arange(t), np.arange(t))
        decay = np.tril(gamma[:, None, None] ** lag)
        decay /= np.sqrt(decay.sum(-1, keepdims=True))
        scores = np.einsum("bhid,bhjd->bhij", q, k) * decay / np.sqrt(k.shape[-1])
        scores = scores / np.abs(scores).sum(-1, keepdims=True).clip(min=1)
        y = scores @ v
        y = (y - y.mean(-1, keepdims=True)) / np.sqrt(y.var(-1, keepdims=True) + 1e-5)
        return y.swapaxes(1, 2).reshape(batch, t, -1)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (2, 3, 4), (2, 3, 4), (2, 3, 8)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(heads=3), *normals(rng, (1, 7, 6), (1, 7, 6), (1, 7, 9)))
        yield lk.Example(cls(heads=1), *normals(rng, (3, 2, 5), (3, 2, 5), (3, 2, 4)))


class DecompositionLinear(lk.Function):
    """DLinear: one linear forecast of the moving average, and another of what remains."""

    signature = "x: batch t c, w_trend: horizon t, w_season: horizon t"

    def __init__(self, window=3):
        self.window = window

    def forward(self, inputs):
        x, w_trend, w_season = inputs
        k = self.window
        padded = np.pad(x, ((0, 0), ((k - 1) // 2, k // 2), (0, 0)), mode="edge")
        sums = np.insert(padded.cumsum(axis=1), 0, 0.0, axis=1)
        trend = (sums[:, k:] - sums[:, :-k]) / k
        return w_trend @ trend + w_season @ (x - trend)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (2, 6, 2), (3, 6), (3, 6)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(window=6), *normals(rng, (1, 11, 3), (4, 11), (4, 11)))
        yield lk.Example(cls(), *normals(rng, (3, 4, 1), (7, 4), (7, 4)))
