"""Recurrent and continuous-time layers."""

import numpy as np

import layerkit as lk
from tests.paper_layers.seventh._common import normals, sigmoid


class DecayGRU(lk.Function):
    """GRU-D, a recurrent unit with learned decay for missing values (Che et al., 2018)."""

    def __init__(self, dt=1.0, return_sequences=False):
        self.dt = dt
        self.return_sequences = return_sequences

    def forward(self, inputs):
        x, observed, x_mean, w_decay_x, w_decay_h, w, u, b = inputs
        batch, steps, dim = x.shape
        u_z, u_r, u_h = np.hsplit(u, 3)
        h = np.zeros((batch, u.shape[0]))
        last = np.broadcast_to(x_mean, (batch, dim))
        delta = np.zeros((batch, dim))
        states = []
        for t in range(steps):
            m = observed[:, t]
            gamma_x = np.exp(-np.maximum(0, delta * w_decay_x))
            gamma_h = np.exp(-np.maximum(0, delta @ w_decay_h))
            x_hat = np.where(m, x[:, t], gamma_x * last + (1 - gamma_x) * x_mean)
            h = gamma_h * h

            a_z, a_r, a_h = np.hsplit(np.hstack([x_hat, m]) @ w + b, 3)
            z = sigmoid(a_z + h @ u_z)
            r = sigmoid(a_r + h @ u_r)
            h = (1 - z) * h + z * np.tanh(a_h + (r * h) @ u_h)
            states.append(h)

            last = np.where(m, x[:, t], last)
            delta = self.dt + delta * ~m
        return np.stack(states, axis=1) if self.return_sequences else h

    @staticmethod
    def _data(rng, batch, steps, d, n):
        x = rng.normal(size=(batch, steps, d))
        params = normals(rng, (d, n), (2 * d, 3 * n), (n, 3 * n), 3 * n, scale=0.6)
        return x, rng.random(x.shape) < 0.6, rng.normal(size=d), rng.uniform(0.1, 1, d), *params

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *cls._data(rng, 2, 4, 2, 3))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(0.5, True), *cls._data(rng, 3, 5, 3, 2))
        yield lk.Example(cls(dt=2.0), *cls._data(rng, 1, 3, 4, 4))


class AdaptiveComputationTime(lk.Function):
    """One recurrent step with adaptive computation time (Graves, 2016)."""

    def __init__(self, eps=0.01, max_steps=10):
        self.eps = eps
        self.max_steps = max_steps

    def forward(self, inputs):
        x, state, w_x, w_s, w_halt = inputs
        outputs, ponder = [], []
        for x_i, s in zip(x, state, strict=True):
            total, mixed, n = 0.0, 0.0, 0
            while True:
                n += 1
                s = np.tanh(np.append(x_i, float(n == 1)) @ w_x + s @ w_s)
                halt = sigmoid(s @ w_halt)
                if total + halt >= 1 - self.eps or n == self.max_steps:
                    break
                total += halt
                mixed = mixed + halt * s
            remainder = 1 - total
            outputs.append(mixed + remainder * s)
            ponder.append(n + remainder)
        return np.array(outputs), np.array(ponder)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (2, 3), (2, 4), (4, 4), (4, 4), 4, scale=0.6))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(0.3, 5), *normals(rng, (4, 2), (4, 3), (3, 3), (3, 3), 3))
        yield lk.Example(cls(max_steps=2), *normals(rng, (3, 4), (3, 2), (5, 2), (2, 2), 2))


class NeuralODEBlock(lk.Function):
    """A neural ordinary differential equation with a fixed-step solver (Chen et al., 2018)."""

    signature = "z: batch d, w1: d hidden, w_time: hidden, w2: hidden d"

    def __init__(self, t1=1.0, steps=3, method="rk4"):
        self.t1 = t1
        self.steps = steps
        self.method = method

    @staticmethod
    def _euler(f, t, z, dt):
        return dt * f(t, z)

    @staticmethod
    def _rk4(f, t, z, dt):
        k1 = f(t, z)
        k2 = f(t + dt / 2, z + dt / 2 * k1)
        k3 = f(t + dt / 2, z + dt / 2 * k2)
        k4 = f(t + dt, z + dt * k3)
        return dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)

    def forward(self, inputs):
        z, w1, w_time, w2 = inputs

        def dynamics(t, z):
            return np.tanh(z @ w1 + t * w_time) @ w2

        step = getattr(self, "_" + self.method)
        times, dt = np.linspace(0, self.t1, self.steps, endpoint=False, retstep=True)
        for t in times:
            z = z + step(dynamics, t, z, dt)
        return z

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (3, 2), (2, 4), 4, (4, 2), scale=0.7))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(2.0, 6, "euler"), *normals(rng, (2, 3), (3, 5), 5, (5, 3), scale=0.7))
        yield lk.Example(cls(0.5, 2), *normals(rng, (1, 4), (4, 3), 3, (3, 4)))


class NeuralStack(lk.Function):
    """The continuous stack and queue (Grefenstette et al., 2015)."""

    signature = "values: time d, push: time, pop: time"

    def __init__(self, queue=False):
        self.queue = queue

    def _from_top(self, n):
        return range(n) if self.queue else reversed(range(n))

    def forward(self, inputs):
        values, push, pop = inputs
        strengths = []
        reads = np.zeros_like(values)
        for t, (d, u) in enumerate(zip(sigmoid(push), sigmoid(pop), strict=True)):
            for i in self._from_top(t):
                s = strengths[i]
                strengths[i] = max(0.0, s - u)
                u = max(0.0, u - s)
            strengths.append(d)

            budget = 1.0
            for i in self._from_top(t + 1):
                reads[t] += min(strengths[i], budget) * values[i]
                budget = max(0.0, budget - strengths[i])
        return reads

    @classmethod
    def examples(cls, rng):
        values, push, pop = normals(rng, (4, 3), 4, 4)
        yield lk.Example(cls(), values, push + 1, pop - 1)

    @classmethod
    def elsewhere(cls, rng):
        values, push, pop = normals(rng, (6, 2), 6, 6)
        yield lk.Example(cls(queue=True), values, push + 1, pop - 1)
        yield lk.Example(cls(), *normals(rng, (7, 4), 7, 7))
