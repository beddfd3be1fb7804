"""Layers of geometric and scientific models, and losses."""

from dataclasses import dataclass

import numpy as np

import layerkit as lk
from tests.paper_layers.mistake import Mistake


def dot(a, b):
    return np.sum(a * b, axis=-1, keepdims=True)


def logsumexp(x, axis):
    peak = np.max(x, axis=axis, keepdims=True)
    return peak + np.log(np.sum(np.exp(x - peak), axis=axis, keepdims=True))


@dataclass
class MobiusAddition(lk.Function):
    """Möbius addition in the Poincaré ball, as in hyperbolic neural networks."""

    c: float = 1.0

    def forward(self, inputs):
        x, y = inputs
        c = self.c
        x2 = dot(x, x)
        y2 = dot(y, y)
        xy = dot(x, y)
        numerator = (1 + 2 * c * xy + c * y2) * x + (1 - c * x2) * y
        denominator = 1 + 2 * c * xy + c**2 * x2 * y2
        return numerator / denominator

    def backward(self, inputs, grad_outputs):
        x, y = inputs
        c = self.c
        x2, y2, xy = dot(x, x), dot(y, y), dot(x, y)
        a, b = 1 + 2 * c * xy + c * y2, 1 - c * x2
        denominator = 1 + 2 * c * xy + c**2 * x2 * y2
        g = grad_outputs[0] / denominator
        ga, gb = dot(g, x), dot(g, y)
        gd = -(a * ga + b * gb) / denominator
        gxy = 2 * c * (ga + gd)
        gx2 = c**2 * y2 * gd - c * gb
        gy2 = c**2 * x2 * gd + c * ga
        gx = a * g + gxy * y + 2 * gx2 * x
        gy = b * g + gxy * x + 2 * gy2 * y
        return lk.unbroadcast(gx, x.shape), lk.unbroadcast(gy, y.shape)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), rng.uniform(-0.5, 0.5, (4, 3)), rng.uniform(-0.5, 0.5, (4, 3)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(c=0.5), rng.uniform(-0.5, 0.5, (2, 3, 5)), rng.uniform(-0.5, 0.5, 5))
        yield lk.Example(cls(c=2.0), rng.uniform(-0.4, 0.4, 2), rng.uniform(-0.4, 0.4, 2))


class RotationFrom6D(lk.Function):
    """A rotation matrix from the continuous six-number representation."""

    signature = "x: ... 6"

    def forward(self, inputs):
        (x,) = inputs
        a1, a2 = x[..., :3], x[..., 3:]
        n1 = np.linalg.norm(a1, axis=-1, keepdims=True)
        b1 = a1 / n1
        overlap = dot(b1, a2)
        rest = a2 - overlap * b1
        n2 = np.linalg.norm(rest, axis=-1, keepdims=True)
        b2 = rest / n2
        b3 = np.cross(b1, b2)
        self.frame = b1, b2, n1, n2, overlap
        return np.stack((b1, b2, b3), axis=-2)

    def backward(self, inputs, grad_outputs):
        a2 = inputs[0][..., 3:]
        b1, b2, n1, n2, overlap = self.frame
        g1, g2, g3 = np.moveaxis(grad_outputs[0], -2, 0)
        g1 = g1 + np.cross(b2, g3)
        g2 = g2 + np.cross(g3, b1)
        grest = (g2 - b2 * dot(g2, b2)) / n2
        goverlap = -dot(grest, b1)
        g1 = g1 - overlap * grest + goverlap * a2
        return np.concatenate([(g1 - b1 * dot(g1, b1)) / n1, grest + goverlap * b1], axis=-1)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), rng.normal(size=(4, 6)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(), rng.normal(size=6))
        yield lk.Example(cls(), rng.normal(size=(2, 5, 6)))


