"""Recurrences, long convolutions, memories and signals."""

from dataclasses import dataclass

import numpy as np

import layerkit as lk
from tests.paper_layers.tenth._common import logsumexp, normals, sigmoid


def _fftconv(u, h, skip):
    length = u.shape[-1]
    n = 2 * length
    y = np.fft.irfft(np.fft.rfft(u, n=n) * np.fft.rfft(h, n=n), n=n)[..., :length]
    return y + u * skip[:, None]


@dataclass
class HyenaOperator(lk.Function):
    """Implicit long convolutions that alternate with gates (Poli et al., 2023)."""

    order: int = 2
    fastest_decay: float = 3.0

    def forward(self, inputs):
        u, w_in, w1, w2, skip = inputs
        _, length, width = u.shape
        t = np.linspace(0, 1, length)
        position = np.column_stack([t, np.cos(2 * np.pi * t), np.sin(2 * np.pi * t)])
        window = np.exp(-np.outer(np.linspace(0.3, self.fastest_decay, width), t))
        filters = (np.sin(position @ w1) @ w2).T.reshape(self.order, width, length) * window
        v, *gates = np.split((u @ w_in).transpose(0, 2, 1), self.order + 1, axis=1)
        for n, gate in enumerate(gates):
            v = gate * _fftconv(v, filters[n], skip[n])
        return v.transpose(0, 2, 1)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (2, 5, 2), (2, 6), (3, 4), (4, 4), (2, 2), scale=0.8))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(
            cls(3, 2.0), *normals(rng, (1, 6, 3), (3, 12), (3, 5), (5, 9), (3, 3), scale=0.8)
        )


@dataclass
class CoupledOscillatorRNN(lk.Function):
    """coRNN, a network of damped, driven oscillators (Rusch and Mishra, 2021)."""

    dt: float = 0.2
    gamma: float = 1.5
    epsilon: float = 2.0

    def forward(self, inputs):
        xs, weight, bias = inputs
        hy = np.zeros((xs.shape[1], bias.size))
        hz = np.zeros_like(hy)
        states = []
        for x in xs:
            drive = np.tanh(np.concatenate((x, hz, hy), 1) @ weight + bias)
            hz = hz + self.dt * (drive - self.gamma * hy - self.epsilon * hz)
            hy = hy + self.dt * hz
            states.append(hy)
        return np.array(states)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (4, 2, 2), (8, 3), (3,)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(0.1, 2.7, 4.7), *normals(rng, (6, 3, 5), (9, 2), (2,)))


