"""Steps of normalising flows. Each returns its output and the log-determinant."""

import numpy as np

import layerkit as lk
from tests.paper_layers.third._maths import normals, softmax, softplus


class RationalQuadraticSpline(lk.Function):
    """Neural spline flows: a monotone rational-quadratic map, with identity tails."""

    def __init__(self, bound=3.0, min_size=1e-3):
        self.bound = bound
        self.min_size = min_size

    def knots(self, raw):
        sizes = self.min_size + (1 - self.min_size * raw.shape[-1]) * softmax(raw)
        edges = np.pad(np.cumsum(sizes, -1), [(0, 0)] * (raw.ndim - 1) + [(1, 0)])
        edges = self.bound * (2 * edges - 1)
        edges[..., -1] = self.bound
        return edges, np.diff(edges)

    def forward(self, inputs):
        x, raw_widths, raw_heights, raw_slopes = inputs
        xs, widths = self.knots(raw_widths)
        ys, heights = self.knots(raw_heights)
        slopes = np.ones(xs.shape)
        slopes[..., 1:-1] = softplus(raw_slopes) + 1e-3
        inside = np.abs(x) < self.bound
        safe = np.where(inside, x, 0.0)
        index = np.sum(safe[..., None] >= xs, axis=-1, keepdims=True) - 1

        def pick(table):
            return np.take_along_axis(table, index, -1)[..., 0]

        w, h, d0, d1 = pick(widths), pick(heights), pick(slopes), pick(slopes[..., 1:])
        s = h / w
        t = (safe - pick(xs)) / w
        mix = t * (1 - t)
        denominator = s + (d0 + d1 - 2 * s) * mix
        y = pick(ys) + h * (s * t**2 + d0 * mix) / denominator
        slope = s**2 * (d1 * t**2 + 2 * s * mix + d0 * (1 - t) ** 2) / denominator**2
        return np.where(inside, y, x), np.where(inside, np.log(slope), 0).sum(-1)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (3, 2), (3, 2, 4), (3, 2, 4), (3, 2, 3)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(1.0, 0.01), *normals(rng, (2, 5), (2, 5, 3), (2, 5, 3), (2, 5, 2)))
        yield lk.Example(cls(), *normals(rng, 4, (4, 7), (4, 7), (4, 6)))


class RadialFlow(lk.Function):
    """A radial flow, which contracts or expands space around one point."""

    signature = "z: ... d, centre: d, log_alpha:, raw_beta:"

    def forward(self, inputs):
        z, centre, log_alpha, raw_beta = inputs
        xp = self.xp
        alpha = xp.exp(log_alpha)
        beta = xp.log1p(xp.exp(raw_beta)) - alpha
        r = xp.linalg.norm(z - centre, axis=-1)
        bh = beta / (alpha + r)
        logdet = (centre.size - 1) * xp.log1p(bh) + xp.log1p(bh - bh * r / (alpha + r))
        return z + bh[..., None] * (z - centre), logdet

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (4, 3), 3, (), ()))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(), *normals(rng, (2, 3, 5), 5, (), ()))
        yield lk.Example(cls(), *normals(rng, (7, 2), 2, (), ()))


class MaskedAutoregressiveSampler(lk.Function):
    """MAF from noise to data: one pass of a masked network for each coordinate."""

    signature = "u: batch d, w_in: d h, w_shift: h d, w_scale: h d"

    def forward(self, inputs):
        u, w_in, w_shift, w_scale = inputs
        d, h = w_in.shape
        degree = np.arange(h) % max(d - 1, 1)
        w_in = w_in * (np.arange(d)[:, None] <= degree)
        visible = degree[:, None] < np.arange(d)
        x = np.zeros_like(u)
        logdet = np.zeros(len(u))
        for i in range(d):
            hidden = np.tanh(x @ w_in) * visible[:, i]
            log_scale = hidden @ w_scale[:, i]
            x[:, i] = u[:, i] * np.exp(log_scale) + hidden @ w_shift[:, i]
            logdet += log_scale
        return x, logdet

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (2, 3), (3, 4), (4, 3)), rng.normal(0, 0.3, (4, 3)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(), *normals(rng, (4, 5), (5, 7), (7, 5)), rng.normal(0, 0.3, (7, 5)))


class SylvesterFlow(lk.Function):
    """An orthogonal Sylvester flow: z + Q R₁ tanh(R₂ Qᵀ z + b), with triangular R₁ and R₂."""

    signature = "z: batch d, basis: d m, r1: m m, r2: m m, b: m"

    @staticmethod
    def triangular(r):
        return np.triu(r, 1) + np.diag(np.tanh(np.diag(r)))

    def forward(self, inputs):
        z, basis, r1, r2, b = inputs
        q, _ = np.linalg.qr(basis)
        r1, r2 = self.triangular(r1), self.triangular(r2)
        h = np.tanh(z @ q @ r2.T + b)
        jacobian = 1 + (1 - h**2) * r1.diagonal() * r2.diagonal()
        return z + h @ (q @ r1).T, np.log(jacobian).sum(axis=1)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (3, 4), (4, 2), (2, 2), (2, 2), 2))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(), *normals(rng, (2, 6), (6, 5), (5, 5), (5, 5), 5))
        yield lk.Example(cls(), *normals(rng, (5, 3), (3, 3), (3, 3), (3, 3), 3))
