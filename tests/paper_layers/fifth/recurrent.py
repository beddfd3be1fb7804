"""Recurrent, state-space and memory layers."""

import numpy as np

import layerkit as lk

from ._common import randn, sigmoid, softmax, softplus, unit


def cumax(x):
    """A soft step from zero to one along the last axis."""
    return np.cumsum(softmax(x), axis=-1)


class OrderedNeuronsLSTM(lk.Function):
    """The ON-LSTM of "Ordered Neurons" (Shen et al., 2019), over padded sequences."""

    signature = "xs: t b d, w: d gates, u: h gates, bias: gates, lengths?: int b"

    def __init__(self, chunk=2):
        self.chunk = chunk

    def cell(self, z, c):
        levels = c.shape[1] // self.chunk
        master_f, master_i, rest = np.split(z, [levels, 2 * levels], axis=1)
        master_f = cumax(master_f).repeat(self.chunk, axis=1)
        master_i = (1 - cumax(master_i)).repeat(self.chunk, axis=1)
        i, f, o, g = np.hsplit(rest, 4)
        overlap = master_f * master_i
        f = sigmoid(f) * overlap + master_f - overlap
        i = sigmoid(i) * overlap + master_i - overlap
        c = f * c + i * np.tanh(g)
        return sigmoid(o) * np.tanh(c), c

    def forward(self, inputs):
        xs, w, u, bias, lengths = inputs
        h = np.zeros((xs.shape[1], len(u)), dtype=xs.dtype)
        c = np.zeros_like(h)
        outputs = []
        for t, x in enumerate(xs):
            new_h, new_c = self.cell(x @ w + h @ u + bias, c)
            if lengths is None:
                h, c = new_h, new_c
            else:
                live = (t < lengths)[:, None]
                h, c = np.where(live, new_h, h), np.where(live, new_c, c)
            outputs.append(h)
        return np.array(outputs), c

    @classmethod
    def examples(cls, rng):
        arrays = randn(rng, (3, 2, 3), (3, 20), (4, 20), 20, scale=0.7)
        return [lk.Example(cls(), *arrays), lk.Example(cls(), *arrays, np.array([3, 2]))]

    @classmethod
    def elsewhere(cls, rng):
        arrays = randn(rng, (5, 3, 2), (2, 18), (3, 18), 18, scale=0.7)
        return [lk.Example(cls(1), *arrays, np.array([2, 5, 4]))]


class S4D(lk.Function):
    """The diagonal state-space layer S4D, as a long convolution (Gu et al., 2022)."""

    signature = "u: b h l, log_dt: h, log_a_real: h n, a_imag: h n, c: h n 2, skip: h"

    def __init__(self, discretisation="zoh"):
        self.discretisation = discretisation

    def forward(self, inputs):
        u, log_dt, log_a_real, a_imag, c, skip = inputs
        length = u.shape[-1]
        dt = np.exp(log_dt)[:, None]
        a = -np.exp(log_a_real) + 1j * a_imag
        c = c[..., 0] + 1j * c[..., 1]
        if self.discretisation == "zoh":
            b = (np.exp(dt * a) - 1) / a
            powers = np.exp((dt * a)[..., None] * np.arange(length))
        else:
            b = dt / (1 - dt * a / 2)
            powers = ((1 + dt * a / 2) / (1 - dt * a / 2))[..., None] ** np.arange(length)
        kernel = 2 * np.einsum("hn,hnl->hl", c * b, powers).real
        y = np.fft.irfft(np.fft.rfft(u, 2 * length) * np.fft.rfft(kernel, 2 * length), 2 * length)
        return y[..., :length] + skip[:, None] * u

    @staticmethod
    def arrays(rng, b, h, length, n):
        u, *rest = randn(rng, (b, h, length), (h, n), (h, n), (h, n, 2), h)
        return u, rng.uniform(-2.5, -0.5, h), *rest

    @classmethod
    def examples(cls, rng):
        return [lk.Example(cls(), *cls.arrays(rng, 2, 3, 6, 2))]

    @classmethod
    def elsewhere(cls, rng):
        return [
            lk.Example(cls(), *cls.arrays(rng, 1, 2, 9, 4)),
            lk.Example(cls("bilinear"), *cls.arrays(rng, 3, 2, 5, 3)),
        ]


