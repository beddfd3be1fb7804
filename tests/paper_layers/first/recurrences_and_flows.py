"""Recurrent cells and normalising flows."""

from dataclasses import dataclass

import numpy as np

import layerkit as lk
from tests.paper_layers.first._maths import sigmoid
from tests.paper_layers.mistake import Mistake


@dataclass
class LSTMCell(lk.Function):
    """One step of a long short-term memory."""

    forget_bias: float = 1.0

    def forward(self, inputs):
        x, h, c, w, b = inputs
        self.xh = np.hstack((x, h))
        i, f, o, g = np.split(self.xh @ w + b, 4, axis=1)
        i, f, o, g = sigmoid(i), sigmoid(f + self.forget_bias), sigmoid(o), np.tanh(g)
        c_next = f * c + i * g
        self.squashed = np.tanh(c_next)
        h_next = o * self.squashed
        self.gates = i, f, o, g
        return h_next, c_next

    def backward(self, inputs, grad_outputs):
        x, _, c, w, _ = inputs
        gh, gc = grad_outputs
        i, f, o, g = self.gates
        gc = gc + gh * o * (1 - self.squashed**2)
        gi, gf = gc * g * i * (1 - i), gc * c * f * (1 - f)
        go, gg = gh * self.squashed * o * (1 - o), gc * i * (1 - g**2)
        gz = np.hstack((gi, gf, go, gg))
        gx, gh_prev = np.split(gz @ w.T, [x.shape[1]], axis=1)
        return gx, gh_prev, gc * f, self.xh.T @ gz, gz.sum(axis=0)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(
            cls(),
            rng.normal(size=(2, 4)),
            rng.normal(size=(2, 3)),
            rng.normal(size=(2, 3)),
            0.5 * rng.normal(size=(7, 12)),
            rng.normal(size=12),
        )

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(
            cls(forget_bias=0.0),
            rng.normal(size=(3, 1)),
            rng.normal(size=(3, 2)),
            rng.normal(size=(3, 2)),
            rng.normal(size=(3, 8)),
            rng.normal(size=8),
        )
        yield lk.Example(
            cls(),
            rng.normal(size=(1, 2)),
            rng.normal(size=(1, 4)),
            rng.normal(size=(1, 4)),
            0.5 * rng.normal(size=(6, 16)),
            rng.normal(size=16),
        )


class GRUCell(lk.Function):
    """One step of a gated recurrent unit, from a zero state if none is given."""

    signature = "x: b i, w: 3 i n, u: 3 n n, h?: b n"

    def forward(self, inputs):
        x, w, u, h = inputs
        if h is None:
            h = self.xp.zeros((x.shape[0], u.shape[1]), dtype=x.dtype)
        z = sigmoid(x @ w[0] + h @ u[0])
        r = sigmoid(x @ w[1] + h @ u[1])
        reset = r * h
        candidate = self.xp.tanh(x @ w[2] + reset @ u[2])
        self.kept = {"h": h, "z": z, "r": r, "candidate": candidate}
        return (1 - z) * h + z * candidate

    def backward(self, inputs, grad_outputs):
        x, w, u, _ = inputs
        (gy,) = grad_outputs
        h, z, r, candidate = self.kept.values()
        gz = gy * (candidate - h) * z * (1 - z)
        gcand = gy * z * (1 - candidate**2)
        greset = gcand @ u[2].T
        gr = greset * h * r * (1 - r)
        gx = gz @ w[0].T + gr @ w[1].T + gcand @ w[2].T
        gh = gy * (1 - z) + gz @ u[0].T + gr @ u[1].T + greset * r
        gw = self.xp.stack([x.T @ gz, x.T @ gr, x.T @ gcand])
        gu = self.xp.stack([h.T @ gz, h.T @ gr, (r * h).T @ gcand])
        return gx, gw, gu, gh

    @classmethod
    def examples(cls, rng):
        yield lk.Example(
            cls(),
            rng.normal(size=(2, 5)),
            0.5 * rng.normal(size=(3, 5, 4)),
            0.5 * rng.normal(size=(3, 4, 4)),
            rng.normal(size=(2, 4)),
        )

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(
            cls(), rng.normal(size=(4, 3)), rng.normal(size=(3, 3, 2)), rng.normal(size=(3, 2, 2))
        )
        yield lk.Example(
            cls(),
            rng.normal(size=(1, 2)),
            rng.normal(size=(3, 2, 3)),
            rng.normal(size=(3, 3, 3)),
            rng.normal(size=(1, 3)),
        )


