"""Normalisations of activations and of weights."""

from dataclasses import dataclass

import numpy as np

import layerkit as lk
from tests.paper_layers.mistake import Mistake


class LayerNorm(lk.Function):
    """Layer normalisation with an optional shift."""

    signature = "x: ... d, gamma: d, beta?: d"

    def __init__(self, eps=1e-5):
        self.eps = eps

    def forward(self, inputs):
        x, gamma, beta = inputs
        mu = x.mean(axis=-1, keepdims=True)
        centred = x - mu
        var = (centred**2).mean(axis=-1, keepdims=True)
        self.rstd = 1.0 / np.sqrt(var + self.eps)
        self.xhat = centred * self.rstd
        y = self.xhat * gamma
        if beta is not None:
            y = y + beta
        return y

    def backward(self, inputs, grad_outputs):
        _, gamma, beta = inputs
        (gy,) = grad_outputs
        g = gy * gamma
        gx = g - g.mean(axis=-1, keepdims=True)
        gx -= self.xhat * (g * self.xhat).mean(axis=-1, keepdims=True)
        gbeta = None if beta is None else lk.unbroadcast(gy, beta.shape)
        return gx * self.rstd, lk.unbroadcast(gy * self.xhat, gamma.shape), gbeta

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), rng.normal(size=(3, 5)), rng.normal(size=5), rng.normal(size=5))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(eps=1e-2), rng.normal(size=(2, 3, 4)), rng.normal(size=4))
        yield lk.Example(cls(), rng.normal(size=7), rng.normal(size=7), rng.normal(size=7))


class LayerNormConstantVariance(LayerNorm):
    """Treats the variance as a constant."""

    mistake = Mistake(
        "missing",
        through=(
            "var = (centred**2).mean(",
            "self.rstd = 1.0 / np.sqrt(",
            "self.xhat = centred * self.rstd",
        ),
    )

    def backward(self, inputs, grad_outputs):
        _, gamma, beta = inputs
        (gy,) = grad_outputs
        g = gy * gamma
        gx = g - g.mean(axis=-1, keepdims=True)
        gbeta = None if beta is None else lk.unbroadcast(gy, beta.shape)
        return gx * self.rstd, lk.unbroadcast(gy * self.xhat, gamma.shape), gbeta


class RMSNorm(lk.Function):
    """Root-mean-square normalisation, whose gain may be stored as an offset from one."""

    signature = "x: ... d, weight: d"

    def __init__(self, eps=1e-6, unit_offset=False):
        self.eps = eps
        self.unit_offset = unit_offset

    def _gain(self, weight):
        return 1 + weight if self.unit_offset else weight

    def forward(self, inputs):
        x, weight = inputs
        xp = self.xp
        ms = xp.mean(xp.square(x), axis=-1, keepdims=True)
        inv = (ms + self.eps) ** -0.5
        return x * inv * self._gain(weight)

    def backward(self, inputs, grad_outputs):
        x, weight = inputs
        (gy,) = grad_outputs
        xp = self.xp
        inv = (xp.mean(xp.square(x), axis=-1, keepdims=True) + self.eps) ** -0.5
        g = gy * self._gain(weight)
        gx = g * inv - x * inv**3 * xp.mean(g * x, axis=-1, keepdims=True)
        return gx, lk.unbroadcast(gy * x * inv, weight.shape)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), rng.normal(size=(3, 4)), rng.normal(size=4))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(unit_offset=True), rng.normal(size=(2, 3, 6)), rng.normal(size=6))
        yield lk.Example(cls(eps=0.1), rng.normal(size=5), rng.normal(size=5))


class RMSNormSumForMean(RMSNorm):
    """Sums over the features where the mean square's term needs a mean."""

    mistake = Mistake(
        "scaled",
        through=(
            "ms = xp.mean(xp.square(x)",
            "inv = (ms + self.eps)",
            "x * inv * self._gain(weight)",
        ),
    )

    def backward(self, inputs, grad_outputs):
        x, weight = inputs
        (gy,) = grad_outputs
        xp = self.xp
        inv = (xp.mean(xp.square(x), axis=-1, keepdims=True) + self.eps) ** -0.5
        g = gy * self._gain(weight)
        gx = g * inv - x * inv**3 * xp.sum(g * x, axis=-1, keepdims=True)
        return gx, lk.unbroadcast(gy * x * inv, weight.shape)