class GatedDeltaRule(lk.Function):
    """The fast-weight recurrence of "Gated Delta Networks" (Yang, Kautz and Hatamizadeh)."""

    signature = "q: b t h k, key: b t h k, value: b t h v, a: b t h, beta: b t h, state?: b h k v"

    def __init__(self, scale=None):
        self.scale = scale

    def forward(self, inputs):
        q, k, v, a, beta, state = inputs
        xp = self.xp
        batch, steps, heads, dim = q.shape
        q, k = unit(q) * (self.scale or dim**-0.5), unit(k)
        decay, beta = xp.exp(-softplus(a)), sigmoid(beta)
        memory = (
            xp.zeros((batch, heads, dim, v.shape[-1]), q.dtype) if state is None else state.copy()
        )
        out = xp.zeros_like(v)
        for t in range(steps):
            memory *= decay[:, t, :, None, None]
            error = v[:, t] - xp.einsum("bhk,bhkv->bhv", k[:, t], memory)
            memory += xp.einsum("bh,bhk,bhv->bhkv", beta[:, t], k[:, t], error)
            out[:, t] = xp.einsum("bhk,bhkv->bhv", q[:, t], memory)
        return out, memory

    @staticmethod
    def arrays(rng, b, t, h, k, v):
        return randn(rng, *[(b, t, h, n) for n in (k, k, v)], (b, t, h), (b, t, h), (b, h, k, v))

    @classmethod
    def examples(cls, rng):
        arrays = cls.arrays(rng, 1, 4, 2, 3, 2)
        return [lk.Example(cls(), *arrays), lk.Example(cls(), *arrays[:-1])]

    @classmethod
    def elsewhere(cls, rng):
        return [
            lk.Example(cls(1.0), *cls.arrays(rng, 2, 6, 1, 2, 4)),
            lk.Example(cls(0.5), *cls.arrays(rng, 3, 2, 3, 4, 3)[:-1]),
        ]


class TuringWriteHead(lk.Function):
    """Addressing and writing in "Neural Turing Machines" (Graves, Wayne and Danihelka, 2014)."""

    def __init__(self, max_shift=1):
        self.shifts = range(-max_shift, max_shift + 1)

    def forward(self, inputs):
        memory, w_prev, control = inputs
        m = memory.shape[1]
        key, erase, add = control[: 3 * m].reshape(3, m)
        beta, gate, gamma = control[3 * m : 3 * m + 3]
        shift = softmax(control[3 * m + 3 :])

        cosine = memory.dot(key) / (np.linalg.norm(memory, axis=1) * np.linalg.norm(key) + 1e-8)
        g = sigmoid(gate)
        w = g * softmax(softplus(beta) * cosine) + (1 - g) * w_prev
        w = sum(shift[i] * np.roll(w, s) for i, s in enumerate(self.shifts))
        w = np.power(w, 1 + softplus(gamma))
        w = w / np.sum(w)
        return memory * (1 - np.outer(w, sigmoid(erase))) + np.outer(w, np.tanh(add)), w

    @classmethod
    def examples(cls, rng):
        memory, control = randn(rng, (5, 3), 15)
        return [lk.Example(cls(), memory, rng.dirichlet(np.full(5, 3.0)), control)]

    @classmethod
    def elsewhere(cls, rng):
        memory, control = randn(rng, (8, 4), 20)
        return [lk.Example(cls(2), memory, rng.dirichlet(np.full(8, 3.0)), control)]


class ChildSumTreeLSTM(lk.Function):
    """The Child-Sum Tree-LSTM (Tai, Socher and Manning, 2015); the root's parent is -1."""

    signature = "x: nodes d, parent: int nodes, w: 4 h d, u: 4 h h, b: 4 h"

    def forward(self, inputs):
        x, parent, wx, wh, b = inputs
        children = {node: [] for node in range(-1, len(x))}
        for node, p in enumerate(parent):
            children[int(p)].append(node)
        hidden = [None] * len(x)

        def visit(j):
            states = [visit(k) for k in children[j]]
            h_sum = sum((h for h, _ in states), np.zeros(b.shape[1]))
            i, o, u = wx[:3] @ x[j] + wh[:3] @ h_sum + b[:3]
            c = sigmoid(i) * np.tanh(u)
            for h_k, c_k in states:
                c = c + sigmoid(wx[3] @ x[j] + wh[3] @ h_k + b[3]) * c_k
            hidden[j] = sigmoid(o) * np.tanh(c)
            return hidden[j], c

        visit(children[-1][0])
        return np.vstack(hidden)

    @classmethod
    def examples(cls, rng):
        x, *weights = randn(rng, (5, 2), (4, 3, 2), (4, 3, 3), (4, 3), scale=0.8)
        return [lk.Example(cls(), x, np.array([-1, 0, 0, 1, 1]), *weights)]

    @classmethod
    def elsewhere(cls, rng):
        x, *weights = randn(rng, (7, 3), (4, 2, 3), (4, 2, 2), (4, 2), scale=0.8)
        return [lk.Example(cls(), x, np.array([2, 2, 4, 2, -1, 6, 4]), *weights)]