class RotationFrom6DFlippedCross(RotationFrom6D):
    """One cross product has its factors in the wrong order."""

    mistake = Mistake("flipped", through=("b3 = np.cross(b1, b2)", "np.stack((b1, b2, b3)"))

    def backward(self, inputs, grad_outputs):
        a2 = inputs[0][..., 3:]
        b1, b2, n1, n2, overlap = self.frame
        g1, g2, g3 = np.moveaxis(grad_outputs[0], -2, 0)
        g1 = g1 + np.cross(b2, g3)
        g2 = g2 + np.cross(b1, g3)
        grest = (g2 - b2 * dot(g2, b2)) / n2
        goverlap = -dot(grest, b1)
        g1 = g1 - overlap * grest + goverlap * a2
        return np.concatenate([(g1 - b1 * dot(g1, b1)) / n1, grest + goverlap * b1], axis=-1)


@dataclass
class EquivariantCoordinateUpdate(lk.Function):
    """The coordinate update of an E(n)-equivariant graph network."""

    aggregate: str = "mean"
    signature = "pos: nodes dim, h: nodes f, edges: int[nodes] 2 e, w_node: f, w_dist:"

    def forward(self, inputs):
        pos, h, edges, w_node, w_dist = inputs
        row, col = edges
        rel = pos[row] - pos[col]
        radial = np.sum(rel**2, axis=1)
        strength = np.tanh((h[row] + h[col]) @ w_node + w_dist * radial)
        shift = np.zeros_like(pos)
        np.add.at(shift, row, rel * strength[:, None])
        if self.aggregate == "mean":
            shift /= np.maximum(np.bincount(row, minlength=len(pos)), 1)[:, None]
        return pos + shift

    def backward(self, inputs, grad_outputs):
        pos, h, (row, col), w_node, w_dist = inputs
        (gy,) = grad_outputs
        rel, pair = pos[row] - pos[col], h[row] + h[col]
        radial = np.sum(rel**2, axis=1)
        strength = np.tanh(pair @ w_node + w_dist * radial)
        gmessage = gy[row]
        if self.aggregate == "mean":
            gmessage = gmessage / np.bincount(row)[row, None]
        gpre = (gmessage * rel).sum(1) * (1 - strength**2)
        grel = gmessage * strength[:, None] + 2 * w_dist * gpre[:, None] * rel
        gpos, gh = gy.copy(), np.zeros_like(h)
        np.add.at(gpos, row, grel)
        np.subtract.at(gpos, col, grel)
        for end in (row, col):
            np.add.at(gh, end, np.outer(gpre, w_node))
        return gpos, gh, None, gpre @ pair, np.asarray(gpre @ radial)

    @classmethod
    def examples(cls, rng):
        edges = np.array([[0, 0, 1, 2, 3, 3], [1, 2, 0, 3, 1, 2]])
        yield lk.Example(
            cls(),
            rng.normal(size=(4, 3)),
            rng.normal(size=(4, 2)),
            edges,
            0.4 * rng.normal(size=2),
            np.array(-0.15),
        )

    @classmethod
    def elsewhere(cls, rng):
        edges = rng.integers(0, 6, (2, 9))
        yield lk.Example(
            cls(aggregate="sum"),
            rng.normal(size=(6, 2)),
            rng.normal(size=(6, 3)),
            edges,
            0.4 * rng.normal(size=3),
            np.array(0.2),
        )
        edges = np.array([[0, 1, 1], [4, 2, 3]])
        yield lk.Example(
            cls(),
            rng.normal(size=(5, 3)),
            rng.normal(size=(5, 4)),
            edges,
            0.4 * rng.normal(size=4),
            np.array(0.1),
        )