class GRUCellNoResetPath(GRUCell):
    """Forgets the state's direct part in the candidate."""

    mistake = Mistake("missing", through=("reset = r * h",))

    def backward(self, inputs, grad_outputs):
        x, w, u, _ = inputs
        (gy,) = grad_outputs
        h, z, r, candidate = self.kept.values()
        gz = gy * (candidate - h) * z * (1 - z)
        gcand = gy * z * (1 - candidate**2)
        greset = gcand @ u[2].T
        gr = greset * h * r * (1 - r)
        gx = gz @ w[0].T + gr @ w[1].T + gcand @ w[2].T
        gh = gy * (1 - z) + gz @ u[0].T + gr @ u[1].T
        gw = self.xp.stack([x.T @ gz, x.T @ gr, x.T @ gcand])
        gu = self.xp.stack([h.T @ gz, h.T @ gr, (r * h).T @ gcand])
        return gx, gw, gu, gh


class SelectiveScan(lk.Function):
    """The selective scan of a diagonal state-space model, with an optional skip connection."""

    signature = "u: t d, delta: t d, a_log: d n, b: t n, c: t n, skip?: d"

    def forward(self, inputs):
        u, delta, a_log, b, c, skip = inputs
        decay = np.exp(-delta[:, :, None] * np.exp(a_log))
        drive = np.einsum("td,tn,td->tdn", delta, b, u)
        states = np.zeros((len(u) + 1, *a_log.shape))
        for t in range(len(u)):
            states[t + 1] = decay[t] * states[t] + drive[t]
        y = np.einsum("tdn,tn->td", states[1:], c)
        if skip is not None:
            y += u * skip
        self.decay, self.states = decay, states
        return y

    def backward(self, inputs, grad_outputs):
        u, delta, a_log, b, c, skip = inputs
        (gy,) = grad_outputs
        gstate = gy[:, :, None] * c[:, None, :]
        for t in reversed(range(len(u) - 1)):
            gstate[t] += self.decay[t + 1] * gstate[t + 1]
        grate = -gstate * self.states[:-1] * self.decay * np.exp(a_log)
        gdrive = np.einsum("tdn,tn->td", gstate, b)
        gu = gdrive * delta
        gdelta = gdrive * u + grate.sum(axis=2)
        ga = np.einsum("tdn,td->dn", grate, delta)
        gb = np.einsum("tdn,td->tn", gstate, delta * u)
        gc = np.einsum("td,tdn->tn", gy, self.states[1:])
        if skip is None:
            return gu, gdelta, ga, gb, gc, None
        return gu + gy * skip, gdelta, ga, gb, gc, (gy * u).sum(axis=0)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(
            cls(),
            rng.normal(size=(4, 3)),
            rng.uniform(0.1, 1, (4, 3)),
            rng.normal(size=(3, 2)),
            rng.normal(size=(4, 2)),
            rng.normal(size=(4, 2)),
            rng.normal(size=3),
        )

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(
            cls(),
            rng.normal(size=(6, 2)),
            rng.uniform(0.1, 1, (6, 2)),
            rng.normal(size=(2, 3)),
            rng.normal(size=(6, 3)),
            rng.normal(size=(6, 3)),
        )
        yield lk.Example(
            cls(),
            rng.normal(size=(2, 1)),
            rng.uniform(0.1, 1, (2, 1)),
            rng.normal(size=(1, 4)),
            rng.normal(size=(2, 4)),
            rng.normal(size=(2, 4)),
            rng.normal(size=1),
        )


class SelectiveScanConstantDecay(SelectiveScan):
    """Forgets that the step size also sets the decay."""

    mistake = Mistake("missing", through=("decay = np.exp(-delta",))

    def backward(self, inputs, grad_outputs):
        u, delta, a_log, b, c, skip = inputs
        (gy,) = grad_outputs
        gstate = gy[:, :, None] * c[:, None, :]
        for t in reversed(range(len(u) - 1)):
            gstate[t] += self.decay[t + 1] * gstate[t + 1]
        grate = -gstate * self.states[:-1] * self.decay * np.exp(a_log)
        gdrive = np.einsum("tdn,tn->td", gstate, b)
        gu = gdrive * delta
        gdelta = gdrive * u
        ga = np.einsum("tdn,td->dn", grate, delta)
        gb = np.einsum("tdn,td->tn", gstate, delta * u)
        gc = np.einsum("td,tdn->tn", gy, self.states[1:])
        if skip is None:
            return gu, gdelta, ga, gb, gc, None
        return gu + gy * skip, gdelta, ga, gb, gc, (gy * u).sum(axis=0)


