"""Layers and losses on points, rotations and positive definite matrices."""

import numpy as np

import layerkit as lk
from tests.paper_layers.third._maths import normals, unit


class WeightedProcrustes(lk.Function):
    """Deep global registration: the rigid motion that best aligns weighted pairs of points."""

    signature = "source: n d, target: n d, weights?: n"

    def forward(self, inputs):
        source, target, weights = inputs
        if weights is None:
            weights = np.ones(len(source))
        mu_s = np.average(source, axis=0, weights=weights)
        mu_t = np.average(target, axis=0, weights=weights)
        covariance = (target - mu_t).T @ (weights[:, None] * (source - mu_s))
        u, _, vt = np.linalg.svd(covariance)
        flip = np.eye(len(covariance))
        flip[-1, -1] = np.sign(np.linalg.det(u @ vt))
        rotation = u @ flip @ vt
        return rotation, mu_t - rotation @ mu_s

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (6, 3), (6, 3)), rng.uniform(0.2, 1, 6))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(), *normals(rng, (10, 3), (10, 3)))
        yield lk.Example(cls(), *normals(rng, (4, 2), (4, 2)), rng.uniform(0.2, 1, 4))


class ChamferDistance(lk.Function):
    """Point set generation: the mean distance from each point to the other cloud, both ways."""

    signature = "a: batch n d, b: batch m d"

    def __init__(self, squared=True):
        self.squared = squared

    def forward(self, inputs):
        a, b = inputs
        d = -2 * np.matmul(a, b.transpose((0, 2, 1)))
        d += np.sum(a**2, -1)[:, :, None]
        d += np.sum(b**2, -1)[:, None, :]
        if not self.squared:
            np.maximum(d, 1e-12, out=d)
            np.sqrt(d, out=d)
        return d.min(axis=2).mean(axis=1) + d.min(axis=1).mean(axis=1)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (2, 4, 3), (2, 5, 3)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(squared=False), *normals(rng, (3, 7, 2), (3, 4, 2)))
        yield lk.Example(cls(), *normals(rng, (1, 1, 5), (1, 6, 5)))


class KinematicChain(lk.Function):
    """SMPL's posing: axis-angle rotations composed down a tree, giving the joints' positions."""

    signature = "pose: j 3, rest: j 3"

    def __init__(self, parents=(-1, 0, 1)):
        self.parents = parents

    @staticmethod
    def rodrigues(r):
        theta = np.sqrt(r @ r + 1e-16)
        x, y, z = r / theta
        k = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])
        return np.eye(3) + np.sin(theta) * k + (1 - np.cos(theta)) * (k @ k)

    def forward(self, inputs):
        pose, rest = inputs
        world = []
        for joint, parent in enumerate(self.parents):
            local = np.eye(4)
            local[:3, :3] = self.rodrigues(pose[joint])
            local[:3, 3] = rest[joint] if parent < 0 else rest[joint] - rest[parent]
            world.append(local if parent < 0 else world[parent] @ local)
        return np.array(world)[:, :3, 3]

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (3, 3), (3, 3)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(parents=(-1, 0, 0, 1, 2, 4)), *normals(rng, (6, 3), (6, 3)))


class GaussianSplatProjection(lk.Function):
    """3D Gaussian splatting: each Gaussian's centre and inverse covariance on the screen."""

    signature = "means: n 3, quaternions: n 4, log_scales: n 3"

    def __init__(self, focal=2.0, blur=0.3):
        self.focal = focal
        self.blur = blur

    def forward(self, inputs):
        means, quaternions, log_scales = inputs
        q = unit(quaternions)
        w, v = q[:, 0, None, None], q[:, None, 1:]
        axes = np.eye(3)
        twice = 2 * np.cross(v, axes)
        rotated = axes + w * twice + np.cross(v, twice)  # row i is the image of axis i
        m = rotated * np.exp(log_scales)[:, :, None]
        depth = means[:, 2]
        jacobian = np.zeros((len(means), 2, 3))
        jacobian[:, 0, 0] = jacobian[:, 1, 1] = self.focal / depth
        jacobian[:, :, 2] = -self.focal * means[:, :2] / depth[:, None] ** 2
        t = jacobian @ m.mT
        conic = np.linalg.inv(t @ t.mT + self.blur * np.eye(2))
        return self.focal * means[:, :2] / means[:, 2:], conic

    @classmethod
    def _inputs(cls, rng, n):
        return rng.normal((0, 0, 4), 0.5, (n, 3)), rng.normal(size=(n, 4)), rng.random((n, 3))

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *cls._inputs(rng, 4))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(focal=5.0, blur=0.1), *cls._inputs(rng, 7))
        yield lk.Example(cls(), *cls._inputs(rng, 1))


class LogEuclideanPool(lk.Function):
    """SPDNet on a covariance: a bilinear map, a floor on the eigenvalues, and the matrix log."""

    signature = "x: ... n d, w: d k"

    def __init__(self, floor=1e-4):
        self.floor = floor

    def forward(self, inputs):
        x, w = inputs
        xp = self.xp
        x = x - x.mean(axis=-2, keepdims=True)
        covariance = xp.einsum("...ni,...nj->...ij", x, x) / (x.shape[-2] - 1)
        values, vectors = xp.linalg.eigh(w.T @ covariance @ w)
        logs = xp.log(xp.maximum(values, self.floor))
        return (vectors * logs[..., None, :]) @ xp.swapaxes(vectors, -1, -2)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (2, 8, 4), (4, 3)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(floor=0.5), *normals(rng, (12, 6), (6, 4)))
        yield lk.Example(cls(), *normals(rng, (2, 3, 5, 3), (3, 2)))
