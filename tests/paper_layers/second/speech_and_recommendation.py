"""Layers of speech models and recommenders."""

import math
from dataclasses import dataclass

import numpy as np

import layerkit as lk
from tests.paper_layers.mistake import Mistake


@dataclass
class SincFilters(lk.Function):
    """SincNet's band-pass filters, from learned low cut-offs and bandwidths."""

    taps: int = 7
    min_band: float = 0.01
    window: str | None = "hamming"
    signature = "low: filters, band: filters"

    def _grid(self):
        n = np.arange(self.taps) - (self.taps - 1) / 2
        return n, np.hamming(self.taps) if self.window == "hamming" else np.ones(self.taps)

    def forward(self, inputs):
        low, band = inputs
        n, window = self._grid()
        f1 = np.abs(low)[:, None]
        f2 = f1 + self.min_band + np.abs(band)[:, None]
        bandpass = 2 * f2 * np.sinc(2 * f2 * n) - 2 * f1 * np.sinc(2 * f1 * n)
        return bandpass * window

    def backward(self, inputs, grad_outputs):
        low, band = inputs
        n, window = self._grid()
        g = grad_outputs[0] * window
        f1 = np.abs(low)[:, None]
        f2 = f1 + self.min_band + np.abs(band)[:, None]
        gf2 = (2 * g * np.cos(2 * np.pi * f2 * n)).sum(1)
        gf1 = gf2 - (2 * g * np.cos(2 * np.pi * f1 * n)).sum(1)
        return gf1 * np.sign(low), gf2 * np.sign(band)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), rng.uniform(0.05, 0.3, 3), rng.uniform(0.02, 0.15, 3))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(
            cls(taps=11, window=None), rng.uniform(-0.3, -0.05, 5), rng.uniform(0.02, 0.15, 5)
        )
        yield lk.Example(
            cls(taps=4, min_band=0.05), rng.uniform(0.05, 0.3, 2), rng.uniform(-0.15, -0.02, 2)
        )


@dataclass
class PerChannelEnergyNorm(lk.Function):
    """Trainable per-channel energy normalisation of a mel spectrogram."""

    smoothing: float = 0.25
    eps: float = 1e-6
    signature = "energy: ... time mel, alpha: mel, delta: mel, root: mel"

    def forward(self, inputs):
        energy, alpha, delta, root = inputs
        s = self.smoothing
        frames = [energy[..., 0, :]]
        for t in range(1, energy.shape[-2]):
            frames.append((1 - s) * frames[-1] + s * energy[..., t, :])
        self.smooth = self.eps + np.stack(frames, axis=-2)
        self.gain = self.smooth**-alpha
        return (energy * self.gain + delta) ** root - delta**root

    def backward(self, inputs, grad_outputs):
        energy, alpha, delta, root = inputs
        (gy,) = grad_outputs
        s = self.smoothing
        agc = energy * self.gain
        base = agc + delta
        gbase = gy * root * base ** (root - 1)
        gsmooth = -gbase * agc * alpha / self.smooth
        for t in range(energy.shape[-2] - 1, 0, -1):
            gsmooth[..., t - 1, :] += (1 - s) * gsmooth[..., t, :]
            gsmooth[..., t, :] *= s
        galpha = -gbase * agc * np.log(self.smooth)
        gdelta = gbase - gy * root * delta ** (root - 1)
        groot = gy * (base**root * np.log(base) - delta**root * np.log(delta))
        gparams = [lk.unbroadcast(g, alpha.shape) for g in (galpha, gdelta, groot)]
        return gbase * self.gain + gsmooth, *gparams

    @classmethod
    def examples(cls, rng):
        yield lk.Example(
            cls(),
            rng.uniform(0.2, 3, (2, 4, 3)),
            rng.uniform(0.5, 1, 3),
            rng.uniform(1, 2, 3),
            rng.uniform(0.3, 0.7, 3),
        )

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(
            cls(smoothing=0.04),
            rng.uniform(0.2, 3, (7, 2)),
            rng.uniform(0.5, 1, 2),
            rng.uniform(1, 2, 2),
            rng.uniform(0.3, 0.7, 2),
        )
        yield lk.Example(
            cls(eps=0.01),
            rng.uniform(0.2, 3, (2, 1, 3, 5)),
            rng.uniform(0.5, 1, 5),
            rng.uniform(1, 2, 5),
            rng.uniform(0.3, 0.7, 5),
        )


