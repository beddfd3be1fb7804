"""Layers for 3D geometry and manifolds."""

import numpy as np

import layerkit as lk
from tests.paper_layers.seventh._common import normals, sigmoid


def _quaternion_to_matrix(q):
    w, x, y, z = q / np.linalg.norm(q)
    return np.array(
        [
            [1 - 2 * (y * y + z * z), 2 * (x * y - z * w), 2 * (x * z + y * w)],
            [2 * (x * y + z * w), 1 - 2 * (x * x + z * z), 2 * (y * z - x * w)],
            [2 * (x * z - y * w), 2 * (y * z + x * w), 1 - 2 * (x * x + y * y)],
        ]
    )


class GeometricVectorPerceptron(lk.Function):
    """The geometric vector perceptron, with optional vector gating (Jing et al., 2021)."""

    def __init__(self, eps=1e-8):
        self.eps = eps

    def _norm(self, v):
        return np.sqrt(np.clip(np.sum(v * v, axis=-1), self.eps, None))

    def forward(self, inputs):
        s, v, w_h, w_mu, w_m = inputs[:5]
        v_h = w_h @ v
        v_mu = w_mu @ v_h
        s_m = np.concatenate((s, self._norm(v_h)), axis=-1) @ w_m
        gate = s_m @ inputs[5] if len(inputs) > 5 else self._norm(v_mu)
        return s_m * (s_m > 0), sigmoid(gate)[..., None] * v_mu

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (4, 3), (4, 2, 3), (3, 2), (2, 3), (6, 4)))

    @classmethod
    def elsewhere(cls, rng):
        arrays = normals(rng, (2, 3, 2), (2, 3, 4, 3), (5, 4), (3, 5), (7, 2), (2, 3), scale=0.7)
        yield lk.Example(cls(1e-4), *arrays)
        yield lk.Example(cls(1e-6), *normals(rng, 5, (3, 3), (2, 3), (4, 2), (7, 3)))


class ReprojectionLoss(lk.Function):
    """The geometric reprojection loss for camera pose regression (Kendall and Cipolla, 2017)."""

    signature = "position: 3, quaternion: 4, points: n 3, pixels: n 2"

    def __init__(self, focal=1.0, centre=(0.0, 0.0), order=1):
        self.intrinsics = np.array([[focal, 0, centre[0]], [0, focal, centre[1]], [0, 0, 1]])
        self.order = order

    def forward(self, inputs):
        position, quaternion, points, pixels = inputs
        extrinsics = np.column_stack([_quaternion_to_matrix(quaternion), position])
        homogeneous = np.c_[points, np.ones(len(points))]
        projected = (self.intrinsics @ extrinsics @ homogeneous.T).T
        visible = projected[:, 2] > 0.1
        uv = projected[visible, :2] / projected[visible, 2:]
        return np.linalg.norm(uv - pixels[visible], ord=self.order, axis=1).mean()

    @staticmethod
    def _scene(rng, n, behind=0):
        position, quaternion = normals(rng, 3, 4, scale=0.1)
        quaternion[0] += 1
        points = rng.uniform([-1, -1, 3], [1, 1, 6], (n, 3))
        points[:behind, 2] *= -1
        return position, quaternion, points, rng.normal(size=(n, 2))

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *cls._scene(rng, 5))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(2.5, (0.5, 0.4), order=2), *cls._scene(rng, 8, behind=2))
        yield lk.Example(cls(focal=0.7), *cls._scene(rng, 3))


class BiMapReEig(lk.Function):
    """Bilinear mapping and eigenvalue rectification from SPDNet (Huang and Van Gool, 2017)."""

    signature = "x: batch n n, w: m n"

    def __init__(self, threshold=0.5):
        self.threshold = threshold

    def forward(self, inputs):
        x, w = inputs
        y = w @ x @ w.T
        y = 0.5 * (y + y.transpose(0, 2, 1))
        eigvals, eigvecs = np.linalg.eigh(y)
        rectified = np.maximum(eigvals, self.threshold)
        return np.einsum("bij,bj,bkj->bik", eigvecs, rectified, eigvecs)

    @staticmethod
    def _data(rng, batch, n, m):
        a = rng.normal(size=(batch, n, n + 2))
        q, _ = np.linalg.qr(rng.normal(size=(n, m)))
        return a @ a.transpose(0, 2, 1) / n, q.T.copy()

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *cls._data(rng, 2, 4, 3))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(threshold=1.0), *cls._data(rng, 1, 6, 4))
        yield lk.Example(cls(threshold=1e-4), *cls._data(rng, 3, 3, 2))


class IntegratedPositionalEncoding(lk.Function):
    """The integrated positional encoding of conical frustums, Mip-NeRF (Barron et al., 2021)."""

    def __init__(self, radius=0.05, min_deg=0, max_deg=2):
        self.radius = radius
        self.min_deg = min_deg
        self.max_deg = max_deg

    def forward(self, inputs):
        origins, directions, t = inputs
        mid = (t[..., 1:] + t[..., :-1]) / 2
        half = (t[..., 1:] - t[..., :-1]) / 2
        denom = 3 * mid**2 + half**2
        t_mean = mid + 2 * mid * half**2 / denom
        t_var = half**2 / 3 - 4 / 15 * half**4 * (12 * mid**2 - half**2) / denom**2
        r_var = self.radius**2 * (mid**2 / 4 + 5 / 12 * half**2 - 4 / 15 * half**4 / denom)

        d = directions[..., None, :]
        mean = origins[..., None, :] + t_mean[..., None] * d
        across = 1 - d**2 / np.sum(d**2, axis=-1, keepdims=True)
        var = t_var[..., None] * d**2 + r_var[..., None] * across

        basis = np.kron(2.0 ** np.arange(self.min_deg, self.max_deg), np.eye(3))
        angle = mean @ basis
        damping = np.exp(-0.5 * var @ basis**2)
        return np.concatenate([damping * f(angle) for f in (np.sin, np.cos)], axis=-1)

    @staticmethod
    def _rays(rng, shape, samples):
        t = 1 + rng.uniform(0.1, 0.5, (*shape, samples + 1)).cumsum(axis=-1)
        return *normals(rng, (*shape, 3), (*shape, 3)), t

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *cls._rays(rng, (2,), 3))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(0.01, 1, 4), *cls._rays(rng, (2, 2), 2))
        yield lk.Example(cls(0.2, max_deg=1), *cls._rays(rng, (), 5))
