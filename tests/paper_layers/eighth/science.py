"""Layers for physics, chemistry and biology."""

import numpy as np

import layerkit as lk
from tests.paper_layers.eighth._common import normals


class OuterProductMean(lk.Function):
    """AlphaFold's update of the pair representation from an alignment (Jumper et al., 2021)."""

    signature = "msa: s r m, left: m c, right: m c, out: c c z, mask: bool s r"

    def __init__(self, eps=1e-3):
        self.eps = eps

    def forward(self, inputs):
        msa, left, right, out, mask = inputs
        mask = mask.astype(msa.dtype)
        msa = (msa - msa.mean(-1, keepdims=True)) / (msa.std(-1, keepdims=True) + 1e-5)
        a = mask[..., None] * (msa @ left)
        b = mask[..., None] * (msa @ right)
        pair = np.einsum("ijcd,cdz->ijz", np.einsum("sic,sjd->ijcd", a, b), out)
        return pair / (self.eps + mask.T @ mask)[..., None]

    @classmethod
    def _call(cls, rng, s, r, m, c, z, **settings):
        arrays = normals(rng, (s, r, m), (m, c), (m, c), (c, c, z))
        return lk.Example(cls(**settings), *arrays, rng.random((s, r)) < 0.8)

    @classmethod
    def examples(cls, rng):
        yield cls._call(rng, 3, 3, 4, 2, 2)

    @classmethod
    def elsewhere(cls, rng):
        yield cls._call(rng, 2, 5, 3, 3, 1, eps=0.1)
        yield cls._call(rng, 4, 2, 5, 1, 3, eps=1e-2)


class NeuralQuantumState(lk.Function):
    """The log-amplitude of a translation-invariant RBM wave function (Carleo and Troyer, 2017)."""

    signature = "spins: int samples sites, filters: f sites, hidden_bias: f, visible_bias:"

    def forward(self, inputs):
        spins, filters, hidden_bias, visible_bias = inputs
        log_psi = visible_bias * spins.sum(axis=1)
        for shift in range(spins.shape[1]):
            theta = spins @ np.roll(filters, shift, axis=1).T + hidden_bias
            log_psi = log_psi + np.log(2 * np.cosh(theta)).sum(axis=1)
        return log_psi

    @classmethod
    def _call(cls, rng, samples, sites, f):
        spins = rng.choice([-1, 1], size=(samples, sites))
        return lk.Example(cls(), spins, *normals(rng, (f, sites), f, (), scale=0.4))

    @classmethod
    def examples(cls, rng):
        yield cls._call(rng, 3, 4, 2)

    @classmethod
    def elsewhere(cls, rng):
        yield cls._call(rng, 5, 7, 1)
        yield cls._call(rng, 2, 3, 4)


class DispersionEnergy(lk.Function):
    """The damped D2 dispersion correction of a molecule (Grimme, 2006)."""

    signature = "positions: atoms 3, c6: atoms, radii: atoms"

    def __init__(self, s6=0.75, steepness=20.0):
        self.s6 = s6
        self.steepness = steepness

    def forward(self, inputs):
        positions, c6, radii = inputs
        i, j = np.triu_indices(len(positions), k=1)
        r = np.linalg.norm(positions[i] - positions[j], axis=1)
        damping = 1 / (1 + np.exp(-self.steepness * (r / (radii[i] + radii[j]) - 1)))
        return -self.s6 * np.sum(np.sqrt(c6[i] * c6[j]) / r**6 * damping)

    @classmethod
    def _call(cls, rng, atoms, *settings):
        positions = 0.8 * np.arange(atoms)[:, None] + rng.uniform(-0.2, 0.2, (atoms, 3))
        c6, radii = rng.uniform(1, 4, atoms), rng.uniform(0.5, 0.8, atoms)
        return lk.Example(cls(*settings), positions, c6, radii)

    @classmethod
    def examples(cls, rng):
        yield cls._call(rng, 4)

    @classmethod
    def elsewhere(cls, rng):
        yield cls._call(rng, 7, 1.2, 10.0)
        yield cls._call(rng, 2, 1.05)


class LatentEwaldSum(lk.Function):
    """The long-range energy of latent charges in a periodic cell (Cheng, 2025)."""

    def __init__(self, sigma=1.0, modes=1):
        self.sigma = sigma
        self.modes = modes

    def forward(self, inputs):
        positions, charges, cell = inputs
        span = np.arange(-self.modes, self.modes + 1)
        n = np.stack(np.meshgrid(span, span, span, indexing="ij"), -1).reshape(-1, 3)
        n = n[np.any(n != 0, axis=1)]
        k = 2 * np.pi * n @ np.linalg.inv(cell).T
        k2 = (k * k).sum(1)
        structure = np.exp(1j * (k @ positions.T)) @ charges
        terms = np.exp(-(self.sigma**2) * k2 / 2) / k2 * np.abs(structure) ** 2
        return 2 * np.pi * terms.sum() / abs(np.linalg.det(cell))

    @classmethod
    def _call(cls, rng, atoms, side, *settings):
        cell = side * np.eye(3) + rng.uniform(-0.3, 0.3, (3, 3))
        positions = rng.random((atoms, 3)) @ cell
        return lk.Example(cls(*settings), positions, rng.normal(size=atoms), cell)

    @classmethod
    def examples(cls, rng):
        yield cls._call(rng, 4, 5.0)

    @classmethod
    def elsewhere(cls, rng):
        yield cls._call(rng, 6, 4.0, 0.5, 2)
        yield cls._call(rng, 2, 7.0, 1.5, 1)


class ChemicalReactionNetwork(lk.Function):
    """Species rates from mass action and the Arrhenius law, as in CRNN (Ji and Deng, 2021)."""

    GAS_CONSTANT = 8.314e-3

    def __init__(self, floor=1e-6):
        self.floor = floor

    def forward(self, inputs):
        concentration, temperature, stoichiometry, log_a, energy = inputs
        orders = np.clip(-stoichiometry, 0, 2.5)
        log_rate = np.log(np.clip(concentration, self.floor, 10.0)) @ orders + log_a
        log_rate -= np.outer(1 / (self.GAS_CONSTANT * temperature), energy)
        return np.exp(log_rate) @ stoichiometry.T

    @classmethod
    def _call(cls, rng, batch, species, reactions, **settings):
        state = rng.uniform(0.1, 2, (batch, species)), rng.uniform(300, 400, batch)
        weights = normals(rng, (species, reactions), reactions)
        return lk.Example(cls(**settings), *state, *weights, rng.uniform(1, 4, reactions))

    @classmethod
    def examples(cls, rng):
        yield cls._call(rng, 2, 4, 3)

    @classmethod
    def elsewhere(cls, rng):
        yield cls._call(rng, 5, 3, 2, floor=0.4)
        yield cls._call(rng, 1, 6, 5, floor=1e-3)
