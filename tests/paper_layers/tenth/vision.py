"""Layers for images and shapes."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import layerkit as lk
from tests.paper_layers.tenth._common import normals, sigmoid, softmax, unit


class GlobalFilter(lk.Function):
    """GFNet's learned filter in the frequency domain (Rao et al., 2021)."""

    signature = "x: b h w c, weight: h f c 2"

    def forward(self, inputs):
        x, weight = inputs
        _, h, w, _ = x.shape
        spectrum = np.fft.rfft2(x, axes=(1, 2), norm="ortho")
        spectrum = spectrum * (weight[..., 0] + 1j * weight[..., 1])
        return np.fft.irfft2(spectrum, s=(h, w), axes=(1, 2), norm="ortho")

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (2, 3, 4, 2), (3, 3, 2, 2)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(), *normals(rng, (1, 4, 5, 3), (4, 3, 3, 2)))


class PixelAdaptiveConv(lk.Function):
    """A convolution reweighted by a Gaussian on guiding features (Su et al., 2019)."""

    signature = "x: n c h w, guide: n g h w, weight: o c k k, bias: o"

    def __init__(self, stride=1):
        self.stride = stride

    def _patches(self, image, k):
        p = k // 2
        image = np.pad(image, [(0, 0), (0, 0), (p, p), (p, p)], mode="constant")
        windows = sliding_window_view(image, (k, k), axis=(2, 3))
        return windows[:, :, :: self.stride, :: self.stride]

    def forward(self, inputs):
        x, guide, weight, bias = inputs
        k = weight.shape[-1]
        f = self._patches(guide, k)
        diff = f - f[..., k // 2, k // 2, None, None]
        kernel = np.exp(-0.5 * (diff * diff).sum(axis=1))
        y = np.einsum("nchwij,nhwij,ocij->nohw", self._patches(x, k), kernel, weight, optimize=True)
        return y + bias.reshape(1, -1, 1, 1)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(
            cls(), *normals(rng, (1, 2, 4, 4), (1, 2, 4, 4), (2, 2, 3, 3), (2,), scale=0.7)
        )

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(
            cls(stride=2), *normals(rng, (2, 3, 5, 4), (2, 1, 5, 4), (4, 3, 3, 3), (4,), scale=0.7)
        )


class SoftmaxSplatting(lk.Function):
    """Forward warping, with collisions settled by importance (Niklaus and Liu, 2020)."""

    signature = "image: h w c, flow: h w 2, importance: h w"

    def __init__(self, eps=1e-7):
        self.eps = eps

    def forward(self, inputs):
        image, flow, importance = inputs
        h, w, _ = image.shape
        z = np.exp(importance)
        source = np.dstack([image * z[..., None], z])
        rows, cols = np.mgrid[:h, :w]
        x, y = cols + flow[..., 0], rows + flow[..., 1]
        x0, y0 = np.floor(x).astype(int), np.floor(y).astype(int)
        canvas = np.zeros_like(source)
        for yi, xi in [(y0, x0), (y0, x0 + 1), (y0 + 1, x0), (y0 + 1, x0 + 1)]:
            share = (1 - abs(x - xi)) * (1 - abs(y - yi))
            ok = (xi >= 0) & (xi < w) & (yi >= 0) & (yi < h)
            np.add.at(canvas, (yi[ok], xi[ok]), source[ok] * share[ok, None])
        return canvas[..., :-1] / (canvas[..., -1:] + self.eps)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (3, 4, 2), (3, 4, 2), (3, 4), scale=0.7))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(1e-3), *normals(rng, (5, 3, 3), (5, 3, 2), (5, 3)))