class MinGRU(lk.Function):
    """A minimal GRU over a whole sequence, in closed form by cumulative products."""

    def __init__(self, time_axis=1):
        self.time_axis = time_axis

    def forward(self, inputs):
        gate, candidate = inputs
        z = sigmoid(gate)
        kept = np.cumprod(1 - z, axis=self.time_axis)
        return kept * np.cumsum(z * candidate / kept, axis=self.time_axis)

    def backward(self, inputs, grad_outputs):
        gate, candidate, gy = (np.moveaxis(a, self.time_axis, 0) for a in inputs + grad_outputs)
        z = sigmoid(gate)
        before = np.zeros_like(z)
        gh = gy.copy()
        for t in range(1, len(z)):
            before[t] = (1 - z[t - 1]) * before[t - 1] + z[t - 1] * candidate[t - 1]
            gh[-t - 1] += (1 - z[-t]) * gh[-t]
        ggate = gh * (candidate - before) * z * (1 - z)
        return np.moveaxis(ggate, 0, self.time_axis), np.moveaxis(gh * z, 0, self.time_axis)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), rng.normal(size=(2, 4, 3)), rng.normal(size=(2, 4, 3)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(time_axis=0), rng.normal(size=(6, 2)), rng.normal(size=(6, 2)))
        yield lk.Example(cls(time_axis=-1), rng.normal(size=(1, 2, 5)), rng.normal(size=(1, 2, 5)))


@dataclass
class AffineCoupling(lk.Function):
    """An affine coupling layer with a bounded log-scale, and its log-determinant."""

    clamp: float = 2.0

    def forward(self, inputs):
        x, w_scale, w_shift = inputs
        d = w_scale.shape[0]
        x1, x2 = x[..., :d], x[..., d:]
        log_s = self.clamp * np.tanh(x1 @ w_scale)
        shift = x1 @ w_shift
        y = x.copy()
        y[..., d:] = x2 * np.exp(log_s) + shift
        logdet = log_s.sum(axis=-1)
        return y, logdet

    def backward(self, inputs, grad_outputs):
        x, w_scale, w_shift = inputs
        gy, glogdet = grad_outputs
        d, e = w_scale.shape
        x1, x2, gy2 = x[..., :d], x[..., d:], gy[..., d:]
        t = np.tanh(x1 @ w_scale)
        s = np.exp(self.clamp * t)
        glog_s = gy2 * x2 * s + glogdet[..., None]
        gpre = glog_s * self.clamp * (1 - t**2)
        gx1 = gy[..., :d] + gpre @ w_scale.T + gy2 @ w_shift.T
        rows = x1.reshape(-1, d).T
        gx = np.concatenate([gx1, gy2 * s], axis=-1)
        return gx, rows @ gpre.reshape(-1, e), rows @ gy2.reshape(-1, e)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(
            cls(), rng.normal(size=(4, 5)), 0.5 * rng.normal(size=(2, 3)), rng.normal(size=(2, 3))
        )

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(
            cls(clamp=1.0),
            rng.normal(size=(2, 3, 4)),
            0.5 * rng.normal(size=(3, 1)),
            rng.normal(size=(3, 1)),
        )
        yield lk.Example(
            cls(clamp=0.5),
            rng.normal(size=6),
            0.5 * rng.normal(size=(3, 3)),
            rng.normal(size=(3, 3)),
        )


class AffineCouplingNoLogdet(AffineCoupling):
    """Ignores the gradient of the log-determinant."""

    mistake = Mistake("missing", through=("logdet = log_s.sum(", "return y, logdet"))

    def backward(self, inputs, grad_outputs):
        x, w_scale, w_shift = inputs
        gy, _ = grad_outputs
        d, e = w_scale.shape
        x1, x2, gy2 = x[..., :d], x[..., d:], gy[..., d:]
        t = np.tanh(x1 @ w_scale)
        s = np.exp(self.clamp * t)
        glog_s = gy2 * x2 * s
        gpre = glog_s * self.clamp * (1 - t**2)
        gx1 = gy[..., :d] + gpre @ w_scale.T + gy2 @ w_shift.T
        rows = x1.reshape(-1, d).T
        gx = np.concatenate([gx1, gy2 * s], axis=-1)
        return gx, rows @ gpre.reshape(-1, e), rows @ gy2.reshape(-1, e)