class PerChannelEnergyNormWithoutOffset(PerChannelEnergyNorm):
    """Delta gets nothing from the offset that is subtracted."""

    mistake = Mistake("missing", through=("- delta**root",))

    def backward(self, inputs, grad_outputs):
        energy, alpha, delta, root = inputs
        (gy,) = grad_outputs
        s = self.smoothing
        agc = energy * self.gain
        base = agc + delta
        gbase = gy * root * base ** (root - 1)
        gsmooth = -gbase * agc * alpha / self.smooth
        for t in range(energy.shape[-2] - 1, 0, -1):
            gsmooth[..., t - 1, :] += (1 - s) * gsmooth[..., t, :]
            gsmooth[..., t, :] *= s
        galpha = -gbase * agc * np.log(self.smooth)
        gdelta = gbase
        groot = gy * (base**root * np.log(base) - delta**root * np.log(delta))
        gparams = [lk.unbroadcast(g, alpha.shape) for g in (galpha, gdelta, groot)]
        return gbase * self.gain + gsmooth, *gparams


class AttentiveStatisticsPool(lk.Function):
    """Attentive statistics pooling: a weighted mean and deviation over frames."""

    signature = "h: b t c, w: c a, v: a, lengths?: int b"

    def forward(self, inputs):
        h, w, v, lengths = inputs
        xp = self.xp
        hidden = xp.tanh(h @ w)
        scores = hidden @ v
        if lengths is not None:
            scores[xp.arange(h.shape[1]) >= lengths[:, None]] = -xp.inf
        alpha = xp.exp(scores - scores.max(axis=1, keepdims=True))
        alpha = (alpha / alpha.sum(axis=1, keepdims=True))[..., None]
        mean = xp.sum(alpha * h, axis=1)
        var = xp.sum(alpha * h**2, axis=1) - mean**2
        std = xp.sqrt(xp.maximum(var, 0) + 1e-4)
        self.stash = {"hidden": hidden, "alpha": alpha, "mean": mean, "std": std}
        return xp.concatenate([mean, std], axis=1)

    def backward(self, inputs, grad_outputs):
        h, w, v, _ = inputs
        xp = self.xp
        hidden, alpha = self.stash["hidden"], self.stash["alpha"]
        gmean, gstd = xp.split(grad_outputs[0], 2, axis=1)
        gvar = gstd / (2 * self.stash["std"])
        gmean = gmean - 2 * self.stash["mean"] * gvar
        gmean, gvar = gmean[:, None], gvar[:, None]
        galpha = (gmean * h + gvar * h**2).sum(-1, keepdims=True)
        gscores = alpha * (galpha - (alpha * galpha).sum(1, keepdims=True))
        gpre = gscores * v * (1 - hidden**2)
        gh = alpha * (gmean + 2 * gvar * h) + gpre @ w.T
        return gh, xp.einsum("btc,bta->ca", h, gpre), (gscores * hidden).sum((0, 1)), None

    @classmethod
    def examples(cls, rng):
        yield lk.Example(
            cls(),
            rng.normal(size=(2, 5, 3)),
            rng.normal(size=(3, 4)),
            0.5 * rng.normal(size=4),
            np.array([5, 3]),
        )

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(
            cls(), rng.normal(size=(3, 4, 2)), rng.normal(size=(2, 3)), rng.normal(size=3)
        )
        yield lk.Example(
            cls(),
            rng.normal(size=(3, 7, 4)),
            rng.normal(size=(4, 2)),
            rng.normal(size=2),
            np.array([4, 7, 6]),
        )