@dataclass
class GroupNorm(lk.Function):
    """Group normalisation of channels-first features."""

    groups: int = 2
    eps: float = 1e-5
    signature = "x, gamma: c, beta: c"

    def forward(self, inputs):
        x, gamma, beta = inputs
        n, c = x.shape[:2]
        grouped = x.reshape(n, self.groups, -1)
        mean = grouped.mean(axis=2, keepdims=True)
        self.std = np.sqrt(grouped.var(axis=2, keepdims=True) + self.eps)
        self.normed = (grouped - mean) / self.std
        shape = (1, c) + (1,) * (x.ndim - 2)
        return self.normed.reshape(x.shape) * gamma.reshape(shape) + beta.reshape(shape)

    def backward(self, inputs, grad_outputs):
        x, gamma, _ = inputs
        (gy,) = grad_outputs
        others = (0, *range(2, x.ndim))
        g = (gy * gamma.reshape((1, -1) + (1,) * (x.ndim - 2))).reshape(self.normed.shape)
        along = (g * self.normed).mean(axis=2, keepdims=True)
        gx = (g - g.mean(axis=2, keepdims=True) - self.normed * along) / self.std
        ggamma = (gy * self.normed.reshape(x.shape)).sum(axis=others)
        return gx.reshape(x.shape), ggamma, gy.sum(axis=others)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(
            cls(), rng.normal(size=(2, 4, 3, 2)), rng.normal(size=4), rng.normal(size=4)
        )

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(
            cls(groups=3), rng.normal(size=(3, 6, 5)), rng.normal(size=6), rng.normal(size=6)
        )
        yield lk.Example(
            cls(groups=1, eps=1e-3), rng.normal(size=(2, 5)), rng.normal(size=5), rng.normal(size=5)
        )


class GroupNormConstantMean(GroupNorm):
    """Treats each group's mean as a constant."""

    mistake = Mistake("missing", through=("mean = grouped.mean(", "(grouped - mean)"))

    def backward(self, inputs, grad_outputs):
        x, gamma, _ = inputs
        (gy,) = grad_outputs
        others = (0, *range(2, x.ndim))
        g = (gy * gamma.reshape((1, -1) + (1,) * (x.ndim - 2))).reshape(self.normed.shape)
        along = (g * self.normed).mean(axis=2, keepdims=True)
        gx = (g - self.normed * along) / self.std
        ggamma = (gy * self.normed.reshape(x.shape)).sum(axis=others)
        return gx.reshape(x.shape), ggamma, gy.sum(axis=others)


@dataclass
class BatchNorm(lk.Function):
    """Batch normalisation that also returns the batch's mean and unbiased variance."""

    axis: int = 1
    eps: float = 1e-5

    def _layout(self, x):
        axes = tuple(i for i in range(x.ndim) if i != self.axis % x.ndim)
        return axes, x.size // x.shape[self.axis]

    def forward(self, inputs):
        x, gamma, beta = inputs
        axes, m = self._layout(x)
        mean = x.mean(axes, keepdims=True)
        var = x.var(axes, keepdims=True)
        self.inv_std = np.reciprocal(np.sqrt(var + self.eps))
        self.diff = x - mean
        y = self.diff * self.inv_std
        y *= gamma.reshape(mean.shape)
        y += beta.reshape(mean.shape)
        return y, mean.ravel(), var.ravel() * m / (m - 1)

    def backward(self, inputs, grad_outputs):
        x, gamma, _ = inputs
        gy, gmean_out, gvar_out = grad_outputs
        axes, m = self._layout(x)
        shape = self.inv_std.shape
        gxhat = gy * gamma.reshape(shape)
        gvar = -0.5 * (gxhat * self.diff).sum(axes, keepdims=True) * self.inv_std**3
        gvar += gvar_out.reshape(shape) * m / (m - 1)
        gmean = gmean_out.reshape(shape) - gxhat.sum(axes, keepdims=True) * self.inv_std
        gx = gxhat * self.inv_std + gvar * 2 * self.diff / m + gmean / m
        return gx, (gy * self.diff * self.inv_std).sum(axes), gy.sum(axes)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), rng.normal(size=(5, 3)), rng.normal(size=3), rng.normal(size=3))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(
            cls(), rng.normal(size=(2, 3, 2, 4)), rng.normal(size=3), rng.normal(size=3)
        )
        yield lk.Example(
            cls(axis=-1, eps=1e-3),
            rng.normal(size=(3, 2, 4)),
            rng.normal(size=4),
            rng.normal(size=4),
        )


