"""Rotations, bodies, rendering and hyperbolic space."""

import numpy as np

import layerkit as lk

from ._common import randn, sigmoid, softmax, unit


class WeightedProcrustes(lk.Function):
    """The weighted rigid alignment of "Deep Global Registration" (Choy, Dong and Koltun, 2020)."""

    signature = "source: n 3, target: n 3, weights?: n"

    def forward(self, inputs):
        source, target, weights = inputs
        if weights is None:
            weights = np.ones(len(source))
        source_mean = np.average(source, axis=0, weights=weights)
        target_mean = np.average(target, axis=0, weights=weights)
        cov = (target - target_mean).T @ (weights[:, None] * (source - source_mean))
        u, _, vt = np.linalg.svd(cov / weights.sum())
        flip = np.eye(3)
        if np.linalg.det(u) * np.linalg.det(vt) < 0:
            flip[-1, -1] = -1
        rotation = u @ flip @ vt
        return rotation, target_mean - rotation @ source_mean

    @classmethod
    def examples(cls, rng):
        return [lk.Example(cls(), *randn(rng, (6, 3), (6, 3)), rng.uniform(0.3, 1, 6))]

    @classmethod
    def elsewhere(cls, rng):
        source, noise = randn(rng, (9, 3), (9, 3))
        mirrored = source * [2.0, 1.0, -0.4] + 0.1 * noise
        return [
            lk.Example(cls(), source, mirrored, rng.uniform(0.3, 1, 9)),
            lk.Example(cls(), source[:7], source[:7, [1, 2, 0]] + 0.2 * noise[:7]),
        ]


def rodrigues(axis_angle):
    """The rotation matrix of an axis-angle vector."""
    theta = np.linalg.norm(axis_angle)
    if theta < 1e-8:
        return np.eye(3)
    x, y, z = axis_angle / theta
    skew = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])
    return np.eye(3) + np.sin(theta) * skew + (1 - np.cos(theta)) * skew @ skew


class LinearBlendSkinning(lk.Function):
    """Posing a mesh along its kinematic tree, as in SMPL (Loper et al., 2015)."""

    signature = "vertices: v 3, pose: j 3, regressor: j v, weights: v j"

    def __init__(self, parents=(-1, 0, 1)):
        self.parents = parents

    def forward(self, inputs):
        vertices, pose, regressor, weights = inputs
        joints = regressor @ vertices
        world = []
        for j, parent in enumerate(self.parents):
            local = np.eye(4)
            local[:3, :3] = rodrigues(pose[j])
            local[:3, 3] = joints[j] if parent < 0 else joints[j] - joints[parent]
            world.append(local if parent < 0 else world[parent] @ local)
        transforms = np.stack(world)
        posed_joints = transforms[:, :3, 3].copy()
        transforms[:, :3, 3] -= np.einsum("jab,jb->ja", transforms[:, :3, :3], joints)
        blended = np.tensordot(weights, transforms, axes=1)
        homogeneous = np.column_stack([vertices, np.ones(len(vertices))])
        return (blended @ homogeneous[:, :, None])[:, :3, 0], posed_joints

    @staticmethod
    def arrays(rng, v, j):
        return *randn(rng, (v, 3), (j, 3)), *map(softmax, randn(rng, (j, v), (v, j)))

    @classmethod
    def examples(cls, rng):
        return [lk.Example(cls(), *cls.arrays(rng, 5, 3))]

    @classmethod
    def elsewhere(cls, rng):
        return [lk.Example(cls((-1, 0, 0, 1, 2)), *cls.arrays(rng, 8, 5))]


class VolumeRendering(lk.Function):
    """NeRF's compositing of samples along rays (Mildenhall et al., 2020)."""

    signature = "raw: rays samples 4, z: rays samples, directions: rays 3"

    def __init__(self, white_background=False):
        self.white_background = white_background

    def forward(self, inputs):
        raw, z, directions = inputs
        xp = self.xp
        gaps = xp.concatenate([xp.diff(z, axis=-1), xp.full_like(z[:, :1], 1e10)], axis=-1)
        gaps = gaps * xp.linalg.norm(directions[:, None], axis=-1)
        alpha = 1.0 - xp.exp(-xp.maximum(raw[..., 3], 0.0) * gaps)
        clear = xp.concatenate([xp.ones_like(alpha[:, :1]), 1.0 - alpha + 1e-10], axis=-1)
        weights = alpha * xp.cumprod(clear, axis=-1)[:, :-1]
        colour = xp.sum(weights[..., None] * sigmoid(raw[..., :3]), axis=-2)
        opacity = weights.sum(-1)
        if self.white_background:
            colour = colour + (1.0 - opacity[:, None])
        return colour, xp.sum(weights * z, axis=-1), opacity

    @staticmethod
    def arrays(rng, rays, samples):
        z = 2 + rng.uniform(0.2, 0.6, (rays, samples)).cumsum(1)
        return rng.normal(0.4, 1, (rays, samples, 4)), z, unit(rng.normal(size=(rays, 3)))

    @classmethod
    def examples(cls, rng):
        return [lk.Example(cls(), *cls.arrays(rng, 3, 5))]

    @classmethod
    def elsewhere(cls, rng):
        return [lk.Example(cls(True), *cls.arrays(rng, 4, 8))]


class MobiusLinear(lk.Function):
    """A linear layer on the Poincaré ball, "Hyperbolic Neural Networks" (Ganea et al., 2018)."""

    signature = "x: ... d, weight: e d, bias?: e"

    def __init__(self, c=1.0):
        self.c = c

    @staticmethod
    def norm(x):
        return np.sqrt(np.sum(x * x, axis=-1, keepdims=True)).clip(1e-15)

    def add(self, x, y):
        c = self.c
        xy, xx, yy = (np.sum(a * b, -1, keepdims=True) for a, b in ((x, y), (x, x), (y, y)))
        top = (1 + 2 * c * xy + c * yy) * x + (1 - c * xx) * y
        return top / (1 + 2 * c * xy + c**2 * xx * yy)

    def forward(self, inputs):
        x, weight, bias = inputs
        root = self.c**0.5
        mx = x @ weight.T
        x_norm, mx_norm = self.norm(x), self.norm(mx)
        length = np.arctanh(np.clip(root * x_norm, -1 + 1e-7, 1 - 1e-7))
        y = np.tanh(mx_norm / x_norm * length) * mx / (mx_norm * root)
        if bias is not None:
            scaled = root * self.norm(bias)
            y = self.add(y, np.tanh(scaled) * bias / scaled)
        limit, y_norm = (1 - 1e-5) / root, self.norm(y)
        return np.where(y_norm > limit, y / y_norm * limit, y)

    @classmethod
    def examples(cls, rng):
        return [lk.Example(cls(), rng.uniform(-0.4, 0.4, (4, 3)), *randn(rng, (2, 3), 2))]

    @classmethod
    def elsewhere(cls, rng):
        x = rng.uniform(-0.4, 0.4, (2, 3, 5))
        return [
            lk.Example(cls(0.5), x, *randn(rng, (4, 5), 4, scale=0.5)),
            lk.Example(cls(2.0), x[0, :, :2], rng.normal(size=(6, 2))),
        ]