class EquivariantCoordinateUpdateFixedDistance(EquivariantCoordinateUpdate):
    """The positions get nothing from the squared distances."""

    mistake = Mistake(
        "missing", through=("radial = np.sum(rel**2", "strength = np.tanh(", "np.add.at(shift, row")
    )

    def backward(self, inputs, grad_outputs):
        pos, h, (row, col), w_node, w_dist = inputs
        (gy,) = grad_outputs
        rel, pair = pos[row] - pos[col], h[row] + h[col]
        radial = np.sum(rel**2, axis=1)
        strength = np.tanh(pair @ w_node + w_dist * radial)
        gmessage = gy[row]
        if self.aggregate == "mean":
            gmessage = gmessage / np.bincount(row)[row, None]
        gpre = (gmessage * rel).sum(1) * (1 - strength**2)
        grel = gmessage * strength[:, None]
        gpos, gh = gy.copy(), np.zeros_like(h)
        np.add.at(gpos, row, grel)
        np.subtract.at(gpos, col, grel)
        for end in (row, col):
            np.add.at(gh, end, np.outer(gpre, w_node))
        return gpos, gh, None, gpre @ pair, np.asarray(gpre @ radial)


@dataclass
class VolumeRendering(lk.Function):
    """NeRF's compositing of samples along rays into a colour and a depth."""

    background: float | None = 1.0
    signature = "density: ... s, rgb: ... s c, bounds: ... edges"

    def forward(self, inputs):
        density, rgb, bounds = inputs
        self.deltas = np.diff(bounds, axis=-1)
        self.mids = 0.5 * (bounds[..., 1:] + bounds[..., :-1])
        self.alpha = 1 - np.exp(-density * self.deltas)
        clear = np.concatenate([np.ones_like(density[..., :1]), 1 - self.alpha[..., :-1]], -1)
        self.transmittance = np.cumprod(clear, axis=-1)
        weights = self.alpha * self.transmittance
        colour = np.sum(weights[..., None] * rgb, axis=-2)
        if self.background is not None:
            opacity = weights.sum(axis=-1, keepdims=True)
            colour = colour + self.background * (1 - opacity)
        return colour, np.sum(weights * self.mids, axis=-1)

    def backward(self, inputs, grad_outputs):
        density, rgb, bounds = inputs
        gcolour, gdepth = grad_outputs
        weights = self.alpha * self.transmittance
        gweights = (gcolour[..., None, :] * rgb).sum(-1) + gdepth[..., None] * self.mids
        if self.background is not None:
            gweights -= self.background * gcolour.sum(-1, keepdims=True)
        running = np.cumsum(gweights * weights, axis=-1)
        behind = running[..., -1:] - running
        goptical = gweights * self.transmittance * (1 - self.alpha) - behind
        gmids = gdepth[..., None] * weights
        gbounds = np.zeros_like(bounds)
        gbounds[..., 1:] += 0.5 * gmids + goptical * density
        gbounds[..., :-1] += 0.5 * gmids - goptical * density
        return goptical * self.deltas, weights[..., None] * gcolour[..., None, :], gbounds

    @classmethod
    def examples(cls, rng):
        yield lk.Example(
            cls(),
            rng.uniform(0.1, 2, (2, 4)),
            rng.uniform(0, 1, (2, 4, 3)),
            rng.uniform(0.1, 0.6, (2, 5)).cumsum(-1),
        )

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(
            cls(background=None),
            rng.uniform(0.1, 2, 6),
            rng.uniform(0, 1, (6, 1)),
            rng.uniform(0.1, 0.6, 7).cumsum(),
        )
        yield lk.Example(
            cls(background=0.5),
            rng.uniform(0.1, 2, (2, 2, 3)),
            rng.uniform(0, 1, (2, 2, 3, 4)),
            rng.uniform(0.1, 0.6, (2, 2, 4)).cumsum(-1),
        )


class VolumeRenderingWithoutOcclusion(VolumeRendering):
    """The transmittance is taken for a constant."""

    mistake = Mistake(
        "missing",
        through=(
            "clear = np.concatenate(",
            "self.transmittance = np.cumprod(",
            "weights = self.alpha * self.transmittance",
        ),
    )

    def backward(self, inputs, grad_outputs):
        density, rgb, bounds = inputs
        gcolour, gdepth = grad_outputs
        weights = self.alpha * self.transmittance
        gweights = (gcolour[..., None, :] * rgb).sum(-1) + gdepth[..., None] * self.mids
        if self.background is not None:
            gweights -= self.background * gcolour.sum(-1, keepdims=True)
        goptical = gweights * self.transmittance * (1 - self.alpha)
        gmids = gdepth[..., None] * weights
        gbounds = np.zeros_like(bounds)
        gbounds[..., 1:] += 0.5 * gmids + goptical * density
        gbounds[..., :-1] += 0.5 * gmids - goptical * density
        return goptical * self.deltas, weights[..., None] * gcolour[..., None, :], gbounds


