"""Layers for physics, chemistry and materials."""

import numpy as np

import layerkit as lk
from tests.paper_layers.ninth._common import normals, sigmoid, softplus


class DeepONet(lk.Function):
    """The deep operator network, DeepONet (Lu et al., 2021)."""

    def __init__(self, branch_depth=2):
        self.branch_depth = branch_depth

    def forward(self, inputs):
        u, y, b0, *params = inputs
        layers = [(params[i], params[i + 1]) for i in range(0, len(params), 2)]
        branch, trunk = layers[: self.branch_depth], layers[self.branch_depth :]
        for i, (w, b) in enumerate(branch):
            u = u @ w + b
            if i < len(branch) - 1:
                u = np.tanh(u)
        for w, b in trunk:
            y = np.tanh(y @ w + b)
        return np.einsum("bp,np->bn", u, y) + b0

    @classmethod
    def examples(cls, rng):
        params = normals(rng, (4, 3), 3, (3, 2), 2, (1, 2), 2)
        yield lk.Example(cls(), *normals(rng, (2, 4), (3, 1), 1), *params)

    @classmethod
    def elsewhere(cls, rng):
        params = normals(rng, (5, 3), 3, (2, 4), 4, (4, 3), 3)
        yield lk.Example(cls(branch_depth=1), *normals(rng, (3, 5), (4, 2), 1), *params)
        params = normals(rng, (3, 2), 2, (2, 4), 4, (3, 3), 3, (3, 4), 4)
        yield lk.Example(cls(), *normals(rng, (1, 3), (5, 3), 1), *params)


class CrystalGraphConv(lk.Function):
    """Crystal graph convolution, CGCNN (Xie and Grossman, 2018)."""

    signature = "atoms: n d, distance: n m, neighbours: int[n] n m, weight: f dd, bias: dd"

    def __init__(self, d_max=3.0, step=1.0):
        self.centres = np.arange(0, d_max + step, step)
        self.width = step

    def forward(self, inputs):
        atoms, distance, neighbours, weight, bias = inputs
        n, m = neighbours.shape
        bonds = np.exp(-((distance[..., np.newaxis] - self.centres) ** 2) / self.width**2)
        own = np.broadcast_to(atoms[:, np.newaxis], (n, m, atoms.shape[1]))
        z = np.dstack([own, atoms[neighbours], bonds])
        gate, core = np.array_split(np.dot(z, weight) + bias, 2, axis=2)
        return softplus(atoms + np.sum(sigmoid(gate) * softplus(core), axis=1))

    @classmethod
    def _inputs(cls, rng, n, m, d, centres):
        graph = rng.uniform(0.8, 3, (n, m)), rng.integers(n, size=(n, m))
        weights = normals(rng, (2 * d + centres, 2 * d), 2 * d, scale=0.5)
        return rng.normal(size=(n, d)), *graph, *weights

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *cls._inputs(rng, 4, 2, 2, 4))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(d_max=2.5, step=0.5), *cls._inputs(rng, 3, 4, 3, 6))
        yield lk.Example(cls(d_max=4.0, step=2.0), *cls._inputs(rng, 6, 3, 1, 3))


class SmoothAtomicDescriptor(lk.Function):
    """The smooth descriptor of the deep potential, DeepPot-SE (Zhang et al., 2018)."""

    def __init__(self, r_smooth=1.0, r_cut=3.0, axis_neurons=2, box=None):
        self.r_smooth = r_smooth
        self.r_cut = r_cut
        self.axis_neurons = axis_neurons
        self.box = box

    def switch(self, r):
        u = (r - self.r_smooth) / (self.r_cut - self.r_smooth)
        fade = 0.5 * np.cos(np.pi * u) + 0.5
        return np.select([r < self.r_smooth, r < self.r_cut], [1 / r, fade / r], default=0.0)

    def forward(self, inputs):
        positions, w, b = inputs
        descriptors = []
        for i, centre in enumerate(positions):
            rij = np.delete(positions, i, axis=0) - centre
            if self.box is not None:
                rij -= self.box * np.round(rij / self.box)
            r = np.sqrt((rij * rij).sum(axis=1))
            s = self.switch(r)
            environment = np.c_[s, rij * (s / r)[:, None]]
            embedding = np.tanh(np.outer(s, w) + b)
            t = embedding.T @ environment / len(r)
            descriptors.append((t @ t[: self.axis_neurons].T).ravel())
        return np.vstack(descriptors)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (4, 3), 3, 3))

    @classmethod
    def elsewhere(cls, rng):
        layer = cls(r_smooth=0.5, r_cut=2.0, axis_neurons=3, box=4.0)
        yield lk.Example(layer, rng.uniform(0, 4, (6, 3)), *normals(rng, 4, 4))
        yield lk.Example(cls(2.0, 5.0, 1), *normals(rng, (3, 3), 5, 5))
