"""Recurrent and other sequence layers."""

from dataclasses import dataclass

import numpy as np

import layerkit as lk
from tests.paper_layers.eleventh._common import normals, sigmoid, softmax


@dataclass
class LongExpressiveMemory(lk.Function):
    """LEM, a recurrent network with learned time steps (Rusch et al., 2022)."""

    dt: float = 1.0

    def forward(self, inputs):
        u, wx, wy, wz, b = inputs
        y = z = np.zeros((u.shape[1], wz.shape[0]))
        states = []
        for u_t in u:
            i_dt1, i_dt2, i_z, i_y = np.split(u_t @ wx + b, 4, axis=1)
            h_dt1, h_dt2, h_z = np.split(y @ wy, 3, axis=1)
            dt = self.dt * sigmoid(i_dt1 + h_dt1)
            dt_bar = self.dt * sigmoid(i_dt2 + h_dt2)
            z = (1.0 - dt) * z + dt * np.tanh(i_z + h_z)
            y = (1.0 - dt_bar) * y + dt_bar * np.tanh(z @ wz + i_y)
            states.append(y)
        return np.array(states)

    @staticmethod
    def _inputs(rng, t, n, d, h):
        return normals(rng, (t, n, d), (d, 4 * h), (h, 3 * h), (h, h), 4 * h, scale=0.7)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *cls._inputs(rng, 4, 2, 3, 2))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(0.3), *cls._inputs(rng, 6, 1, 2, 3))
        yield lk.Example(cls(0.7), *cls._inputs(rng, 2, 3, 1, 4))


class UnitaryEvolutionRNN(lk.Function):
    """The unitary recurrent network of Arjovsky et al. (2016)."""

    signature = "x: t b d, v: 2 d n, phases: 3 n, mirrors: 2 2 n, bias: n, order: int[n] n"

    def forward(self, inputs):
        x, v, phases, mirrors, bias, order = inputs
        d1, d2, d3 = np.exp(1j * phases)
        r1, r2 = mirrors[:, 0] + 1j * mirrors[:, 1]
        drive = x @ (v[0] + 1j * v[1])

        def reflect(h, r):
            return h - 2 * np.outer(h @ r.conj(), r) / np.vdot(r, r).real

        h = np.zeros(drive.shape[1:], dtype=complex)
        for t in range(len(x)):
            h = reflect(np.fft.fft(h * d1, norm="ortho"), r1)[:, order]
            h = reflect(np.fft.ifft(h * d2, norm="ortho"), r2) * d3 + drive[t]
            size = np.abs(h)
            h = h * np.maximum(size + bias, 0) / (size + 1e-5)
        return np.hstack([h.real, h.imag])

    @classmethod
    def _example(cls, rng, t, b, d, n):
        arrays = normals(rng, (t, b, d), (2, d, n), (3, n), (2, 2, n))
        return lk.Example(cls(), *arrays, rng.uniform(-0.3, 0.1, n), rng.permutation(n))

    @classmethod
    def examples(cls, rng):
        yield cls._example(rng, 3, 2, 2, 4)

    @classmethod
    def elsewhere(cls, rng):
        yield cls._example(rng, 5, 1, 3, 3)
        yield cls._example(rng, 2, 3, 4, 6)


class DampedMovingAverage(lk.Function):
    """The multi-dimensional damped EMA of MEGA, as a convolution (Ma et al., 2023)."""

    signature = "x: b l d, alpha: d n, delta: d n, beta: d n, eta: d n, omega: d"

    def forward(self, inputs):
        x, alpha, delta, beta, eta, omega = inputs
        length = x.shape[1]
        p = sigmoid(alpha)
        q = 1 - p * sigmoid(delta)
        powers = q ** np.arange(length)[:, None, None]
        kernel = (powers * p * beta * eta).sum(-1) / np.sqrt(eta.shape[1])
        product = np.fft.rfft(x, n=2 * length, axis=1) * np.fft.rfft(kernel, n=2 * length, axis=0)
        out = np.fft.irfft(product, n=2 * length, axis=1)[:, :length] + x * omega
        return out * sigmoid(out)

    @classmethod
    def _example(cls, rng, b, length, d, n):
        return lk.Example(cls(), *normals(rng, (b, length, d), *[(d, n)] * 4, d))

    @classmethod
    def examples(cls, rng):
        yield cls._example(rng, 2, 5, 3, 2)

    @classmethod
    def elsewhere(cls, rng):
        yield cls._example(rng, 1, 8, 2, 4)
        yield cls._example(rng, 3, 3, 4, 1)


class EndToEndMemory(lk.Function):
    """A memory network with adjacent tying and position encoding (Sukhbaatar et al., 2015)."""

    signature = "tables: layers v d, story: int[v] b m j, question: int[v] b j"

    def __init__(self, linear_start=False):
        self.linear_start = linear_start

    def forward(self, inputs):
        tables, story, question = inputs
        n_words, d = story.shape[-1], tables.shape[-1]
        j = np.arange(1, n_words + 1)[:, None] / n_words
        k = np.arange(1, d + 1)[None, :] / d
        encoding = (1 - j) - k * (1 - 2 * j)

        def embed(table, words):  # word 0 is padding
            return (table[words] * encoding * (words != 0)[..., None]).sum(axis=-2)

        u = embed(tables[0], question)
        for hop in range(len(tables) - 1):
            p = np.einsum("bmd,bd->bm", embed(tables[hop], story), u)
            if not self.linear_start:
                p = softmax(p)
            u += np.einsum("bm,bmd->bd", p, embed(tables[hop + 1], story))
        return u @ tables[-1].T

    @staticmethod
    def _inputs(rng, hops, v, d, b, m, j):
        tables = 0.6 * rng.normal(size=(hops + 1, v, d))
        return tables, rng.integers(v, size=(b, m, j)), rng.integers(1, v, size=(b, j))

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *cls._inputs(rng, 2, 6, 3, 2, 3, 4))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(), *cls._inputs(rng, 3, 5, 2, 1, 4, 3))
        yield lk.Example(cls(linear_start=True), *cls._inputs(rng, 1, 7, 4, 3, 2, 2))


@dataclass
class DeepFSMNMemory(lk.Function):
    """The strided memory block of a deep feedforward sequential memory net (Zhang et al., 2018)."""

    stride: int = 1
    signature = "h: b t d, proj: d p, past: n1 p, future: n2 p, skip?: b t p"

    def forward(self, inputs):
        h, proj, past, future, skip = inputs
        p = h @ proj
        steps = p.shape[1]
        memory = p.copy()
        for i in range(len(past)):
            lag = i * self.stride
            if lag < steps:
                memory[:, lag:] += past[i] * p[:, : steps - lag]
        for j in range(len(future)):
            lead = (j + 1) * self.stride
            memory[:, :-lead] += future[j] * p[:, lead:]
        return memory if skip is None else memory + skip

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (2, 5, 3), (3, 2), (3, 2), (2, 2), (2, 5, 2)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(2), *normals(rng, (1, 7, 2), (2, 3), (2, 3), (1, 3), (1, 7, 3)))
        yield lk.Example(cls(3), *normals(rng, (3, 4, 4), (4, 2), (3, 2), (2, 2)))