class AttentiveStatisticsPoolUncentred(AttentiveStatisticsPool):
    """The mean gets nothing from the variance."""

    mistake = Mistake("missing", through=("mean = xp.sum(alpha * h, axis=1)", "- mean**2"))

    def backward(self, inputs, grad_outputs):
        h, w, v, _ = inputs
        xp = self.xp
        hidden, alpha = self.stash["hidden"], self.stash["alpha"]
        gmean, gstd = xp.split(grad_outputs[0], 2, axis=1)
        gvar = gstd / (2 * self.stash["std"])
        gmean, gvar = gmean[:, None], gvar[:, None]
        galpha = (gmean * h + gvar * h**2).sum(-1, keepdims=True)
        gscores = alpha * (galpha - (alpha * galpha).sum(1, keepdims=True))
        gpre = gscores * v * (1 - hidden**2)
        gh = alpha * (gmean + 2 * gvar * h) + gpre @ w.T
        return gh, xp.einsum("btc,bta->ca", h, gpre), (gscores * hidden).sum((0, 1)), None


class SnakeBeta(lk.Function):
    """The periodic snake activation of vocoders, with its own magnitude."""

    def __init__(self, log_scale=True, axis=1):
        self.log_scale = log_scale
        self.axis = axis

    def _expand(self, p, ndim):
        shape = [1] * ndim
        shape[self.axis] = p.size
        p = p.reshape(shape)
        return np.exp(p) if self.log_scale else p

    def forward(self, inputs):
        x, alpha, beta = inputs
        alpha, beta = self._expand(alpha, x.ndim), self._expand(beta, x.ndim)
        return x + np.reciprocal(beta + 1e-9) * np.power(np.sin(alpha * x), 2)

    def backward(self, inputs, grad_outputs):
        x, alpha, beta = inputs
        (gy,) = grad_outputs
        a, b = self._expand(alpha, x.ndim), self._expand(beta, x.ndim)
        gphase = gy * np.sin(2 * a * x) / (b + 1e-9)
        ga = lk.unbroadcast(gphase * x, a.shape)
        gb = lk.unbroadcast(-gy * (np.sin(a * x) / (b + 1e-9)) ** 2, b.shape)
        if self.log_scale:
            ga, gb = ga * a, gb * b
        return gy + gphase * a, ga.ravel(), gb.ravel()

    @classmethod
    def examples(cls, rng):
        yield lk.Example(
            cls(), rng.normal(size=(2, 3, 5)), 0.5 * rng.normal(size=3), 0.5 * rng.normal(size=3)
        )

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(
            cls(log_scale=False, axis=-1),
            rng.normal(size=(6, 4)),
            rng.uniform(0.5, 2, 4),
            rng.uniform(0.5, 2, 4),
        )
        yield lk.Example(
            cls(axis=0),
            rng.normal(size=(2, 3, 2, 4)),
            0.5 * rng.normal(size=2),
            0.5 * rng.normal(size=2),
        )


@dataclass
class ScaleInvariantSDR(lk.Function):
    """The negative scale-invariant signal-to-distortion ratio, in decibels."""

    zero_mean: bool = True
    reduction: str = "mean"
    signature = "estimate: ... samples, target: ... samples"

    def _centre(self, x):
        return x - x.mean(-1, keepdims=True) if self.zero_mean else x

    def forward(self, inputs):
        estimate, target = map(self._centre, inputs)
        scale = (estimate * target).sum(-1, keepdims=True) / (target**2).sum(-1, keepdims=True)
        projection = scale * target
        noise = estimate - projection
        loss = -10 * np.log10((projection**2).sum(-1) / (noise**2).sum(-1))
        return loss.mean() if self.reduction == "mean" else loss

    def backward(self, inputs, grad_outputs):
        e, t = map(self._centre, inputs)
        et, ee, tt = ((a * b).sum(-1, keepdims=True) for a, b in ((e, t), (e, e), (t, t)))
        g = -20 / math.log(10) * grad_outputs[0][..., None]
        if self.reduction == "mean":
            g = g / et.size
        gap = ee * tt - et**2
        ge = g * (t / et - (tt * e - et * t) / gap)
        gt = g * (e / et - (ee * t - et * e) / gap)
        return self._centre(ge), self._centre(gt)

    @classmethod
    def examples(cls, rng):
        target = rng.normal(size=(3, 8))
        yield lk.Example(cls(), target + 0.5 * rng.normal(size=(3, 8)), target)

    @classmethod
    def elsewhere(cls, rng):
        target = rng.normal(size=(2, 3, 6))
        yield lk.Example(cls(reduction="none"), target + 0.5 * rng.normal(size=(2, 3, 6)), target)
        target = rng.normal(size=11)
        yield lk.Example(cls(zero_mean=False), target + 0.5 * rng.normal(size=11), target)