class ThinPlateSplineGrid(lk.Function):
    """The sampling grid of a thin-plate spline through control points (Shi et al., 2016)."""

    signature = "base: k 2, predicted: b k 2"

    def __init__(self, size=(3, 4)):
        self.size = size

    @staticmethod
    def radial(p, q):
        r2 = ((p[:, None, :] - q[None, :, :]) ** 2).sum(axis=2)
        return r2 * np.log(r2 + 1e-6)

    def forward(self, inputs):
        base, predicted = inputs
        k = len(base)
        height, width = self.size
        affine = np.c_[np.ones(k), base]
        system = np.block([[self.radial(base, base), affine], [affine.T, np.zeros((3, 3))]])
        t = np.linalg.inv(system) @ np.pad(predicted, ((0, 0), (0, 3), (0, 0)))
        gx, gy = np.meshgrid(np.linspace(-1, 1, width), np.linspace(-1, 1, height))
        grid = np.stack([gx.ravel(), gy.ravel()], axis=1)
        lifted = np.hstack([self.radial(grid, base), np.ones((len(grid), 1)), grid])
        return (lifted @ t).reshape(-1, height, width, 2)

    @staticmethod
    def _inputs(rng, batch, per_edge):
        base = np.array([(x, y) for y in (-0.8, 0.8) for x in np.linspace(-0.8, 0.8, per_edge)])
        return base + rng.normal(0, 0.05, base.shape), base + rng.normal(
            0, 0.2, (batch, *base.shape)
        )

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *cls._inputs(rng, 2, 3))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(size=(2, 5)), *cls._inputs(rng, 3, 4))


class CentralDifferenceConv(lk.Function):
    """A convolution blended with one on differences from the centre (Yu et al., 2020)."""

    signature = "x: n c h w, w: f c k k"

    def __init__(self, theta=0.7, stride=1):
        self.theta = theta
        self.stride = stride

    def forward(self, inputs):
        x, w = inputs
        n, _, height, width = x.shape
        f, _, k, _ = w.shape
        pad, stride = (k - 1) // 2, self.stride
        h_out = 1 + (height + 2 * pad - k) // stride
        w_out = 1 + (width + 2 * pad - k) // stride
        x_pad = np.pad(x, ((0,), (0,), (pad,), (pad,)), "constant")
        out = np.zeros((n, f, h_out, w_out), dtype=x.dtype)
        for i in range(h_out):
            for j in range(w_out):
                patch = x_pad[:, :, i * stride : i * stride + k, j * stride : j * stride + k]
                out[:, :, i, j] = patch.reshape(n, -1).dot(w.reshape(f, -1).T)
        if math.fabs(self.theta) < 1e-8:
            return out
        centre = np.einsum("nchw,fc->nfhw", x[:, :, ::stride, ::stride], w.sum(2).sum(2))
        return out - self.theta * centre

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (2, 2, 3, 4), (3, 2, 3, 3)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(theta=0.4, stride=2), *normals(rng, (1, 3, 5, 6), (2, 3, 3, 3)))


@dataclass
class Hamburger(lk.Function):
    """Global context from unrolled non-negative factorisation (Geng et al., 2021)."""

    steps: int = 3
    inv_t: float = 1.0
    signature = "z: b c h w, lower: d c, upper: c d, bases: d r"

    def forward(self, inputs):
        z, lower, upper, bases = inputs
        b, c = z.shape[:2]
        x = (lower @ z.reshape(b, c, -1)).clip(0)
        atoms = np.tile(unit(bases, axis=0), (b, 1, 1))
        codes = softmax(self.inv_t * atoms.mT @ x, axis=1)
        for _ in range(self.steps):
            codes = codes * (atoms.mT @ x) / (atoms.mT @ atoms @ codes + 1e-6)
            atoms = atoms * (x @ codes.mT) / (atoms @ (codes @ codes.mT) + 1e-6)
        return z + (upper @ atoms @ codes).reshape(z.shape)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(
            cls(), *normals(rng, (2, 3, 2, 3), (4, 3), (3, 4)), rng.uniform(0.2, 1, (4, 2))
        )

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(
            cls(2, 0.5), *normals(rng, (1, 4, 3, 3), (5, 4), (4, 5)), rng.uniform(0.2, 1, (5, 3))
        )


