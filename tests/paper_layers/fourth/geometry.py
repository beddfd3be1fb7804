"""Rotations, point clouds, rendering and curved spaces."""

import numpy as np

import layerkit as lk

from ._common import l2_normalize, randn, softplus


class FrameAlignedPointError(lk.Function):
    """The FAPE loss of AlphaFold (Jumper et al., 2021), with frames from backbone atoms."""

    signature = "pred: residues 3 3, true: residues 3 3"

    def __init__(self, clamp=10.0, length_scale=10.0):
        self.clamp = clamp
        self.length_scale = length_scale

    @staticmethod
    def local_points(backbone):
        n, ca, c = backbone[:, 0], backbone[:, 1], backbone[:, 2]
        e1 = l2_normalize(c - ca)
        v2 = n - ca
        e2 = l2_normalize(v2 - e1 * np.sum(e1 * v2, axis=-1, keepdims=True))
        rotation = np.stack([e1, e2, np.cross(e1, e2)], axis=-1)
        return np.einsum("fji,fpj->fpi", rotation, backbone.reshape(1, -1, 3) - ca[:, None])

    def forward(self, inputs):
        pred, true = map(self.local_points, inputs)
        error = np.sqrt(np.square(pred - true).sum(-1) + 1e-4)
        if self.clamp is not None:
            error = np.minimum(error, self.clamp)
        return error.mean() / self.length_scale

    @classmethod
    def examples(cls, rng):
        return [lk.Example(cls(), *randn(rng, (4, 3, 3), (4, 3, 3), scale=3.0))]

    @classmethod
    def elsewhere(cls, rng):
        return [
            lk.Example(cls(None, 1.0), *randn(rng, (6, 3, 3), (6, 3, 3))),
            lk.Example(cls(2.5, 5.0), *randn(rng, (2, 3, 3), (2, 3, 3))),
        ]


class WeightedProcrustes(lk.Function):
    """The best rigid motion, as in "Deep Global Registration" (Choy et al., 2020)."""

    signature = "source: n d, target: n d, weights?: n"

    def forward(self, inputs):
        source, target, weights = inputs
        if weights is None:
            weights = np.ones(len(source))
        mu_s = np.average(source, axis=0, weights=weights)
        mu_t = np.average(target, axis=0, weights=weights)
        covariance = (target - mu_t).T @ (weights[:, None] * (source - mu_s)) / weights.sum()
        u, _, vt = np.linalg.svd(covariance)
        flip = np.eye(len(u))
        if np.linalg.det(u) * np.linalg.det(vt) < 0:
            flip[-1, -1] = -1
        rotation = u @ flip @ vt
        return rotation, mu_t - rotation @ mu_s

    @classmethod
    def examples(cls, rng):
        return [lk.Example(cls(), *randn(rng, (6, 3), (6, 3)), rng.uniform(0.3, 1, 6))]

    @classmethod
    def elsewhere(cls, rng):
        return [
            lk.Example(cls(), *randn(rng, (9, 3), (9, 3))),
            lk.Example(cls(), *randn(rng, (5, 2), (5, 2)), rng.uniform(0.3, 1, 5)),
        ]


class VolumeRendering(lk.Function):
    """Colour, depth and opacity along rays, from NeRF (Mildenhall et al., 2020)."""

    signature = "raw: ... samples 4, z: ... samples, rays_d: ... 3"

    def __init__(self, white_background=False, noise_std=0.0):
        self.white_background = white_background
        self.noise_std = noise_std

    def forward(self, inputs):
        raw, z, rays_d = inputs
        dists = np.diff(z, axis=-1)
        dists = np.concatenate([dists, dists[..., -1:]], axis=-1)
        dists = dists * np.linalg.norm(rays_d[..., None, :], axis=-1)
        rgb = 1 / (1 + np.exp(-raw[..., :3]))
        density = raw[..., 3]
        if self.noise_std > 0:
            density = density + self.noise_std * self.rng.standard_normal(density.shape)
        alpha = 1.0 - np.exp(-softplus(density) * dists)
        clear = np.concatenate([np.ones_like(alpha[..., :1]), 1.0 - alpha + 1e-10], axis=-1)
        weights = alpha * np.cumprod(clear, axis=-1)[..., :-1]
        colour = np.sum(weights[..., None] * rgb, axis=-2)
        opacity = weights.sum(-1)
        if self.white_background:
            colour += 1.0 - opacity[..., None]
        return colour, np.sum(weights * z, axis=-1), opacity

    @classmethod
    def examples(cls, rng):
        raw, rays_d = randn(rng, (3, 5, 4), (3, 3))
        return [lk.Example(cls(), raw, rng.uniform(0.1, 0.5, (3, 5)).cumsum(-1), rays_d)]

    @classmethod
    def elsewhere(cls, rng):
        raw, rays_d = randn(rng, (2, 2, 7, 4), (2, 2, 3))
        z = rng.uniform(0.1, 0.5, (2, 2, 7)).cumsum(-1)
        return [
            lk.Example(cls(white_background=True), raw, z, rays_d),
            lk.Example(cls(noise_std=0.3), raw[0], z[0], rays_d[0]),
        ]


