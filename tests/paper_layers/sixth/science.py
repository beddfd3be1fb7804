"""Layers for proteins, molecules and optics."""

import math
from dataclasses import dataclass

import numpy as np

import layerkit as lk
from tests.paper_layers.sixth._common import normals, sigmoid


class TriangleMultiplication(lk.Function):
    """The triangular multiplicative update of AlphaFold (Jumper et al., 2021)."""

    def __init__(self, outgoing=True):
        self.equation = "ikc,jkc->ijc" if outgoing else "kic,kjc->ijc"

    @staticmethod
    def norm(x):
        return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)

    def forward(self, inputs):
        pair, w_project, w_gate, w_out, w_out_gate = inputs
        z = self.norm(pair)
        a, b = np.split(sigmoid(z @ w_gate) * (z @ w_project), 2, axis=-1)
        update = self.norm(np.einsum(self.equation, a, b)) @ w_out
        return sigmoid(z @ w_out_gate) * update

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (3, 3, 4), (4, 6), (4, 6), (3, 4), (4, 4)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(
            cls(outgoing=False), *normals(rng, (4, 4, 3), (3, 8), (3, 8), (4, 3), (3, 3))
        )
        yield lk.Example(cls(), *normals(rng, (2, 2, 5), (5, 10), (5, 10), (5, 5), (5, 5)))


class ChargeEquilibration(lk.Function):
    """Charge equilibration of fourth-generation neural network potentials (Ko et al., 2021)."""

    signature = "positions: atoms 3, electronegativity: atoms, hardness: atoms"

    def __init__(self, total_charge=0.0, width=0.7):
        self.total_charge = total_charge
        self.width = width

    def forward(self, inputs):
        positions, chi, hardness = inputs
        n = len(chi)
        a = np.diag(hardness + 1 / (self.width * math.sqrt(math.pi)))
        for i in range(n):
            for j in range(i):
                r = np.linalg.norm(positions[i] - positions[j])
                a[i, j] = a[j, i] = math.erf(r / (2 * self.width)) / r
        system = np.block([[a, np.ones((n, 1))], [np.ones((1, n)), np.zeros((1, 1))]])
        charges = np.linalg.solve(system, np.append(-chi, self.total_charge))[:n]
        return charges, chi @ charges + 0.5 * charges @ a @ charges

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (4, 3), 4), rng.uniform(0.5, 2, 4))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(1.0, 0.5), *normals(rng, (6, 3), 6), rng.uniform(0.5, 2, 6))
        yield lk.Example(cls(-2.0, 1.2), *normals(rng, (2, 3), 2), rng.uniform(0.5, 2, 2))


@dataclass
class PhaseMaskConvolution(lk.Function):
    """An optical convolution by a learnt phase mask in a 4f system (Chang et al., 2018)."""

    aperture: float = 0.45
    signature = "image: ... h w, phase: h w"

    def forward(self, inputs):
        image, phase = inputs
        h, w = phase.shape
        radius = np.hypot(np.fft.fftfreq(h)[:, None], np.fft.fftfreq(w))
        pupil = (radius <= self.aperture) * np.exp(1j * phase)
        psf = np.abs(np.fft.ifft2(pupil)) ** 2
        psf /= psf.sum()
        return np.real(np.fft.ifft2(np.fft.fft2(image) * np.fft.fft2(psf)))

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), rng.random((2, 4, 4)), rng.uniform(-np.pi, np.pi, (4, 4)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(0.35), rng.random((5, 6)), rng.uniform(-np.pi, np.pi, (5, 6)))
        yield lk.Example(cls(1.0), rng.random((2, 2, 3, 5)), rng.uniform(-np.pi, np.pi, (3, 5)))
