"""Recurrent and state-space layers."""

import numpy as np

import layerkit as lk

from ._common import randn, sigmoid, softmax, softplus


class SelectiveScan(lk.Function):
    """The selective state-space scan of Mamba (Gu and Dao, 2023)."""

    signature = "u: b l d, delta: b l d, a_log: d n, b_in: b l n, c_out: b l n, skip: d, z?: b l d"

    def __init__(self, return_last_state=False):
        self.return_last_state = return_last_state

    def forward(self, inputs):
        u, delta, a_log, b_in, c_out, skip, z = inputs
        batch, length, dim = u.shape
        delta = softplus(delta)
        a = -np.exp(a_log)
        da = np.exp(np.einsum("bld,dn->bldn", delta, a))
        dbu = np.einsum("bld,bln,bld->bldn", delta, b_in, u)
        h = np.zeros((batch, dim, a.shape[1]))
        ys = []
        for t in range(length):
            h = da[:, t] * h + dbu[:, t]
            ys.append(np.einsum("bdn,bn->bd", h, c_out[:, t]))
        y = np.stack(ys, axis=1) + u * skip
        if z is not None:
            y *= z * sigmoid(z)
        return (y, h) if self.return_last_state else y

    @classmethod
    def examples(cls, rng):
        x, s = (2, 4, 3), (2, 4, 2)
        return [lk.Example(cls(), *randn(rng, x, x, (3, 2), s, s, 3, x))]

    @classmethod
    def elsewhere(cls, rng):
        x, s = (3, 7, 2), (3, 7, 4)
        return [
            lk.Example(cls(), *randn(rng, x, x, (2, 4), s, s, 2)),
            lk.Example(cls(return_last_state=True), *randn(rng, x, x, (2, 4), s, s, 2, x)),
        ]


class S4D(lk.Function):
    """A diagonal state-space model as a long convolution: S4D (Gu et al., 2022)."""

    signature = "u: b h l, log_dt: h, log_a_real: h n, a_imag: h n, c: h n 2, skip: h"

    def __init__(self, discretisation="zoh"):
        self.discretisation = discretisation

    def forward(self, inputs):
        u, log_dt, log_a_real, a_imag, c, skip = inputs
        length = u.shape[-1]
        dt = np.exp(log_dt)[:, None]
        a = -np.exp(log_a_real) + 1j * a_imag
        c_out = c[..., 0] + 1j * c[..., 1]
        dt_a = a * dt
        if self.discretisation == "zoh":
            c_out = c_out * (np.exp(dt_a) - 1.0) / a
            powers = np.exp(dt_a[..., None] * np.arange(length))
        else:
            c_out = c_out * dt / (1 - dt_a / 2)
            powers = ((1 + dt_a / 2) / (1 - dt_a / 2))[..., None] ** np.arange(length)
        kernel = 2 * np.einsum("hn,hnl->hl", c_out, powers).real
        y = np.fft.irfft(
            np.fft.rfft(u, n=2 * length) * np.fft.rfft(kernel, n=2 * length), n=2 * length
        )
        return y[..., :length] + u * skip[:, None]

    @classmethod
    def examples(cls, rng):
        return [lk.Example(cls(), *randn(rng, (2, 3, 6), 3, (3, 2), (3, 2), (3, 2, 2), 3))]

    @classmethod
    def elsewhere(cls, rng):
        return [
            lk.Example(cls("bilinear"), *randn(rng, (3, 2, 9), 2, (2, 4), (2, 4), (2, 4, 2), 2)),
            lk.Example(cls(), *randn(rng, (1, 4, 5), 4, (4, 3), (4, 3), (4, 3, 2), 4)),
        ]


