"""Recurrent layers and layers for time series."""

import math

import numpy as np

import layerkit as lk
from tests.paper_layers.ninth._common import normals, sigmoid, softmax


class SimpleRecurrentUnit(lk.Function):
    """The simple recurrent unit, SRU (Lei et al., 2018)."""

    signature = "x: t b d, weight: d ddd, v: 2 d, bias: 2 d, c0?: b d"

    def __init__(self, reverse=False, highway_bias=0.0):
        self.reverse = reverse
        self.highway_bias = highway_bias

    def forward(self, inputs):
        x, weight, (vf, vr), (bf, br), c = inputs
        if c is None:
            c = np.zeros_like(x[0])
        alpha = math.sqrt(1 + 2 * math.exp(self.highway_bias))
        candidate, uf, ur = np.split(x @ weight, 3, axis=-1)
        h = np.empty_like(x)
        steps = range(len(x))
        for t in reversed(steps) if self.reverse else steps:
            f = sigmoid(uf[t] + vf * c + bf)
            r = sigmoid(ur[t] + vr * c + br + self.highway_bias)
            c = f * c + (1 - f) * candidate[t]
            h[t] = r * c + (1 - r) * x[t] * alpha
        return h, c

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (4, 2, 3), (3, 9), (2, 3), (2, 3), (2, 3)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(reverse=True), *normals(rng, (6, 1, 2), (2, 6), (2, 2), (2, 2)))
        inputs = normals(rng, (2, 3, 4), (4, 12), (2, 4), (2, 4), (3, 4))
        yield lk.Example(cls(highway_bias=-1.0), *inputs)


class LinearRecurrentUnit(lk.Function):
    """The linear recurrent unit, LRU (Orvieto et al., 2023)."""

    def __init__(self, normalise=True):
        self.normalise = normalise

    def forward(self, inputs):
        u, nu_log, theta_log, b_re, b_im, c_re, c_im, d = inputs
        lam = np.exp(-np.exp(nu_log) + 1j * np.exp(theta_log))
        b = b_re + 1j * b_im
        c = c_re + 1j * c_im
        if self.normalise:
            b = b * np.expand_dims(np.sqrt(1 - np.abs(lam) ** 2), -1)

        state = np.zeros(len(lam), dtype=complex)
        ys = []
        for u_t in u:
            state = lam * state + b @ u_t
            ys.append((c @ state).real + d * u_t)
        return np.stack(ys)

    @classmethod
    def _inputs(cls, rng, t, h, n):
        u, nu_log, *rest = normals(rng, (t, h), n, n, (n, h), (n, h), (h, n), (h, n), h, scale=0.7)
        return u, nu_log - 1, *rest

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *cls._inputs(rng, 5, 2, 3))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(), *cls._inputs(rng, 9, 3, 2))
        yield lk.Example(cls(normalise=False), *cls._inputs(rng, 3, 4, 5))


class LegendreMemoryUnit(lk.Function):
    """The Legendre memory unit, LMU (Voelker et al., 2019)."""

    def __init__(self, order=3, theta=4.0):
        self.order = order
        i, j = np.indices((order, order))
        rate = (2 * np.arange(order) + 1) / theta
        a = rate[:, None] * np.where(i < j, -1.0, (-1.0) ** (i - j + 1))
        b = rate * (-1.0) ** np.arange(order)
        # Discretise by the bilinear rule, with a step of one.
        left = np.linalg.inv(np.eye(order) - a / 2)
        self.A = left @ (np.eye(order) + a / 2)
        self.B = left @ b

    def forward(self, inputs):
        x, encoder, kernel = inputs
        batch, length, _ = x.shape
        h = np.zeros((batch, kernel.shape[1]))
        m = np.zeros((batch, self.order))
        outputs = []
        for t in range(length):
            u = np.concatenate([x[:, t], h, m], axis=1) @ encoder
            m = m @ self.A.T + np.outer(u, self.B)
            h = np.tanh(np.concatenate([x[:, t], h, m], axis=1) @ kernel)
            outputs.append(h)
        return np.stack(outputs, axis=1)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (2, 4, 2), 8, (8, 3), scale=0.5))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(5, 10.0), *normals(rng, (1, 7, 3), 10, (10, 2), scale=0.5))
        yield lk.Example(cls(2, 2.0), *normals(rng, (3, 3, 1), 7, (7, 4), scale=0.5))


class AutoCorrelation(lk.Function):
    """The auto-correlation mechanism of Autoformer (Wu et al., 2021)."""

    signature = "q: b l c, k: b l c, v: b l c"

    def __init__(self, factor=1.0):
        self.factor = factor

    def forward(self, inputs):
        q, k, v = inputs
        length = q.shape[1]
        spectrum = np.fft.rfft(q, axis=1) * np.conj(np.fft.rfft(k, axis=1))
        corr = np.fft.irfft(spectrum, n=length, axis=1).mean(axis=2)

        top = max(1, int(self.factor * math.log(length)))
        delays = np.argsort(corr.mean(axis=0))[::-1][:top]
        weights = softmax(corr[:, delays])
        out = np.zeros_like(v)
        for i, delay in enumerate(delays):
            out += weights[:, i, None, None] * np.roll(v, -int(delay), axis=1)
        return out

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *rng.normal(size=(3, 2, 8, 2)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(factor=2.0), *rng.normal(size=(3, 1, 7, 3)))
        yield lk.Example(cls(factor=1.5), *rng.normal(size=(3, 3, 10, 1)))