class SpectralConvolution(lk.Function):
    """A Fourier neural operator's mixing of channels in the lowest modes."""

    signature = "x: b i n, real: i o modes, imag: i o modes"

    def forward(self, inputs):
        x, real, imag = inputs
        modes = real.shape[-1]
        self.spectrum = np.fft.rfft(x)[..., :modes]
        mixed = np.einsum("bim,iom->bom", self.spectrum, real + 1j * imag)
        return np.fft.irfft(mixed, n=x.shape[-1])

    def backward(self, inputs, grad_outputs):
        x, real, imag = inputs
        n, modes = x.shape[-1], real.shape[-1]
        g = np.fft.rfft(grad_outputs[0])[..., :modes]
        gx = np.fft.irfft(np.einsum("bom,iom->bim", g, real - 1j * imag), n=n)
        k = np.arange(modes)
        copies = np.where((k == 0) | (2 * k == n), 1, 2)
        gw = np.einsum("bom,bim->iom", g, self.spectrum.conj()) * copies / n
        return gx, gw.real, gw.imag

    @classmethod
    def examples(cls, rng):
        yield lk.Example(
            cls(),
            rng.normal(size=(2, 2, 8)),
            rng.normal(size=(2, 3, 3)),
            rng.normal(size=(2, 3, 3)),
        )

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(
            cls(),
            rng.normal(size=(1, 3, 7)),
            rng.normal(size=(3, 2, 2)),
            rng.normal(size=(3, 2, 2)),
        )
        yield lk.Example(
            cls(),
            rng.normal(size=(3, 1, 6)),
            rng.normal(size=(1, 2, 4)),
            rng.normal(size=(1, 2, 4)),
        )


class RidgeRegressionHead(lk.Function):
    """The differentiable ridge-regression learner of few-shot classification."""

    def __init__(self, ways=3, scale=1.0):
        self.ways = ways
        self.scale = scale

    def forward(self, inputs):
        support, labels, query, log_lambda = inputs
        targets = np.eye(self.ways)[labels]
        gram = support @ support.T
        self.system = gram + np.exp(log_lambda) * np.eye(len(support))
        self.dual = np.linalg.solve(self.system, targets)
        weights = support.T @ self.dual
        return self.scale * query @ weights

    def backward(self, inputs, grad_outputs):
        support, _, query, log_lambda = inputs
        g = self.scale * grad_outputs[0]
        gweights = query.T @ g
        gsystem = -np.linalg.solve(self.system, support @ gweights) @ self.dual.T
        gsupport = self.dual @ gweights.T + (gsystem + gsystem.T) @ support
        glambda = np.asarray(np.trace(gsystem) * np.exp(log_lambda))
        return gsupport, None, g @ self.dual.T @ support, glambda

    @classmethod
    def examples(cls, rng):
        yield lk.Example(
            cls(),
            rng.normal(size=(4, 5)),
            np.array([0, 1, 2, 1]),
            rng.normal(size=(2, 5)),
            np.array(0.0),
        )

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(
            cls(ways=2, scale=3.0),
            rng.normal(size=(6, 3)),
            np.arange(6) % 2,
            rng.normal(size=(4, 3)),
            np.array(-0.5),
        )
        yield lk.Example(
            cls(ways=5),
            rng.normal(size=(5, 7)),
            rng.permutation(5),
            rng.normal(size=(1, 7)),
            np.array(1.0),
        )