class PlanarFlow(lk.Function):
    """A planar flow and its log-determinant."""

    signature = "z: n d, u: d, w: d, b:"

    def forward(self, inputs):
        z, u, w, b = inputs
        h = np.tanh(np.dot(z, w) + b)
        moved = z + np.outer(h, u)
        slope = 1 - h**2
        det = 1 + slope * np.dot(w, u)
        return moved, np.log(np.abs(det))

    def backward(self, inputs, grad_outputs):
        z, u, w, b = inputs
        gmoved, glogdet = grad_outputs
        h = np.tanh(np.dot(z, w) + b)
        slope = 1 - h**2
        gdet = glogdet / (1 + slope * np.dot(w, u))
        gh = gmoved @ u - 2 * h * gdet * np.dot(w, u)
        ga = gh * slope
        gwu = np.dot(gdet, slope)
        return gmoved + np.outer(ga, w), h @ gmoved + gwu * w, ga @ z + gwu * u, np.array(ga.sum())

    @classmethod
    def examples(cls, rng):
        yield lk.Example(
            cls(),
            rng.normal(size=(4, 3)),
            rng.uniform(-0.5, 0.5, 3),
            rng.uniform(-0.6, 0.6, 3),
            np.array(0.3),
        )

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(
            cls(),
            rng.normal(size=(2, 5)),
            rng.uniform(0, 1, 5),
            rng.uniform(0, 1, 5),
            np.array(-0.5),
        )
        yield lk.Example(
            cls(), rng.normal(size=(6, 1)), np.array([-0.7]), np.array([0.9]), np.array(0.0)
        )


class PlanarFlowSlopeAdded(PlanarFlow):
    """Loses the minus sign in the second derivative of tanh."""

    mistake = Mistake("flipped", through=("slope = 1 - h**2", "det = 1 + slope"))

    def backward(self, inputs, grad_outputs):
        z, u, w, b = inputs
        gmoved, glogdet = grad_outputs
        h = np.tanh(np.dot(z, w) + b)
        slope = 1 - h**2
        gdet = glogdet / (1 + slope * np.dot(w, u))
        gh = gmoved @ u + 2 * h * gdet * np.dot(w, u)
        ga = gh * slope
        gwu = np.dot(gdet, slope)
        return gmoved + np.outer(ga, w), h @ gmoved + gwu * w, ga @ z + gwu * u, np.array(ga.sum())


class InvertibleConv1x1(lk.Function):
    """An invertible one-by-one convolution that adds to a running log-determinant."""

    signature = "x: n c h w, weight: c c, logdet?: n"

    def __init__(self, reverse=False):
        self.reverse = reverse

    def forward(self, inputs):
        x, weight, logdet = inputs
        n, _, h, w = x.shape
        change = h * w * np.linalg.slogdet(weight)[1]
        if self.reverse:
            weight, change = np.linalg.inv(weight), -change
        y = np.einsum("oc,nchw->nohw", weight, x)
        if logdet is None:
            logdet = np.zeros(n)
        return y, logdet + change

    def backward(self, inputs, grad_outputs):
        x, weight, _ = inputs
        gy, glogdet = grad_outputs
        inverse = np.linalg.inv(weight)
        gweight = np.einsum("nohw,nchw->oc", gy, x)
        gchange = glogdet.sum() * x.shape[2] * x.shape[3]
        if self.reverse:
            weight, gweight, gchange = inverse, -inverse.T @ gweight @ inverse.T, -gchange
        return np.einsum("oc,nohw->nchw", weight, gy), gweight + gchange * inverse.T, glogdet

    @classmethod
    def examples(cls, rng):
        yield lk.Example(
            cls(),
            rng.normal(size=(2, 3, 2, 4)),
            np.eye(3) + 0.2 * rng.normal(size=(3, 3)),
            rng.normal(size=2),
        )

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(
            cls(reverse=True),
            rng.normal(size=(1, 4, 3, 2)),
            np.eye(4) + 0.2 * rng.normal(size=(4, 4)),
            rng.normal(size=1),
        )
        yield lk.Example(
            cls(), rng.normal(size=(3, 2, 1, 5)), np.linalg.qr(rng.normal(size=(2, 2)))[0]
        )