class EdgeConv(lk.Function):
    """From "Dynamic Graph CNN for Learning on Point Clouds" (Wang et al., 2019)."""

    signature = "x: b n c, weight: c2 o, bias: o"

    def __init__(self, k=3):
        self.k = k

    def forward(self, inputs):
        x, weight, bias = inputs
        sq = (x**2).sum(axis=-1)
        distances = sq[:, :, None] - 2 * x @ x.transpose(0, 2, 1) + sq[:, None, :]
        idx = np.argpartition(distances, self.k - 1, axis=-1)[..., : self.k]
        neighbours = x[np.arange(x.shape[0])[:, None, None], idx]
        centre = np.repeat(x[:, :, None, :], self.k, axis=2)
        edge = np.concatenate((neighbours - centre, centre), axis=-1) @ weight + bias
        return np.maximum(edge, 0.2 * edge).max(axis=2)

    @classmethod
    def examples(cls, rng):
        return [lk.Example(cls(), *randn(rng, (2, 6, 3), (6, 4), 4))]

    @classmethod
    def elsewhere(cls, rng):
        return [
            lk.Example(cls(k=5), *randn(rng, (1, 9, 2), (4, 3), 3)),
            lk.Example(cls(k=2), *randn(rng, (3, 4, 4), (8, 2), 2)),
        ]


class MobiusLinear(lk.Function):
    """A Poincaré-ball linear layer, from "Hyperbolic Neural Networks" (Ganea et al., 2018)."""

    signature = "x: ... i, weight: o i, bias?: o"

    def __init__(self, c=1.0):
        self.c = c

    def mobius_add(self, x, y):
        c = self.c
        xy, x2, y2 = ((a * b).sum(-1, keepdims=True) for a, b in ((x, y), (x, x), (y, y)))
        return ((1 + 2 * c * xy + c * y2) * x + (1 - c * x2) * y) / (
            1 + 2 * c * xy + c**2 * x2 * y2
        )

    def forward(self, inputs):
        x, weight, bias = inputs
        xp = self.xp
        sqrt_c = self.c**0.5

        def norm(a):
            return xp.linalg.norm(a, axis=-1, keepdims=True).clip(1e-15)

        mx = x @ weight.T
        radius = xp.arctanh(xp.clip(sqrt_c * norm(x), None, 1 - 1e-5))
        y = xp.tanh(norm(mx) / norm(x) * radius) * mx / (sqrt_c * norm(mx))
        if bias is not None:
            y = self.mobius_add(y, xp.tanh(sqrt_c * norm(bias)) * bias / (sqrt_c * norm(bias)))
        limit = (1 - 1e-5) / sqrt_c
        return xp.where(norm(y) > limit, y / norm(y) * limit, y)

    @classmethod
    def examples(cls, rng):
        x = rng.uniform(-0.4, 0.4, (4, 3))
        return [lk.Example(cls(), x, *randn(rng, (2, 3), 2, scale=0.5))]

    @classmethod
    def elsewhere(cls, rng):
        return [
            lk.Example(
                cls(0.5), rng.uniform(-0.4, 0.4, (2, 3, 5)), *randn(rng, (4, 5), 4, scale=0.5)
            ),
            lk.Example(cls(2.0), rng.uniform(-0.3, 0.3, 2), rng.normal(size=(3, 2))),
        ]