class RidgeRegressionHeadFixedGram(RidgeRegressionHead):
    """The support set gets nothing from its Gram matrix."""

    mistake = Mistake(
        "missing",
        through=(
            "gram = support @ support.T",
            "self.system = gram +",
            "self.dual = np.linalg.solve(",
        ),
    )

    def backward(self, inputs, grad_outputs):
        support, _, query, log_lambda = inputs
        g = self.scale * grad_outputs[0]
        gweights = query.T @ g
        gsystem = -np.linalg.solve(self.system, support @ gweights) @ self.dual.T
        gsupport = self.dual @ gweights.T
        glambda = np.asarray(np.trace(gsystem) * np.exp(log_lambda))
        return gsupport, None, g @ self.dual.T @ support, glambda


@dataclass
class BesselBasis(lk.Function):
    """DimeNet's radial Bessel basis, under a polynomial cut-off envelope."""

    cutoff: float = 5.0
    p: int = 6
    signature = "distance: ..., frequencies: n"

    def envelope(self, d):
        p = self.p
        a, b, c = -(p + 1) * (p + 2) / 2, p * (p + 2), -p * (p + 1) / 2
        return (1 / d + a * d ** (p - 1) + b * d**p + c * d ** (p + 1)) * (d < 1)

    def forward(self, inputs):
        distance, frequencies = inputs
        d = distance[..., None] / self.cutoff
        return self.envelope(d) * self.xp.sin(frequencies * d)

    def backward(self, inputs, grad_outputs):
        distance, frequencies = inputs
        (gy,) = grad_outputs
        p = self.p
        d = distance[..., None] / self.cutoff
        a, b, c = -(p + 1) * (p + 2) / 2, p * (p + 2), -p * (p + 1) / 2
        slope = -1 / d**2 + a * (p - 1) * d ** (p - 2) + b * p * d ** (p - 1) + c * (p + 1) * d**p
        gphase = gy * self.envelope(d) * self.xp.cos(frequencies * d)
        gd = gphase * frequencies + gy * slope * (d < 1) * self.xp.sin(frequencies * d)
        return gd.sum(-1) / self.cutoff, lk.unbroadcast(gphase * d, frequencies.shape)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), rng.uniform(0.8, 5.5, 6), np.pi * np.arange(1, 4))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(
            cls(cutoff=3.0, p=3), rng.uniform(0.8, 3.5, (3, 4)), np.pi * np.arange(1, 6)
        )
        yield lk.Example(cls(p=5), rng.uniform(0.8, 4, 2), rng.uniform(2, 8, 2))


