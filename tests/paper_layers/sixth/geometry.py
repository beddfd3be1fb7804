"""Layers for points, cameras and curved spaces."""

from dataclasses import dataclass

import numpy as np

import layerkit as lk
from tests.paper_layers.sixth._common import normals


@dataclass
class VectorNeuronLeakyReLU(lk.Function):
    """The linear layer and leaky ReLU of vector neurons (Deng et al., 2021)."""

    slope: float = 0.2
    signature = "x: ... channels 3, w_feature: out channels, w_direction: out channels"

    def forward(self, inputs):
        x, w_feature, w_direction = inputs
        p = w_feature @ x
        d = w_direction @ x
        dot = np.sum(p * d, axis=-1, keepdims=True)
        length2 = np.sum(d * d, axis=-1, keepdims=True)
        clipped = np.where(dot >= 0, p, p - dot / (length2 + 1e-6) * d)
        return self.slope * p + (1 - self.slope) * clipped

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (4, 2, 3), (3, 2), (3, 2)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(0.0), *normals(rng, (2, 3, 4, 3), (2, 4), (2, 4)))
        yield lk.Example(cls(0.1), *normals(rng, (5, 3), (6, 5), (6, 5)))


class EntailmentConeLoss(lk.Function):
    """Max-margin loss of hyperbolic entailment cones (Ganea et al., 2018)."""

    def __init__(self, aperture=0.1, margin=1.5):
        self.aperture = aperture
        self.margin = margin

    def energy(self, x, y):
        xx, yy, xy = np.vecdot(x, x), np.vecdot(y, y), np.vecdot(x, y)
        norm = np.sqrt(xx)
        cosine = (xy * (1 + xx) - xx * (1 + yy)) / (
            norm * np.linalg.norm(x - y, axis=-1) * np.sqrt(1 + xx * yy - 2 * xy)
        )
        angle = np.arccos(np.clip(cosine, -1 + 1e-6, 1 - 1e-6))
        half_aperture = np.arcsin(self.aperture * (1 - xx) / norm)
        return np.maximum(0, angle - half_aperture)

    def forward(self, inputs):
        parent, child, negatives = inputs
        pull = self.energy(parent, child)
        push = np.maximum(0, self.margin - self.energy(parent[:, None], negatives))
        return pull.sum() + push.sum()

    @staticmethod
    def points(rng, *shape):
        x = rng.normal(size=shape)
        return (
            x / np.linalg.norm(x, axis=-1, keepdims=True) * rng.uniform(0.3, 0.8, (*shape[:-1], 1))
        )

    @classmethod
    def examples(cls, rng):
        yield lk.Example(
            cls(), cls.points(rng, 4, 3), cls.points(rng, 4, 3), cls.points(rng, 4, 2, 3)
        )

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(
            cls(0.2, 2.5), cls.points(rng, 2, 5), cls.points(rng, 2, 5), cls.points(rng, 2, 3, 5)
        )
        yield lk.Example(
            cls(0.05, 3.0), cls.points(rng, 6, 4), cls.points(rng, 6, 4), cls.points(rng, 6, 1, 4)
        )


class TriPlaneFeatures(lk.Function):
    """Features of 3D points, read from three planes as in EG3D (Chan et al., 2022)."""

    signature = "planes: 3 size size channels, points: n 3"

    def __init__(self, box=2.0):
        self.box = box

    def forward(self, inputs):
        planes, points = inputs
        size = planes.shape[1]
        coords = (points / self.box + 0.5) * (size - 1)
        features = 0
        for plane, axes in zip(planes, ([0, 1], [0, 2], [1, 2]), strict=True):
            uv = coords[:, axes]
            cell = np.clip(uv.astype(np.int64), 0, size - 2)
            frac = uv - cell
            for corner in ((0, 0), (0, 1), (1, 0), (1, 1)):
                weight = np.where(corner, frac, 1 - frac).prod(axis=1)
                u, v = (cell + corner).T
                features = features + weight[:, None] * plane[u, v]
        return features / 3

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), rng.normal(size=(3, 3, 3, 2)), rng.uniform(-1, 1, (4, 3)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(1.0), rng.normal(size=(3, 5, 5, 1)), rng.uniform(-0.5, 0.5, (7, 3)))
        yield lk.Example(cls(4.0), rng.normal(size=(3, 2, 2, 4)), rng.uniform(-2, 2, (2, 3)))


class AlgebraicTriangulation(lk.Function):
    """Learnable triangulation of joints from weighted views (Iskakov et al., 2019)."""

    signature = "cameras: views 3 4, points: views joints 2, confidence: views joints"

    def forward(self, inputs):
        cameras, points, confidence = inputs
        joints = []
        for j in range(points.shape[1]):
            a = points[:, j, :, None] * cameras[:, 2:3] - cameras[:, :2]
            a *= confidence[:, j, None, None]
            _, _, vh = np.linalg.svd(a.reshape(-1, 4), full_matrices=False)
            joints.append(vh[-1, :3] / vh[-1, 3])
        return np.array(joints)

    @staticmethod
    def scene(rng, views, joints):
        cameras = np.zeros((views, 3, 4))
        for camera, angle in zip(cameras, np.linspace(0, 2, views), strict=True):
            c, s = np.cos(angle), np.sin(angle)
            camera[:] = [[c, 0, s, 0], [0, 1, 0, 0], [-s, 0, c, 3]]
        world = np.c_[rng.uniform(-1, 1, (joints, 3)), np.ones(joints)]
        seen = world @ cameras.mT
        points = seen[..., :2] / seen[..., 2:] + rng.normal(0, 0.03, (views, joints, 2))
        return cameras, points, rng.uniform(0.5, 1, (views, joints))

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *cls.scene(rng, 3, 2))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(), *cls.scene(rng, 2, 5))
        yield lk.Example(cls(), *cls.scene(rng, 5, 1))
