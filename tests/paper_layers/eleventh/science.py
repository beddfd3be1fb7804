"""Layers from the physical sciences."""

import itertools
from dataclasses import dataclass

import numpy as np

import layerkit as lk
from tests.paper_layers.eleventh._common import normals, sigmoid, softmax, unit


@dataclass
class KuramotoOscillators(lk.Function):
    """Artificial Kuramoto oscillatory neurons, AKOrN (Miyato et al., 2025)."""

    steps: int = 3
    gamma: float = 0.5
    signature = "x: c n, stimulus: c n, coupling: c c n n, omega: c n n"

    def forward(self, inputs):
        x, stimulus, coupling, omega = inputs
        omega = omega - omega.transpose(0, 2, 1)
        x = unit(x)
        for _ in range(self.steps):
            y = stimulus + np.tensordot(coupling, x, axes=([1, 3], [0, 1]))
            tangent = y - np.sum(y * x, axis=1, keepdims=True) * x
            x = unit(x + self.gamma * ((omega @ x[..., None]).squeeze(-1) + tangent))
        energy = -0.5 * np.einsum("ia,ijab,jb->", x, coupling, x) - np.vdot(stimulus, x)
        return x, energy

    @staticmethod
    def _inputs(rng, c, n):
        return *normals(rng, (c, n), (c, n)), *normals(rng, (c, c, n, n), (c, n, n), scale=0.4)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *cls._inputs(rng, 3, 2))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(5, 0.2), *cls._inputs(rng, 2, 4))
        yield lk.Example(cls(1, 1.0), *cls._inputs(rng, 4, 3))


class MassConservingLSTM(lk.Function):
    """MC-LSTM, whose cells store and pass on a conserved quantity (Hoedt et al., 2021)."""

    def forward(self, inputs):
        mass, aux, w_in, w_out, w_move = inputs
        steps, k = len(mass), w_in.shape[1]
        outflow = np.zeros((steps, k))
        cells = np.zeros((steps + 1, k))
        for t in range(steps):
            c = cells[t]
            features = np.concatenate([aux[t], c / (c.sum() + 1e-5), [1.0]])
            i = softmax(features @ w_in)
            o = sigmoid(features @ w_out)
            move = softmax((features @ w_move).reshape(k, k), axis=0)
            total = move @ c + i * mass[t]
            outflow[t] = o * total
            cells[t + 1] = (1 - o) * total
        return outflow, cells[1:]

    @classmethod
    def _example(cls, rng, t, a, k):
        f = a + k + 1
        arrays = normals(rng, (t, a), (f, k), (f, k), (f, k * k), scale=0.7)
        return lk.Example(cls(), rng.uniform(0.5, 2, t), *arrays)

    @classmethod
    def examples(cls, rng):
        yield cls._example(rng, 4, 2, 3)

    @classmethod
    def elsewhere(cls, rng):
        yield cls._example(rng, 7, 1, 2)
        yield cls._example(rng, 3, 3, 4)


class DiffractiveNetwork(lk.Function):
    """Phase plates joined by angular-spectrum propagation, D2NN (Lin et al., 2018)."""

    signature = "amplitude: b h w, plates: layers h w"

    def __init__(self, wavelength=0.75, pitch=0.4, distance=3.0):
        self.wavelength = wavelength
        self.pitch = pitch
        self.distance = distance

    def transfer(self, h, w):
        fy = np.fft.fftfreq(h, self.pitch)[:, None]
        fx = np.fft.fftfreq(w, self.pitch)[None, :]
        kz2 = self.wavelength**-2 - fx**2 - fy**2
        return np.exp(2j * np.pi * self.distance * np.sqrt(np.abs(kz2))) * (kz2 > 0)

    def forward(self, inputs):
        amplitude, plates = inputs
        kernel = self.transfer(*amplitude.shape[1:])
        field = np.fft.ifft2(np.fft.fft2(amplitude) * kernel)
        for plate in plates:
            field *= np.exp(2j * np.pi * sigmoid(plate))
            field = np.fft.ifft2(np.fft.fft2(field) * kernel)
        return np.abs(field) ** 2

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), rng.random((2, 4, 4)), rng.normal(size=(2, 4, 4)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(0.5, 0.6), rng.random((1, 3, 5)), rng.normal(size=(3, 3, 5)))
        yield lk.Example(cls(distance=1.2), rng.random((3, 6, 2)), rng.normal(size=(1, 6, 2)))


@dataclass
class EmbeddedAtomDensity(lk.Function):
    """The density descriptors of the embedded atom neural network (Zhang et al., 2019)."""

    cutoff: float = 3.0
    max_l: int = 2
    signature = "positions: n 3, coefficients: kinds k, centres: k, species: int[kinds] n"

    def forward(self, inputs):
        positions, coefficients, centres, species = inputs
        n = len(positions)
        i, j = np.nonzero(~np.eye(n, dtype=bool))
        vec = positions[j] - positions[i]
        r = np.linalg.norm(vec, axis=1)
        near = r < self.cutoff
        i, j, vec, r = i[near], j[near], vec[near], r[near]

        fc = 0.25 * (np.cos(np.pi * r / self.cutoff) + 1) ** 2
        radial = coefficients[species[j]] * np.exp(-((r[:, None] - centres) ** 2)) * fc[:, None]
        rho = np.zeros((n, self.max_l + 1, len(centres)))
        for ell in range(self.max_l + 1):
            for axes in itertools.product(range(3), repeat=ell):
                angular = np.prod(vec[:, list(axes)], axis=1)
                orbital = np.zeros((n, len(centres)))
                np.add.at(orbital, i, angular[:, None] * radial)
                rho[:, ell] += orbital**2
        return rho.reshape(n, -1)

    @staticmethod
    def _inputs(rng, n, kinds, k):
        arrays = rng.uniform(0, 2.5, (n, 3)), rng.normal(size=(kinds, k)), rng.uniform(0.5, 2, k)
        return *arrays, rng.integers(kinds, size=n)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *cls._inputs(rng, 4, 2, 3))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(cutoff=2.2, max_l=1), *cls._inputs(rng, 6, 3, 2))
        yield lk.Example(cls(cutoff=4.0, max_l=3), *cls._inputs(rng, 3, 1, 4))