@dataclass
class VICRegLoss(lk.Function):
    """The variance-invariance-covariance loss of self-supervised learning."""

    invariance: float = 25.0
    variance: float = 25.0
    covariance: float = 1.0
    signature = "za: n d, zb: n d"

    def forward(self, inputs):
        za, zb = inputs
        n, d = za.shape
        loss = self.invariance * np.mean((za - zb) ** 2)
        for z in (za, zb):
            std = np.sqrt(z.var(axis=0, ddof=1) + 1e-4)
            loss += self.variance * np.mean(np.maximum(0, 1 - std)) / 2
            centred = z - z.mean(axis=0)
            cov = centred.T @ centred / (n - 1)
            off_diagonal = cov - np.diag(np.diag(cov))
            loss += self.covariance * np.sum(off_diagonal**2) / d
        return loss

    def backward(self, inputs, grad_outputs):
        za, zb = inputs
        (g,) = grad_outputs
        n, d = za.shape
        pull = 2 * self.invariance * (za - zb) / za.size
        grads = []
        for z, gz in ((za, pull), (zb, -pull)):
            centred = z - z.mean(axis=0)
            cov = centred.T @ centred / (n - 1)
            std = np.sqrt(np.diag(cov) + 1e-4)
            np.fill_diagonal(cov, 0)
            spread = self.variance * (std < 1) * centred / (2 * d * (n - 1) * std)
            decorrelate = 4 * self.covariance * centred @ cov / (d * (n - 1))
            grads.append(g * (gz - spread + decorrelate))
        return tuple(grads)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), 0.9 * rng.normal(size=(5, 3)), 0.9 * rng.normal(size=(5, 3)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(
            cls(invariance=1.0, variance=2.0, covariance=0.5),
            rng.normal(size=(4, 6)),
            rng.normal(size=(4, 6)),
        )
        yield lk.Example(cls(covariance=10.0), rng.normal(size=(8, 2)), rng.normal(size=(8, 2)))


class VICRegLossHalfCovariance(VICRegLoss):
    """The covariance's term counts only one of its two factors."""

    mistake = Mistake(
        "scaled",
        through=(
            "centred = z - z.mean(",
            "cov = centred.T @ centred",
            "off_diagonal = cov -",
            "loss += self.covariance *",
        ),
    )

    def backward(self, inputs, grad_outputs):
        za, zb = inputs
        (g,) = grad_outputs
        n, d = za.shape
        pull = 2 * self.invariance * (za - zb) / za.size
        grads = []
        for z, gz in ((za, pull), (zb, -pull)):
            centred = z - z.mean(axis=0)
            cov = centred.T @ centred / (n - 1)
            std = np.sqrt(np.diag(cov) + 1e-4)
            np.fill_diagonal(cov, 0)
            spread = self.variance * (std < 1) * centred / (2 * d * (n - 1) * std)
            decorrelate = 2 * self.covariance * centred @ cov / (d * (n - 1))
            grads.append(g * (gz - spread + decorrelate))
        return tuple(grads)


@dataclass
class SinkhornPermutation(lk.Function):
    """A soft permutation matrix from Sinkhorn iterations in log space."""

    temperature: float = 1.0
    iterations: int = 4

    def forward(self, inputs):
        log_alpha = inputs[0] / self.temperature
        self.history = []
        for _ in range(self.iterations):
            for axis in (-1, -2):
                log_alpha = log_alpha - logsumexp(log_alpha, axis)
                self.history.append((axis, log_alpha))
        return np.exp(log_alpha)

    def backward(self, inputs, grad_outputs):
        g = grad_outputs[0] * np.exp(self.history[-1][1])
        for axis, log_alpha in reversed(self.history):
            g = g - np.exp(log_alpha) * g.sum(axis=axis, keepdims=True)
        return g / self.temperature

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), rng.normal(size=(2, 3, 3)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(temperature=0.5, iterations=10), rng.normal(size=(5, 5)))
        yield lk.Example(cls(iterations=1), rng.normal(size=(2, 1, 4, 4)))


@dataclass
class CoxPartialLikelihood(lk.Function):
    """DeepSurv's negative Cox partial log-likelihood, for censored times without ties."""

    average: bool = True
    signature = "risk: n, days: int n, observed: bool n"

    def forward(self, inputs):
        risk, days, observed = inputs
        order = np.argsort(days)[::-1]
        risk, observed = risk[order], observed[order]
        peak = risk.max()
        log_at_risk = np.log(np.exp(risk - peak).cumsum()) + peak
        terms = (risk - log_at_risk)[observed]
        return -terms.mean() if self.average else -terms.sum()

    def backward(self, inputs, grad_outputs):
        risk, days, observed = inputs
        (g,) = grad_outputs
        order = np.argsort(days)[::-1]
        hazard, events = np.exp(risk[order] - risk.max()), observed[order]
        exposure = np.cumsum((events / hazard.cumsum())[::-1])[::-1]
        grisk = np.empty_like(risk)
        grisk[order] = hazard * exposure - events
        return g * grisk / (events.sum() if self.average else 1), None, None

    @classmethod
    def examples(cls, rng):
        yield lk.Example(
            cls(), rng.normal(size=6), 30 * rng.permutation(6) + 5, np.arange(6) % 3 > 0
        )

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(
            cls(average=False),
            rng.normal(size=9),
            7 * rng.permutation(9) + 1,
            np.arange(9) % 2 == 0,
        )
        yield lk.Example(
            cls(), rng.normal(size=4), np.array([12, 3, 40, 25]), np.ones(4, dtype=bool)
        )
