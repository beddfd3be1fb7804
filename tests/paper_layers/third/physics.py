"""Layers and losses for molecules, wave functions and differential equations."""

import numpy as np

import layerkit as lk
from tests.paper_layers.third._maths import normals


class AngularSymmetryFunction(lk.Function):
    """Behler and Parrinello's descriptor of the angles around each atom."""

    signature = "positions: n 3, eta: k"

    def __init__(self, cutoff=4.0, zeta=2, sign=1):
        self.cutoff = cutoff
        self.zeta = zeta
        self.sign = sign

    def forward(self, inputs):
        positions, eta = inputs
        vectors = positions[None] - positions[:, None]
        r2 = np.sum(vectors**2, axis=-1)
        np.fill_diagonal(r2, 1.0)
        r = np.sqrt(r2)
        fc = 0.5 * (np.cos(np.pi * r / self.cutoff) + 1) * (r < self.cutoff)
        np.fill_diagonal(fc, 0.0)
        directions = vectors / r[..., None]
        cosine = np.einsum("ijx,ikx->ijk", directions, directions)
        radial = np.exp(-eta * r2[..., None]) * fc[..., None]
        angular = np.power(1 + self.sign * cosine, self.zeta)
        return 2.0 ** (1 - self.zeta) * np.einsum(
            "ijk,ije,ike,jke->ie", angular, radial, radial, radial
        )

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), rng.normal(0, 0.8, (4, 3)), rng.uniform(0.05, 0.3, 2))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(3.0, 4, -1), rng.normal(0, 0.8, (7, 3)), rng.uniform(0.05, 0.3, 5))


class SlaterDeterminants(lk.Function):
    """FermiNet: log |ψ| and the sign of a sum of determinants of enveloped orbitals."""

    signature = "orbitals: k n n, electrons: n 3, nuclei: m 3, sigma: k n m, pi: k n m"

    def forward(self, inputs):
        orbitals, electrons, nuclei, sigma, pi = inputs
        r = np.linalg.norm(electrons[:, None] - nuclei, axis=-1)
        envelope = (pi[:, :, None] * np.exp(-abs(sigma[:, :, None] * r))).sum(-1)
        sign, logdet = np.linalg.slogdet(orbitals * envelope)
        shift = logdet.max()
        psi = np.sum(sign * np.exp(logdet - shift))
        return np.log(np.abs(psi)) + shift, np.sign(psi)

    @classmethod
    def _inputs(cls, rng, k, n, m):
        return *normals(rng, (k, n, n), (n, 3), (m, 3)), *rng.uniform(0.3, 1, (2, k, n, m))

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *cls._inputs(rng, 2, 3, 2))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(), *cls._inputs(rng, 4, 2, 1))
        yield lk.Example(cls(), *cls._inputs(rng, 1, 5, 3))


class BurgersResidual(lk.Function):
    """A physics-informed loss: the residual of Burgers' equation on a periodic grid."""

    def __init__(self, dt=0.1, length=1.0):
        self.dt = dt
        self.length = length

    def forward(self, inputs):
        u, viscosity = inputs  # u is (..., time, space)
        dx = self.length / u.shape[-1]
        left, right = np.roll(u, 1, -1), np.roll(u, -1, -1)
        u_t = np.gradient(u, self.dt, axis=-2)
        u_x = (right - left) / (2 * dx)
        u_xx = (right - 2 * u + left) / dx**2
        residual = u_t + u * u_x - viscosity * u_xx
        return np.mean(residual**2)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), rng.normal(size=(4, 6)), np.array(0.05))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(0.5, 2 * np.pi), rng.normal(size=(2, 3, 9)), np.array(0.2))


class SymplecticRollout(lk.Function):
    """Symplectic recurrent networks: leapfrog steps under the potential a · log cosh(Wq + b)."""

    signature = "q: batch d, p: batch d, w: h d, b: h, a: h"

    def __init__(self, dt=0.1, steps=3):
        self.dt = dt
        self.steps = steps

    def forward(self, inputs):
        q, p, w, b, a = inputs
        xp = self.xp

        def force(q):
            return -(a * xp.tanh(q @ w.T + b)) @ w

        p = p.copy()
        path = []
        for _ in range(self.steps):
            p += 0.5 * self.dt * force(q)
            q = q + self.dt * p
            p += 0.5 * self.dt * force(q)
            path.append(q)
        return xp.stack(path, axis=1), p

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (3, 2), (3, 2), (4, 2), 4, 4))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(0.05, steps=7), *normals(rng, (1, 5), (1, 5), (3, 5), 3, 3))
        yield lk.Example(cls(dt=0.3), *normals(rng, (4, 1), (4, 1), (6, 1), 6, 6))
