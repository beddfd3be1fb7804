"""Recurrent layers and layers for time series."""

import numpy as np

import layerkit as lk
from tests.paper_layers.eighth._common import normals, sigmoid, softplus


class AntisymmetricRNN(lk.Function):
    """The antisymmetric recurrent network (Chang et al., 2019)."""

    signature = "x: time batch d, w: n n, v: d n, b: n"

    def __init__(self, step=0.1, diffusion=0.01):
        self.step = step
        self.diffusion = diffusion

    def forward(self, inputs):
        xs, w, v, b = inputs
        upper = np.triu(w, 1)
        a = upper - upper.T - self.diffusion * np.identity(len(w))
        h = np.zeros((xs.shape[1], len(w)))
        states = []
        for x in xs:
            h = h + self.step * np.tanh(h @ a.T + x @ v + b)
            states.append(h)
        return np.array(states)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (4, 2, 2), (3, 3), (2, 3), 3))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(0.5, 0.2), *normals(rng, (7, 1, 3), (4, 4), (3, 4), 4))
        yield lk.Example(cls(1.0, 0.0), *normals(rng, (2, 3, 5), (2, 2), (5, 2), 2))


class ScalarLSTM(lk.Function):
    """The sLSTM of xLSTM, with stabilised exponential gates (Beck et al., 2024)."""

    def __init__(self, forget="sigmoid"):
        self.forget = forget

    def forward(self, inputs):
        x, w, r, b = inputs
        batch, time, _ = x.shape
        size = r.shape[0]
        h = c = n = m = np.zeros((batch, size))
        out = np.empty((batch, time, size))
        for t in range(time):
            i, f, z, o = np.split(x[:, t] @ w + h @ r + b, 4, axis=1)
            log_f = -softplus(-f) if self.forget == "sigmoid" else f
            m_new = np.maximum(log_f + m, i)
            i, f, m = np.exp(i - m_new), np.exp(log_f + m - m_new), m_new
            c = f * c + i * np.tanh(z)
            n = f * n + i
            h = sigmoid(o) * c / n
            out[:, t] = h
        return out

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (2, 3, 3), (3, 8), (2, 8), 8, scale=0.7))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls("exp"), *normals(rng, (1, 6, 2), (2, 12), (3, 12), 12, scale=0.7))
        yield lk.Example(cls(), *normals(rng, (3, 2, 4), (4, 4), (1, 4), 4))


class ClockworkRNN(lk.Function):
    """The clockwork RNN, whose modules tick at different periods (Koutnik et al., 2014)."""

    def __init__(self, periods=(1, 2, 4)):
        self.periods = periods

    def forward(self, inputs):
        x, w_in, w_h, h0 = inputs
        period = np.repeat(self.periods, len(h0) // len(self.periods))
        w_h = w_h * (period[:, None] <= period[None, :])  # slow modules feed fast ones
        history = [h0]
        for t, x_t in enumerate(x):
            h = history[-1].copy()
            active = t % period == 0
            h[active] = np.tanh(w_h[active] @ history[-1] + w_in[active] @ x_t)
            history.append(h)
        return np.stack(history[1:])

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (5, 2), (6, 2), (6, 6), 6, scale=0.6))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls((1, 3)), *normals(rng, (7, 3), (4, 3), (4, 4), 4, scale=0.6))
        yield lk.Example(cls((1, 2, 4, 8)), *normals(rng, (9, 1), (4, 1), (4, 4), 4, scale=0.6))


class Time2Vec(lk.Function):
    """Time2Vec, one linear and several periodic features of time (Kazemi et al., 2019)."""

    signature = "t: ..., omega: k, phi: k"

    def __init__(self, periodic=np.sin):
        self.periodic = periodic

    def forward(self, inputs):
        t, omega, phi = inputs
        v = np.multiply.outer(t, omega) + phi
        v[..., 1:] = self.periodic(v[..., 1:])
        return v

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (2, 3), 4, 4))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(np.cos), *normals(rng, 6, 3, 3))
        yield lk.Example(cls(), *normals(rng, (2, 1, 4), 7, 7))


class PathSignature(lk.Function):
    """The truncated signature transform of a path (Kidger et al., 2019)."""

    signature = "path: batch length channels"

    def __init__(self, depth=2):
        self.depth = depth

    def forward(self, inputs):
        (path,) = inputs

        def outer(a, b):
            return (a[:, :, None] * b[:, None, :]).reshape(len(a), -1)

        total = None
        for step in np.diff(path, axis=1).swapaxes(0, 1):
            piece = [step]
            for k in range(2, self.depth + 1):
                piece.append(outer(piece[-1], step) / k)
            if total is None:
                total = piece
                continue
            # Chen's identity
            total = [
                total[k] + piece[k] + sum(outer(total[j], piece[k - 1 - j]) for j in range(k))
                for k in range(self.depth)
            ]
        return np.concatenate(total, axis=1)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), rng.normal(size=(2, 4, 2)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(3), rng.normal(size=(1, 6, 3)))
        yield lk.Example(cls(4), rng.normal(size=(3, 3, 2)))