class WeightNormLinear(lk.Function):
    """A linear layer with weight normalisation."""

    signature = "x: ... i, v: o i, g: o, b?: o"

    def forward(self, inputs):
        x, v, g, b = inputs
        norm = np.linalg.norm(v, axis=1)
        scale = g / norm
        w = scale[:, None] * v
        y = x @ w.T
        return y if b is None else y + b

    def backward(self, inputs, grad_outputs):
        x, v, g, b = inputs
        (gy,) = grad_outputs
        norm = np.linalg.norm(v, axis=1)
        rows = gy.reshape(-1, len(g))
        gw = rows.T @ x.reshape(-1, v.shape[1])
        gg = (gw * v).sum(axis=1) / norm
        gv = (g / norm)[:, None] * gw - (g * gg / norm**2)[:, None] * v
        return gy @ ((g / norm)[:, None] * v), gv, gg, None if b is None else rows.sum(axis=0)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(
            cls(),
            rng.normal(size=(2, 4)),
            rng.normal(size=(3, 4)),
            rng.normal(size=3),
            rng.normal(size=3),
        )

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(
            cls(), rng.normal(size=(2, 3, 5)), rng.normal(size=(2, 5)), rng.normal(size=2)
        )
        yield lk.Example(
            cls(),
            rng.normal(size=3),
            rng.normal(size=(4, 3)),
            rng.normal(size=4),
            rng.normal(size=4),
        )


class WeightNormLinearNormAdded(WeightNormLinear):
    """Adds the term through the norm instead of subtracting it."""

    mistake = Mistake("flipped", through=("norm = np.linalg.norm(v", "scale = g / norm"))

    def backward(self, inputs, grad_outputs):
        x, v, g, b = inputs
        (gy,) = grad_outputs
        norm = np.linalg.norm(v, axis=1)
        rows = gy.reshape(-1, len(g))
        gw = rows.T @ x.reshape(-1, v.shape[1])
        gg = (gw * v).sum(axis=1) / norm
        gv = (g / norm)[:, None] * gw + (g * gg / norm**2)[:, None] * v
        return gy @ ((g / norm)[:, None] * v), gv, gg, None if b is None else rows.sum(axis=0)


class FilterResponseNorm(lk.Function):
    """Filter response normalisation with its thresholded linear unit, channels last."""

    signature = "x: n h w c, gamma: c, beta: c, tau: c"

    def __init__(self, eps=1e-6):
        self.eps = eps

    def forward(self, inputs):
        x, gamma, beta, tau = inputs
        nu2 = self.xp.mean(x * x, axis=(1, 2), keepdims=True)
        self.r = 1 / self.xp.sqrt(nu2 + abs(self.eps))
        y = gamma * (x * self.r) + beta
        self.above = y > tau
        return self.xp.maximum(y, tau)

    def backward(self, inputs, grad_outputs):
        x, gamma, _, _ = inputs
        (gz,) = grad_outputs
        gy = gz * self.above
        xhat = x * self.r
        g = gy * gamma
        gx = self.r * (g - xhat * (g * xhat).mean(axis=(1, 2), keepdims=True))
        axes = (0, 1, 2)
        return gx, (gy * xhat).sum(axes), gy.sum(axes), (gz - gy).sum(axes)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(
            cls(),
            rng.normal(size=(2, 3, 2, 4)),
            1 + 0.2 * rng.normal(size=4),
            0.2 * rng.normal(size=4),
            0.2 * rng.normal(size=4),
        )

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(
            cls(eps=0.01),
            rng.normal(size=(1, 4, 5, 2)),
            rng.normal(size=2),
            0.2 * rng.normal(size=2),
            0.2 * rng.normal(size=2),
        )
        yield lk.Example(
            cls(),
            rng.normal(size=(3, 1, 4, 3)),
            rng.normal(size=3),
            0.2 * rng.normal(size=3),
            np.zeros(3),
        )


class GlobalResponseNorm(lk.Function):
    """Global response normalisation with its residual connection, channels last."""

    def __init__(self, eps=1e-6):
        self.eps = eps

    def forward(self, inputs):
        x, gamma, beta = inputs
        spatial = tuple(range(1, x.ndim - 1))
        energy = np.sqrt(np.sum(x**2, axis=spatial, keepdims=True))
        level = energy.mean(axis=-1, keepdims=True) + self.eps
        share = energy / level
        return gamma * (x * share) + beta + x

    def backward(self, inputs, grad_outputs):
        x, gamma, beta = inputs
        (gy,) = grad_outputs
        spatial = tuple(range(1, x.ndim - 1))
        energy = np.sqrt(np.sum(x**2, axis=spatial, keepdims=True))
        level = energy.mean(axis=-1, keepdims=True) + self.eps
        share = energy / level
        gshare = np.sum(gy * gamma * x, axis=spatial, keepdims=True)
        genergy = gshare / level
        genergy -= (gshare * share).mean(axis=-1, keepdims=True) / level
        gx = gy * gamma * share + genergy * x / energy + gy
        return gx, lk.unbroadcast(gy * x * share, gamma.shape), lk.unbroadcast(gy, beta.shape)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(
            cls(), rng.normal(size=(2, 3, 2, 4)), rng.normal(size=4), rng.normal(size=4)
        )

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(
            cls(eps=1e-2), rng.normal(size=(3, 5, 2)), rng.normal(size=2), rng.normal(size=2)
        )
        yield lk.Example(
            cls(),
            rng.normal(size=(1, 2, 4, 3)),
            rng.normal(size=(1, 1, 1, 3)),
            rng.normal(size=(1, 1, 1, 3)),
        )


