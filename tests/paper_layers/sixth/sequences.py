"""Recurrent layers."""

from dataclasses import dataclass

import numpy as np

import layerkit as lk
from tests.paper_layers.sixth._common import normals, sigmoid, softplus


class QuasiRecurrent(lk.Function):
    """Quasi-recurrent layer with f- or fo-pooling (Bradbury et al., 2017)."""

    def __init__(self, output_gate=True):
        self.output_gate = output_gate

    def forward(self, inputs):
        x, w, b = inputs
        steps, batch, d = x.shape
        width = len(w)
        padded = np.concatenate([np.zeros((width - 1, batch, d)), x])
        y = b + sum(padded[k : k + steps] @ w[k] for k in range(width))
        z, f, *o = np.split(y, 3 if self.output_gate else 2, axis=2)
        z, f = np.tanh(z), sigmoid(f)
        c = (1 - f) * z
        for t in range(1, steps):
            c[t] += f[t] * c[t - 1]
        h = sigmoid(o[0]) * c if o else c
        return h, c[-1]

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (4, 2, 3), (2, 3, 6), 6, scale=0.7))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(False), *normals(rng, (6, 1, 2), (3, 2, 8), 8, scale=0.7))
        yield lk.Example(cls(), *normals(rng, (3, 3, 4), (1, 4, 9), 9, scale=0.7))


class MatrixLSTM(lk.Function):
    """The mLSTM cell of xLSTM, with stabilised exponential gates (Beck et al., 2024)."""

    signature = "q: time d, k: time d, v: time e, input_gate: time, forget_gate: time"

    def __init__(self, forget="sigmoid"):
        self.forget = forget

    def forward(self, inputs):
        q, k, v, log_i, forget_gate = inputs
        steps, d = q.shape
        log_f = -softplus(-forget_gate) if self.forget == "sigmoid" else forget_gate
        k = k / d**0.5
        c, n, m = np.zeros((v.shape[1], d)), np.zeros(d), 0.0
        hs = []
        for t in range(steps):
            m_new = max(log_f[t] + m, log_i[t])
            i = np.exp(log_i[t] - m_new)
            f = np.exp(log_f[t] + m - m_new)
            c = f * c + i * np.outer(v[t], k[t])
            n = f * n + i * k[t]
            m = m_new
            hs.append(c @ q[t] / max(abs(n @ q[t]), np.exp(-m)))
        return np.vstack(hs)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (4, 3), (4, 3), (4, 3), 4, 4))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls("exp"), *normals(rng, (6, 2), (6, 2), (6, 4), 6, 6))
        yield lk.Example(cls(), *normals(rng, (3, 5), (3, 5), (3, 2), 3, 3))


@dataclass
class LiquidTimeConstant(lk.Function):
    """A liquid time-constant cell with the fused solver (Hasani et al., 2021)."""

    unfolds: int = 3
    elapsed: float = 1.0

    def forward(self, inputs):
        x, state, w_in, w_rec, bias, tau, reversal = inputs
        dt = self.elapsed / self.unfolds
        drive = x @ w_in + bias
        for _ in range(self.unfolds):
            f = sigmoid(drive + state @ w_rec)
            state = (state + dt * f * reversal) / (1 + dt * (np.reciprocal(tau) + f))
        return state

    @classmethod
    def examples(cls, rng):
        yield lk.Example(
            cls(),
            *normals(rng, (2, 3), (2, 4), (3, 4), (4, 4), 4),
            rng.uniform(0.5, 2, 4),
            rng.normal(size=4),
        )

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(
            cls(6, 0.5),
            *normals(rng, (4, 2), (4, 3), (2, 3), (3, 3), 3),
            rng.uniform(0.5, 2, 3),
            rng.normal(size=3),
        )
        yield lk.Example(
            cls(1, 2.0),
            *normals(rng, 5, 2, (5, 2), (2, 2), 2),
            rng.uniform(0.5, 2, 2),
            rng.normal(size=2),
        )


class RealGatedRecurrentUnit(lk.Function):
    """The real-gated linear recurrent unit of Griffin (De et al., 2024)."""

    signature = "x: batch time d, w_a: d d, w_x: d d, decay: d, h0?: batch d"

    def __init__(self, c=8.0):
        self.c = c

    def forward(self, inputs):
        x, w_a, w_x, decay, h = inputs
        log_a = -self.c * softplus(decay) * sigmoid(x @ w_a)
        gated = np.sqrt(-np.expm1(2 * log_a)) * sigmoid(x @ w_x) * x
        if h is None:
            h = np.zeros_like(x[:, 0])
        y = np.empty_like(x)
        for t in range(x.shape[1]):
            y[:, t] = h = np.exp(log_a[:, t]) * h + gated[:, t]
        return y

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (2, 4, 3), (3, 3), (3, 3)), rng.uniform(-3, -1, 3))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(
            cls(4.0),
            *normals(rng, (3, 6, 2), (2, 2), (2, 2)),
            rng.uniform(-3, -1, 2),
            rng.normal(size=(3, 2)),
        )
        yield lk.Example(cls(1.0), *normals(rng, (1, 3, 5), (5, 5), (5, 5)), rng.uniform(-3, -1, 5))