class MogrifierLSTM(lk.Function):
    """An LSTM step whose input and state first gate each other (Melis et al., 2020)."""

    def __init__(self, forget_bias=1.0):
        self.forget_bias = forget_bias

    def forward(self, inputs):
        x, h, c, q, r, w, b = inputs
        for i in range(len(q) + len(r)):
            if i % 2 == 0:
                x = 2 * sigmoid(h @ q[i // 2]) * x
            else:
                h = 2 * sigmoid(x @ r[i // 2]) * h
        i, j, f, o = np.hsplit(np.hstack((x, h)) @ w + b, 4)
        c = sigmoid(f + self.forget_bias) * c + sigmoid(i) * np.tanh(j)
        return sigmoid(o) * np.tanh(c), c

    @classmethod
    def examples(cls, rng):
        yield lk.Example(
            cls(),
            *normals(rng, (2, 3), (2, 2), (2, 2), (3, 2, 3), (2, 3, 2), (5, 8), (8,), scale=0.7),
        )

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(
            cls(0.0),
            *normals(rng, (3, 2), (3, 4), (3, 4), (2, 4, 2), (2, 2, 4), (6, 16), (16,), scale=0.7),
        )


class PhasedLSTM(lk.Function):
    """An LSTM whose units open to updates on a learned rhythm (Neil et al., 2016)."""

    def __init__(self, r_on=0.5, leak=0.01):
        self.r_on, self.leak = r_on, leak

    def time_gate(self, t, period, shift):
        phi = np.mod(t[:, None] - shift, period) / period
        rising = 2 * phi / self.r_on
        return np.select(
            [phi < self.r_on / 2, phi < self.r_on], [rising, 2 - rising], self.leak * phi
        )

    def forward(self, inputs):
        x, times, wx, wh, period, shift = inputs
        n, steps, _ = x.shape
        hid = wh.shape[0]
        h, c = np.zeros((n, hid)), np.zeros((n, hid))
        hs = np.zeros((n, steps, hid))
        for t in range(steps):
            a = np.dot(x[:, t, :], wx) + np.dot(h, wh)
            ifo = sigmoid(a[:, : 3 * hid])
            c_new = ifo[:, hid : 2 * hid] * c + ifo[:, :hid] * np.tanh(a[:, 3 * hid :])
            h_new = ifo[:, 2 * hid :] * np.tanh(c_new)
            k = self.time_gate(times[:, t], period, shift)
            c = k * c_new + (1 - k) * c
            h = k * h_new + (1 - k) * h
            hs[:, t, :] = h
        return hs

    @staticmethod
    def _inputs(rng, n, t, d, h):
        x, wx, wh = normals(rng, (n, t, d), (d, 4 * h), (h, 4 * h))
        times = rng.uniform(0.2, 1, (n, t)).cumsum(1)
        return x, times, wx, wh, rng.uniform(1, 3, h), rng.random(h)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *cls._inputs(rng, 2, 4, 3, 2))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(0.7, 0.05), *cls._inputs(rng, 3, 5, 2, 4))


class TTTLinear(lk.Function):
    """A hidden state that is a linear model, trained as it reads (Sun et al., 2024)."""

    signature = "x: t d, theta_k: d e, theta_v: d e, theta_q: d e, theta_lr: d, w0: e e"

    def __init__(self, base_lr=0.2):
        self.base_lr = base_lr

    def forward(self, inputs):
        x, theta_k, theta_v, theta_q, theta_lr, w0 = inputs
        w = w0.copy()
        zs = []
        for token in x:
            train, label, test = token @ theta_k, token @ theta_v, token @ theta_q
            eta = self.base_lr * sigmoid(np.dot(theta_lr, token))
            w -= eta * 2 * np.outer(w @ train - label, train)
            zs.append(w @ test)
        return np.vstack(zs)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(
            cls(), *normals(rng, (4, 3), (3, 2), (3, 2), (3, 2), (3,), (2, 2), scale=0.7)
        )

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(
            cls(0.05), *normals(rng, (6, 2), (2, 4), (2, 4), (2, 4), (2,), (4, 4), scale=0.7)
        )


class NBeatsBlock(lk.Function):
    """An interpretable N-BEATS block, with a trend or seasonal basis (Oreshkin et al., 2020)."""

    def __init__(self, horizon=3, basis="trend"):
        self.horizon = horizon
        self.basis = basis

    def _basis(self, steps, size):
        t = np.arange(steps) / steps
        if self.basis == "trend":
            return np.vander(t, size, increasing=True).T
        waves = [f(2 * np.pi * i * t) for i in range(1, size // 2 + 1) for f in (np.cos, np.sin)]
        return np.array(waves)

    def forward(self, inputs):
        x, head = inputs[0], inputs[-1]
        h = x
        for w, b in zip(inputs[1:-1:2], inputs[2:-1:2], strict=True):
            h = np.maximum(h @ w + b, 0)
        theta = h @ head
        size = theta.shape[1] // 2
        backcast = theta[:, :size] @ self._basis(x.shape[1], size)
        forecast = theta[:, size:] @ self._basis(self.horizon, size)
        return x - backcast, forecast

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (2, 5), (5, 4), (4,), (4, 4), (4,), (4, 6)))
        yield lk.Example(
            cls(basis="seasonal"), *normals(rng, (2, 5), (5, 4), (4,), (4, 4), (4,), (4, 4))
        )

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(4), *normals(rng, (3, 6), (6, 3), (3,), (3, 5), (5,), (5, 4)))
        yield lk.Example(
            cls(5, "seasonal"), *normals(rng, (3, 7), (7, 3), (3,), (3, 5), (5,), (5, 8))
        )


class MarkedPointProcessLoss(lk.Function):
    """The likelihood of a recurrent marked temporal point process (Du et al., 2016)."""

    signature = "h: n d, gaps: n, marks: int[k] n, w_mark: d k, v: d, w:, b:"

    def __init__(self, time_weight=1.0):
        self.time_weight = time_weight

    def forward(self, inputs):
        h, gaps, marks, w_mark, v, w, b = inputs
        past = h @ v + b
        log_intensity = past + w * gaps
        log_density = log_intensity + (np.exp(past) - np.exp(log_intensity)) / w
        logits = h @ w_mark
        log_mark = logits[range(len(marks)), marks] - logsumexp(logits)
        return -np.mean(log_mark + self.time_weight * log_density)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(
            cls(),
            rng.normal(size=(5, 3)),
            rng.uniform(0.1, 1, 5),
            rng.integers(4, size=5),
            *normals(rng, (3, 4), (3,), scale=0.5),
            np.array(0.4),
            np.array(-0.2),
        )

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(
            cls(0.3),
            rng.normal(size=(7, 2)),
            rng.uniform(0.1, 1, 7),
            rng.integers(3, size=7),
            *normals(rng, (2, 3), (2,), scale=0.5),
            np.array(-0.6),
            np.array(0.1),
        )


class DynamicMemoryAllocation(lk.Function):
    """Usage, allocation and links of the differentiable neural computer (Graves et al., 2016)."""

    signature = "usage: n, read: r n, free: r, write_gate:, precedence: n, link: n n"

    def forward(self, inputs):
        usage, read, free, write_gate, precedence, link = inputs
        retention = np.prod(1 - free[:, None] * read, axis=0)
        usage = usage * retention

        free_list = np.argsort(usage)
        ordered = usage[free_list]
        allocation = np.empty_like(usage)
        allocation[free_list] = (1 - ordered) * np.cumprod(np.r_[1.0, ordered[:-1]])
        w = write_gate * allocation

        link = (1 - np.add.outer(w, w)) * link + np.outer(w, precedence)
        np.fill_diagonal(link, 0)
        precedence = (1 - w.sum()) * precedence + w
        return w, usage + w - usage * w, precedence, link

    @classmethod
    def examples(cls, rng):
        yield lk.Example(
            cls(), *(rng.uniform(0.1, 0.9, s) for s in [(4,), (2, 4), (2,), (), (4,), (4, 4)])
        )

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(
            cls(), *(rng.uniform(0.1, 0.9, s) for s in [(6,), (3, 6), (3,), (), (6,), (6, 6)])
        )


@dataclass
class DeepFiltering(lk.Function):
    """Predicted complex filters over a spectrogram's low bins (Schroeter et al., 2022)."""

    lookahead: int = 1
    signature = "spec: t f 2, coefs: t order low 2, alpha: t"

    def forward(self, inputs):
        spec, coefs, alpha = inputs
        frames, order, low, _ = coefs.shape
        x = spec[..., 0] + 1j * spec[..., 1]
        c = coefs[..., 0] + 1j * coefs[..., 1]
        padded = np.pad(x[:, :low], [(order - 1 - self.lookahead, self.lookahead), (0, 0)])
        filtered = sum(c[:, i] * padded[i : i + frames] for i in range(order))
        a = alpha[:, None]
        y = np.concatenate([a * filtered + (1 - a) * x[:, :low], x[:, low:]], axis=1)
        return np.stack([y.real, y.imag], axis=-1)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (4, 4, 2), (4, 3, 2, 2)), rng.random(4))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(lookahead=0), *normals(rng, (6, 5, 2), (6, 2, 3, 2)), rng.random(6))