class OrderedNeuronsLSTM(lk.Function):
    """ON-LSTM, from "Ordered Neurons" (Shen et al., 2019)."""

    def __init__(self, chunk_size=2):
        self.chunk_size = chunk_size

    def forward(self, inputs):
        xs, weight, b = inputs[:3]
        steps, batch, n_in = xs.shape
        hidden = weight.shape[0] - n_in
        chunks = hidden // self.chunk_size
        if len(inputs) > 3:
            h, c = inputs[3:]
        else:
            h = c = np.zeros((batch, hidden))

        hs = np.empty((steps, batch, hidden))
        for t, x in enumerate(xs):
            gates = np.hstack((x, h)) @ weight + b
            master_f, master_i, rest = np.split(gates, [chunks, 2 * chunks], axis=1)
            f, i, o, g = np.split(rest, 4, axis=1)
            master_f = softmax(master_f).cumsum(axis=1).repeat(self.chunk_size, axis=1)
            master_i = 1 - softmax(master_i).cumsum(axis=1).repeat(self.chunk_size, axis=1)
            overlap = master_f * master_i
            f = sigmoid(f) * overlap + (master_f - overlap)
            i = sigmoid(i) * overlap + (master_i - overlap)
            c = f * c + i * np.tanh(g)
            h = sigmoid(o) * np.tanh(c)
            hs[t] = h
        return hs, c

    @classmethod
    def examples(cls, rng):
        return [lk.Example(cls(), *randn(rng, (3, 2, 3), (7, 20), 20, scale=0.7))]

    @classmethod
    def elsewhere(cls, rng):
        return [
            lk.Example(cls(1), *randn(rng, (5, 4, 2), (5, 18), 18, (4, 3), (4, 3), scale=0.7)),
            lk.Example(cls(3), *randn(rng, (4, 1, 2), (8, 28), 28, scale=0.7)),
        ]


class WKV(lk.Function):
    """The time mixing of RWKV (Peng et al., 2023), with a running maximum for stability."""

    signature = "k: b t c, v: b t c, time_decay: c, time_first: c"

    def forward(self, inputs):
        k, v, time_decay, time_first = inputs
        xp = self.xp
        batch, steps, channels = k.shape
        w = -xp.exp(time_decay)
        aa = xp.zeros((batch, channels), dtype=k.dtype)
        bb = xp.zeros((batch, channels), dtype=k.dtype)
        pp = xp.full((batch, channels), -1e38, dtype=k.dtype)
        out = xp.empty_like(v)
        for t in range(steps):
            kt, vt = k[:, t], v[:, t]
            ww = time_first + kt
            p = xp.maximum(pp, ww)
            e1, e2 = xp.exp(pp - p), xp.exp(ww - p)
            out[:, t] = (e1 * aa + e2 * vt) / (e1 * bb + e2)
            ww = pp + w
            pp = xp.maximum(ww, kt)
            e1, e2 = xp.exp(ww - pp), xp.exp(kt - pp)
            aa = e1 * aa + e2 * vt
            bb = e1 * bb + e2
        return out

    @classmethod
    def examples(cls, rng):
        return [lk.Example(cls(), *randn(rng, (2, 4, 3), (2, 4, 3), 3, 3))]

    @classmethod
    def elsewhere(cls, rng):
        return [
            lk.Example(cls(), *randn(rng, (1, 9, 5), (1, 9, 5), 5, 5)),
            lk.Example(cls(), *randn(rng, (3, 2, 2), (3, 2, 2), 2, 2)),
        ]


class TuringWriteHead(lk.Function):
    """Addressing and writing, from "Neural Turing Machines" (Graves et al., 2014)."""

    signature = (
        "memory: n m, previous: n, key: m, strength:, gate:, shift: s, sharpen:, erase: m, add: m"
    )

    def __init__(self, eps=1e-8):
        self.eps = eps

    def forward(self, inputs):
        memory, previous, key, strength, gate, shift, sharpen, erase, add = inputs
        norms = np.linalg.norm(memory, axis=1) * np.linalg.norm(key)
        content = softmax(softplus(strength) * (memory @ key) / (norms + self.eps))
        g = sigmoid(gate)
        w = g * content + (1 - g) * previous

        reach = len(shift) // 2
        w = np.convolve(np.pad(w, reach, mode="wrap"), softmax(shift), mode="valid")
        w = np.power(w, 1 + softplus(sharpen))
        w /= w.sum()
        memory = memory * (1 - np.outer(w, sigmoid(erase))) + np.outer(w, np.tanh(add))
        return memory, w

    @classmethod
    def example(cls, rng, n, m, s, **settings):
        memory, previous = rng.normal(size=(n, m)), softmax(rng.normal(size=n))
        return lk.Example(cls(**settings), memory, previous, *randn(rng, m, (), (), s, (), m, m))

    @classmethod
    def examples(cls, rng):
        return [cls.example(rng, 5, 4, 3)]

    @classmethod
    def elsewhere(cls, rng):
        return [cls.example(rng, 8, 3, 5, eps=1e-3), cls.example(rng, 4, 6, 3)]