@dataclass
class GaussianUpsampling(lk.Function):
    """Gaussian upsampling of phoneme encodings to frames, by predicted durations."""

    frames: int = 6

    def forward(self, inputs):
        h, durations, sigma = inputs
        ends = np.cumsum(durations, axis=-1)
        centres = ends - 0.5 * durations
        t = np.arange(self.frames)[:, None] + 0.5
        z = (t - centres[..., None, :]) / sigma[..., None, :]
        log_density = -0.5 * z**2 - np.log(sigma)[..., None, :]
        log_total = np.logaddexp.reduce(log_density, axis=-1, keepdims=True)
        self.z, self.w = z, np.exp(log_density - log_total)
        return np.matmul(self.w, h)

    def backward(self, inputs, grad_outputs):
        h, _, sigma = inputs
        (gy,) = grad_outputs
        gw = gy @ np.swapaxes(h, -1, -2)
        glog = self.w * (gw - (gw * self.w).sum(-1, keepdims=True))
        gcentres = (glog * self.z).sum(-2) / sigma
        gsigma = (glog * (self.z**2 - 1)).sum(-2) / sigma
        gdurations = np.cumsum(gcentres[..., ::-1], axis=-1)[..., ::-1] - 0.5 * gcentres
        return np.swapaxes(self.w, -1, -2) @ gy, gdurations, gsigma

    @classmethod
    def examples(cls, rng):
        yield lk.Example(
            cls(),
            rng.normal(size=(2, 3, 4)),
            rng.uniform(1, 3, (2, 3)),
            rng.uniform(0.7, 1.5, (2, 3)),
        )

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(
            cls(frames=9), rng.normal(size=(5, 2)), rng.uniform(1, 3, 5), rng.uniform(0.7, 1.5, 5)
        )
        yield lk.Example(
            cls(frames=4),
            rng.normal(size=(3, 2, 3)),
            rng.uniform(1, 3, (3, 2)),
            rng.uniform(0.7, 1.5, (3, 2)),
        )


class GaussianUpsamplingFlippedHalf(GaussianUpsampling):
    """The half duration's term has the wrong sign."""

    mistake = Mistake("flipped", through=("centres = ends - 0.5 * durations",))

    def backward(self, inputs, grad_outputs):
        h, _, sigma = inputs
        (gy,) = grad_outputs
        gw = gy @ np.swapaxes(h, -1, -2)
        glog = self.w * (gw - (gw * self.w).sum(-1, keepdims=True))
        gcentres = (glog * self.z).sum(-2) / sigma
        gsigma = (glog * (self.z**2 - 1)).sum(-2) / sigma
        gdurations = np.cumsum(gcentres[..., ::-1], axis=-1)[..., ::-1] + 0.5 * gcentres
        return np.swapaxes(self.w, -1, -2) @ gy, gdurations, gsigma


