"""Layers for points, rotations and fields."""

import itertools
from dataclasses import dataclass

import numpy as np

import layerkit as lk
from tests.paper_layers.ninth._common import normals


@dataclass
class KernelPointConv(lk.Function):
    """Rigid kernel point convolution, KPConv (Thomas et al., 2019)."""

    radius: float = 1.5
    extent: float = 1.0
    influence: str = "linear"
    signature = "points: n 3, features: n c, kernel_points: k 3, weights: k c o"

    def forward(self, inputs):
        points, features, kernel_points, weights = inputs
        offsets = points[None, :, :] - points[:, None, :]
        near = np.sum(offsets**2, axis=-1) <= self.radius**2
        d2 = np.sum((offsets[:, :, None, :] - kernel_points) ** 2, axis=-1)
        if self.influence == "linear":
            h = np.clip(1 - np.sqrt(d2) / self.extent, 0, None)
        else:
            h = np.exp(-d2 / (2 * (0.3 * self.extent) ** 2))
        h = h * near[..., None]
        return np.einsum("ijk,jc,kco->io", h, features, weights, optimize=True)

    @classmethod
    def _inputs(cls, rng, n, c, k, o):
        points, kernel_points = normals(rng, (n, 3), (k, 3), scale=0.5)
        return points, rng.normal(size=(n, c)), kernel_points, rng.normal(size=(k, c, o))

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *cls._inputs(rng, 5, 2, 3, 2))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(radius=1.0, extent=1.4), *cls._inputs(rng, 7, 3, 2, 4))
        yield lk.Example(cls(2.0, 2.0, "gaussian"), *cls._inputs(rng, 4, 1, 5, 3))


class FeaturePropagation(lk.Function):
    """Inverse-distance feature propagation of PointNet++ (Qi et al., 2017)."""

    def __init__(self, k=3, power=2):
        self.k = k
        self.power = power

    def forward(self, inputs):
        dense, sparse, features = inputs
        dist = np.linalg.norm(dense[:, :, None] - sparse[:, None], axis=-1)
        idx = np.argsort(dist, axis=-1)[..., : self.k]
        weight = 1.0 / (np.take_along_axis(dist, idx, axis=-1) ** self.power + 1e-8)
        weight /= weight.sum(-1, keepdims=True)
        batch = np.arange(len(dense))[:, None, None]
        return (features[batch, idx] * weight[..., None]).sum(axis=2)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (2, 5, 3), (2, 4, 3), (2, 4, 2)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(k=2, power=1), *normals(rng, (1, 7, 2), (1, 5, 2), (1, 5, 4)))
        yield lk.Example(cls(k=4), *normals(rng, (3, 2, 3), (3, 6, 3), (3, 6, 1)))


class SymmetricOrthogonalisation(lk.Function):
    """Nine numbers to a rotation by the SVD (Levinson et al., 2020)."""

    signature = "x: ... 9"

    def __init__(self, special=True):
        self.special = special

    def forward(self, inputs):
        (x,) = inputs
        m = x.reshape(*x.shape[:-1], 3, 3)
        u, _, vt = np.linalg.svd(m)
        if self.special:
            det = np.linalg.det(u @ vt)
            vt = np.concatenate([vt[..., :2, :], vt[..., 2:, :] * det[..., None, None]], axis=-2)
        return u @ vt

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), rng.normal(size=(3, 9)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(), rng.normal(size=(2, 2, 9)))
        yield lk.Example(cls(special=False), rng.normal(size=(5, 9)))


class HashGridEncoding(lk.Function):
    """The multiresolution hash encoding of Instant NGP (Mueller et al., 2022)."""

    PRIMES = (1, 2654435761, 805459861)

    def __init__(self, base_resolution=2, growth=1.5):
        self.base_resolution = base_resolution
        self.growth = growth

    def forward(self, inputs):
        x, tables = inputs
        n, dim = x.shape
        levels, size, _ = tables.shape
        encoded = []
        for level in range(levels):
            scaled = x * int(self.base_resolution * self.growth**level)
            cell = np.floor(scaled).astype(np.int64)
            frac = scaled - cell
            feature = 0.0
            for corner in itertools.product((0, 1), repeat=dim):
                slot = np.zeros(n, dtype=np.int64)
                for d in range(dim):
                    slot ^= (cell[:, d] + corner[d]) * self.PRIMES[d]
                weight = np.prod(np.where(corner, frac, 1 - frac), axis=1)
                feature = feature + weight[:, None] * tables[level, slot % size]
            encoded.append(feature)
        return np.concatenate(encoded, axis=1)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), rng.random((4, 2)), rng.normal(size=(2, 8, 2)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(3, 2.0), rng.random((3, 3)), rng.normal(size=(3, 16, 1)))
        yield lk.Example(cls(4, 1.3), rng.random((6, 1)), rng.normal(size=(4, 5, 3)))