class MatrixCapsuleRouting(lk.Function):
    """Routing between matrix capsules by expectation-maximisation (Hinton et al., 2018)."""

    signature = "pose: i p p, a_in: i, w: i j p p, beta_u: j, beta_a: j"

    def __init__(self, iterations=2, final_lambda=0.5, eps=1e-2):
        self.iterations = iterations
        self.final_lambda = final_lambda
        self.eps = eps

    def m_step(self, r, votes, beta_u, beta_a, lam):
        mass = r.sum(axis=0)
        share = (r / (mass + self.eps))[:, :, np.newaxis]
        mu = np.sum(share * votes, axis=0)
        var = np.sum(share * np.power(votes - mu, 2), axis=0) + self.eps
        cost = (beta_u[:, np.newaxis] + 0.5 * np.log(var)) * mass[:, np.newaxis]
        return mu, var, sigmoid(lam * (beta_a - cost.sum(axis=1)))

    def e_step(self, votes, mu, var, a_out):
        log_p = -0.5 * np.sum(np.power(votes - mu, 2) / var + np.log(2 * np.pi * var), axis=2)
        return softmax(log_p + np.log(a_out), axis=1)

    def forward(self, inputs):
        pose, a_in, w, beta_u, beta_a = inputs
        n_in, n_out = w.shape[:2]
        votes = (pose[:, np.newaxis] @ w).reshape(n_in, n_out, -1)
        r = np.full((n_in, n_out), 1.0 / n_out)
        for it in range(self.iterations):
            lam = self.final_lambda * (1 - 0.95 ** (it + 1))
            mu, var, a_out = self.m_step(r * a_in[:, np.newaxis], votes, beta_u, beta_a, lam)
            if it < self.iterations - 1:
                r = self.e_step(votes, mu, var, a_out)
        return mu.reshape(w.shape[1:]), a_out

    @classmethod
    def examples(cls, rng):
        yield lk.Example(
            cls(),
            rng.normal(size=(5, 2, 2)),
            rng.uniform(0.3, 1, 5),
            *normals(rng, (5, 2, 2, 2), (2,), (2,)),
        )

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(
            cls(3, 1.0, 0.1),
            rng.normal(size=(6, 3, 3)),
            rng.uniform(0.3, 1, 6),
            *normals(rng, (6, 3, 3, 3), (3,), (3,), scale=0.5),
        )


class SoftRasteriser(lk.Function):
    """A mesh's silhouette, from distances to its projected triangles (Liu et al., 2019)."""

    signature = "vertices: v 2, faces: int[v] f 3"

    def __init__(self, size=4, sigma=0.1):
        self.size = size
        self.sigma = sigma

    def forward(self, inputs):
        vertices, faces = inputs
        ticks = (2 * np.arange(self.size) + 1) / self.size - 1
        pixels = np.stack(np.meshgrid(ticks, ticks), -1).reshape(-1, 1, 1, 2)
        corners = vertices[faces]
        edges = np.roll(corners, -1, axis=1) - corners
        rel = pixels - corners  # pixel, face, edge, xy
        along = np.clip((rel * edges).sum(-1) / (edges**2).sum(-1), 0, 1)
        d2 = ((rel - along[..., None] * edges) ** 2).sum(-1).min(-1)
        side = edges[..., 0] * rel[..., 1] - edges[..., 1] * rel[..., 0]
        inside = np.all(side > 0, axis=-1) | np.all(side < 0, axis=-1)
        coverage = sigmoid(np.where(inside, 1, -1) * d2 / self.sigma)
        return 1 - (1 - coverage).prod(axis=1).reshape(self.size, self.size)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), rng.uniform(-1, 1, (4, 2)), np.array([[0, 1, 2], [1, 3, 2]]))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(
            cls(5, 0.2), rng.uniform(-1, 1, (6, 2)), np.array([[0, 1, 2], [2, 3, 4], [5, 0, 4]])
        )