class LowRankCrossNetwork(lk.Function):
    """A stack of DCN-V2's low-rank feature-crossing layers."""

    signature = "x0: batch d, us: layers d r, vs: layers d r, biases: layers d"

    def forward(self, inputs):
        x0, us, vs, biases = inputs
        x = x0
        self.tape = []
        for u, v, b in zip(us, vs, biases, strict=True):
            code = x.dot(v)
            crossed = code.dot(u.T) + b
            self.tape.append((x, code, crossed))
            x = x0 * crossed + x
        return x

    def backward(self, inputs, grad_outputs):
        x0, us, vs, _ = inputs
        (g,) = grad_outputs
        gx0, gus, gvs, gbiases = map(np.zeros_like, inputs)
        for i in reversed(range(len(us))):
            x, code, crossed = self.tape[i]
            gx0 += g * crossed
            gcrossed = g * x0
            gcode = gcrossed @ us[i]
            gus[i], gvs[i], gbiases[i] = gcrossed.T @ code, x.T @ gcode, gcrossed.sum(0)
            g = g + gcode @ vs[i].T
        return gx0 + g, gus, gvs, gbiases

    @classmethod
    def examples(cls, rng):
        yield lk.Example(
            cls(),
            rng.normal(size=(3, 4)),
            0.5 * rng.normal(size=(2, 4, 2)),
            0.5 * rng.normal(size=(2, 4, 2)),
            rng.normal(size=(2, 4)),
        )

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(
            cls(),
            rng.normal(size=(2, 5)),
            0.5 * rng.normal(size=(3, 5, 1)),
            0.5 * rng.normal(size=(3, 5, 1)),
            rng.normal(size=(3, 5)),
        )
        yield lk.Example(
            cls(),
            rng.normal(size=(4, 6)),
            rng.normal(size=(1, 6, 3)),
            rng.normal(size=(1, 6, 3)),
            rng.normal(size=(1, 6)),
        )


class LowRankCrossNetworkFixedBase(LowRankCrossNetwork):
    """The input gets nothing as the factor of each crossing."""

    mistake = Mistake("missing", through=("x = x0 * crossed + x",))

    def backward(self, inputs, grad_outputs):
        x0, us, vs, _ = inputs
        (g,) = grad_outputs
        gus, gvs, gbiases = map(np.zeros_like, inputs[1:])
        for i in reversed(range(len(us))):
            x, code, _ = self.tape[i]
            gcrossed = g * x0
            gcode = gcrossed @ us[i]
            gus[i], gvs[i], gbiases[i] = gcrossed.T @ code, x.T @ gcode, gcrossed.sum(0)
            g = g + gcode @ vs[i].T
        return g, gus, gvs, gbiases


@dataclass
class DotInteraction(lk.Function):
    """DLRM's pairwise dot products of a dense feature and any number of embeddings."""

    self_interaction: bool = False

    def forward(self, inputs):
        features = np.stack(inputs, axis=1)
        gram = features @ features.transpose(0, 2, 1)
        i, j = np.tril_indices(len(inputs), k=0 if self.self_interaction else -1)
        return np.hstack([inputs[0], gram[:, i, j]])

    def backward(self, inputs, grad_outputs):
        (gy,) = grad_outputs
        batch, dim = inputs[0].shape
        n = len(inputs)
        i, j = np.tril_indices(n, k=0 if self.self_interaction else -1)
        ggram = np.zeros((batch, n, n), gy.dtype)
        ggram[:, i, j] = gy[:, dim:]
        g = (ggram + ggram.transpose(0, 2, 1)) @ np.stack(inputs, axis=1)
        g[:, 0] += gy[:, :dim]
        return tuple(g[:, f] for f in range(n))

    @classmethod
    def examples(cls, rng):
        yield lk.Example(
            cls(), rng.normal(size=(2, 4)), rng.normal(size=(2, 4)), rng.normal(size=(2, 4))
        )

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(
            cls(self_interaction=True),
            rng.normal(size=(5, 2)),
            rng.normal(size=(5, 2)),
            rng.normal(size=(5, 2)),
        )
        yield lk.Example(cls(), *rng.normal(size=(5, 3, 3)))