class GlobalResponseNormConstantLevel(GlobalResponseNorm):
    """Treats the mean energy of the channels as a constant."""

    mistake = Mistake("missing", through=("level = energy.mean(", "share = energy / level"))

    def backward(self, inputs, grad_outputs):
        x, gamma, beta = inputs
        (gy,) = grad_outputs
        spatial = tuple(range(1, x.ndim - 1))
        energy = np.sqrt(np.sum(x**2, axis=spatial, keepdims=True))
        level = energy.mean(axis=-1, keepdims=True) + self.eps
        share = energy / level
        gshare = np.sum(gy * gamma * x, axis=spatial, keepdims=True)
        genergy = gshare / level
        gx = gy * gamma * share + genergy * x / energy + gy
        return gx, lk.unbroadcast(gy * x * share, gamma.shape), lk.unbroadcast(gy, beta.shape)


def _instance_stats(feat, eps):
    mean = feat.mean(axis=(2, 3), keepdims=True)
    return mean, np.sqrt(feat.var(axis=(2, 3), ddof=1, keepdims=True) + eps)


@dataclass
class AdaIN(lk.Function):
    """Adaptive instance normalisation, blended with the content."""

    alpha: float = 0.8
    eps: float = 1e-5
    signature = "content: n c h w, style: n c p q"

    def forward(self, inputs):
        content, style = inputs
        c_mean, c_std = _instance_stats(content, self.eps)
        s_mean, s_std = _instance_stats(style, self.eps)
        stylised = (content - c_mean) / c_std * s_std + s_mean
        return self.alpha * stylised + (1 - self.alpha) * content

    def backward(self, inputs, grad_outputs):
        content, style = inputs
        (gy,) = grad_outputs
        c_mean, c_std = _instance_stats(content, self.eps)
        s_mean, s_std = _instance_stats(style, self.eps)
        mc, ms = content[0, 0].size, style[0, 0].size
        chat = (content - c_mean) / c_std
        g = self.alpha * gy
        gmean = g.sum(axis=(2, 3), keepdims=True)
        gstd = (g * chat).sum(axis=(2, 3), keepdims=True)
        gcontent = s_std / c_std * (g - gmean / mc - chat * gstd / (mc - 1))
        gstyle = gmean / ms + gstd * (style - s_mean) / (s_std * (ms - 1))
        return gcontent + (1 - self.alpha) * gy, gstyle

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), rng.normal(size=(2, 2, 3, 3)), rng.normal(size=(2, 2, 2, 4)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(
            cls(alpha=1.0), rng.normal(size=(1, 3, 2, 4)), rng.normal(size=(1, 3, 3, 2))
        )
        yield lk.Example(
            cls(alpha=0.3, eps=1e-2), rng.normal(size=(3, 1, 2, 2)), rng.normal(size=(3, 1, 5, 1))
        )


@dataclass
class LocalResponseNorm(lk.Function):
    """Local response normalisation across an odd number of neighbouring channels."""

    size: int = 3
    k: float = 2.0
    alpha: float = 0.3
    beta: float = 0.75

    def _window_sum(self, a):
        half = self.size // 2
        padded = np.pad(a, [(0, 0), (half + 1, half)] + [(0, 0)] * (a.ndim - 2))
        running = np.cumsum(padded, axis=1)
        return running[:, self.size :] - running[:, : -self.size]

    def forward(self, inputs):
        (x,) = inputs
        energy = self._window_sum(x * x)
        self.unit = self.k + self.alpha * energy
        self.scale = self.unit**-self.beta
        return x * self.scale

    def backward(self, inputs, grad_outputs):
        (x,) = inputs
        (gy,) = grad_outputs
        summed = self._window_sum(gy * x * self.scale / self.unit)
        return gy * self.scale - 2 * self.alpha * self.beta * x * summed

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), rng.normal(size=(2, 5, 2, 3)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(size=5, k=1.0), rng.normal(size=(3, 7)))
        yield lk.Example(cls(alpha=1e-2, beta=0.5), rng.normal(size=(1, 4, 6)))


class LocalResponseNormHalved(LocalResponseNorm):
    """Loses the square's factor of two."""

    mistake = Mistake(
        "scaled",
        through=(
            "self._window_sum(x * x)",
            "self.unit = self.k +",
            "self.scale = self.unit**",
            "return x * self.scale",
        ),
    )

    def backward(self, inputs, grad_outputs):
        (x,) = inputs
        (gy,) = grad_outputs
        summed = self._window_sum(gy * x * self.scale / self.unit)
        return gy * self.scale - self.alpha * self.beta * x * summed
