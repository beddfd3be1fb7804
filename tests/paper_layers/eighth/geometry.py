"""Layers for shapes, poses and scenes."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import layerkit as lk
from tests.paper_layers.eighth._common import normals, unit


class RotationGroupConvolution(lk.Function):
    """The lifting convolution of a p4 or p4m equivariant network (Cohen and Welling, 2016)."""

    signature = "x: batch cin height width, w: cout cin k k"

    def __init__(self, mirrors=False):
        self.mirrors = mirrors

    def forward(self, inputs):
        x, w = inputs
        bank = [np.rot90(w, turn, axes=(2, 3)) for turn in range(4)]
        if self.mirrors:
            bank += [np.flip(f, axis=3) for f in bank]
        patches = sliding_window_view(x, w.shape[-2:], axis=(2, 3))
        return np.einsum("bcyxij,gocij->bogyx", patches, np.stack(bank), optimize=True)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (1, 2, 4, 4), (2, 2, 3, 3)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(mirrors=True), *normals(rng, (2, 1, 3, 5), (3, 1, 2, 2)))
        yield lk.Example(cls(), *normals(rng, (2, 3, 5, 3), (1, 3, 3, 3)))


class DistortionLoss(lk.Function):
    """The distortion regulariser of Mip-NeRF 360 (Barron et al., 2022)."""

    signature = "edges: ... fences, weights: ... bins"

    def forward(self, inputs):
        edges, w = inputs
        mid = (edges[..., 1:] + edges[..., :-1]) / 2
        gaps = np.abs(mid[..., :, None] - mid[..., None, :])
        between = np.sum(w * np.sum(w[..., None, :] * gaps, axis=-1), axis=-1)
        within = np.sum(w**2 * np.diff(edges), axis=-1) / 3
        return between + within

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), rng.uniform(0.05, 0.3, (3, 5)).cumsum(-1), rng.random((3, 4)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(), rng.uniform(0.05, 0.3, (2, 2, 4)).cumsum(-1), rng.random((2, 2, 3)))
        yield lk.Example(cls(), rng.uniform(0.05, 0.3, 8).cumsum(), rng.random(7))


class SphericalHarmonicColour(lk.Function):
    """View-dependent colour from spherical harmonics, as in Plenoxels (Fridovich-Keil, 2022)."""

    signature = "coefficients: rays 3 basis, directions: rays 3"

    def __init__(self, degree=2):
        self.degree = degree

    def forward(self, inputs):
        coefficients, directions = inputs
        x, y, z = unit(directions).T
        basis = np.empty((len(directions), (self.degree + 1) ** 2))
        basis[:, 0] = 0.28209479
        if self.degree >= 1:
            basis[:, 1] = -0.48860251 * y
            basis[:, 2] = 0.48860251 * z
            basis[:, 3] = -0.48860251 * x
        if self.degree >= 2:
            basis[:, 4] = 1.09254843 * x * y
            basis[:, 5] = -1.09254843 * y * z
            basis[:, 6] = 0.31539157 * (2 * z * z - x * x - y * y)
            basis[:, 7] = -1.09254843 * x * z
            basis[:, 8] = 0.54627422 * (x * x - y * y)
        return np.clip((coefficients * basis[:, None]).sum(-1) + 0.5, 0, None)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (2, 3, 9), (2, 3)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(1), *normals(rng, (5, 3, 4), (5, 3)))
        yield lk.Example(cls(0), *normals(rng, (4, 3, 1), (4, 3)))


class MeshEdgeConvolution(lk.Function):
    """MeshCNN's symmetric convolution over an edge's four neighbours (Hanocka et al., 2019)."""

    def forward(self, inputs):
        x, w, bias, neighbours = inputs
        padded = np.vstack([x, np.zeros(x.shape[1])])  # a neighbour of -1 is a boundary
        a, b, c, d = (padded[neighbours[:, i]] for i in range(4))
        features = np.dstack([x, a + c, b + d, np.abs(a - c), np.abs(b - d)])
        return np.tensordot(features, w, axes=([1, 2], [1, 2])) + bias

    @classmethod
    def _call(cls, rng, edges, cin, cout, boundary=0):
        neighbours = (np.arange(edges)[:, None] + rng.permutation(4) + 1) % edges
        neighbours[:boundary, 2:] = -1
        return lk.Example(cls(), *normals(rng, (edges, cin), (cout, cin, 5), cout), neighbours)

    @classmethod
    def examples(cls, rng):
        yield cls._call(rng, 6, 2, 3)

    @classmethod
    def elsewhere(cls, rng):
        yield cls._call(rng, 9, 3, 2, boundary=3)
        yield cls._call(rng, 5, 1, 4, boundary=1)


class DualQuaternionSkinning(lk.Function):
    """Skinning by dual quaternion blending (Kavan et al., 2007)."""

    signature = "points: n 3, weights: n bones, rotations: bones 4, shifts: bones 3"

    def forward(self, inputs):
        points, weights, rotations, shifts = inputs
        real = unit(rotations)
        real = real * np.sign(real @ real[0])[:, None]  # keep to one hemisphere
        w, v = real[:, :1], real[:, 1:]
        dual = 0.5 * np.c_[-(shifts * v).sum(1), w * shifts + np.cross(shifts, v)]
        b0, be = weights @ real, weights @ dual
        length = np.linalg.norm(b0, axis=1, keepdims=True)
        a0, d0 = np.hsplit(b0 / length, [1])
        ae, de = np.hsplit(be / length, [1])
        rotated = points + 2 * np.cross(d0, np.cross(d0, points) + a0 * points)
        return rotated + 2 * (a0 * de - ae * d0 + np.cross(d0, de))

    @classmethod
    def _call(cls, rng, n, bones):
        points, weights = rng.normal(size=(n, 3)), rng.dirichlet(np.ones(bones), n)
        return lk.Example(cls(), points, weights, *normals(rng, (bones, 4), (bones, 3)))

    @classmethod
    def examples(cls, rng):
        yield cls._call(rng, 4, 2)

    @classmethod
    def elsewhere(cls, rng):
        yield cls._call(rng, 7, 5)
        yield cls._call(rng, 1, 3)