class CompressedInteraction(lk.Function):
    """One layer of xDeepFM's compressed interaction network, and its pooled output."""

    signature = "x0: b m d, xk: b h d, w: out h m"

    def forward(self, inputs):
        x0, xk, w = inputs
        outer = xk[:, :, None, :] * x0[:, None, :, :]
        maps = self.xp.tensordot(outer, w, axes=([1, 2], [1, 2]))
        maps = self.xp.moveaxis(maps, -1, 1)
        return maps, maps.sum(axis=-1)

    def backward(self, inputs, grad_outputs):
        x0, xk, w = inputs
        gmaps, gpooled = grad_outputs
        g = gmaps + gpooled[..., None]
        return (
            self.xp.einsum("bod,ohm,bhd->bmd", g, w, xk),
            self.xp.einsum("bod,ohm,bmd->bhd", g, w, x0),
            self.xp.einsum("bod,bhd,bmd->ohm", g, xk, x0),
        )

    @classmethod
    def examples(cls, rng):
        yield lk.Example(
            cls(),
            rng.normal(size=(2, 3, 4)),
            rng.normal(size=(2, 2, 4)),
            rng.normal(size=(3, 2, 3)),
        )

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(
            cls(),
            rng.normal(size=(1, 5, 2)),
            rng.normal(size=(1, 4, 2)),
            rng.normal(size=(2, 4, 5)),
        )
        yield lk.Example(
            cls(),
            rng.normal(size=(4, 2, 3)),
            rng.normal(size=(4, 1, 3)),
            rng.normal(size=(5, 1, 2)),
        )


@dataclass
class Dice(lk.Function):
    """The data-adaptive Dice activation of the deep interest network."""

    axis: int | tuple[int, ...] = 0
    eps: float = 1e-8
    signature = "x: ... c, alpha: c"

    def forward(self, inputs):
        x, alpha = inputs
        mean = np.mean(x, axis=self.axis, keepdims=True)
        std = np.sqrt(np.var(x, axis=self.axis, keepdims=True) + self.eps)
        p = 0.5 * (1 + np.tanh(0.5 * (x - mean) / std))
        return p * x + (1 - p) * alpha * x

    def backward(self, inputs, grad_outputs):
        x, alpha = inputs
        (gy,) = grad_outputs
        over = {"axis": self.axis, "keepdims": True}
        std = np.sqrt(x.var(**over) + self.eps)
        z = (x - x.mean(**over)) / std
        p = 1 / (1 + np.exp(-z))
        gz = gy * (1 - alpha) * x * p * (1 - p)
        via_gate = (gz - gz.mean(**over) - z * (gz * z).mean(**over)) / std
        gx = gy * (p + (1 - p) * alpha) + via_gate
        return gx, lk.unbroadcast(gy * (1 - p) * x, alpha.shape)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), rng.normal(size=(5, 3)), rng.uniform(0, 0.5, 3))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(axis=(0, 1)), rng.normal(size=(2, 3, 4)), rng.uniform(0, 0.5, 4))
        yield lk.Example(cls(eps=1e-2), rng.normal(size=(8, 2)), rng.normal(size=2))


class DiceFixedMean(Dice):
    """The batch mean is taken for a constant."""

    mistake = Mistake("missing", through=("mean = np.mean(x", "(x - mean) / std"))

    def backward(self, inputs, grad_outputs):
        x, alpha = inputs
        (gy,) = grad_outputs
        over = {"axis": self.axis, "keepdims": True}
        std = np.sqrt(x.var(**over) + self.eps)
        z = (x - x.mean(**over)) / std
        p = 1 / (1 + np.exp(-z))
        gz = gy * (1 - alpha) * x * p * (1 - p)
        via_gate = (gz - z * (gz * z).mean(**over)) / std
        gx = gy * (p + (1 - p) * alpha) + via_gate
        return gx, lk.unbroadcast(gy * (1 - p) * x, alpha.shape)
