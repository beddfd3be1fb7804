"""Layers for images."""

import itertools
import math
from dataclasses import dataclass

import numpy as np

import layerkit as lk
from tests.paper_layers.seventh._common import normals, softmax


class GlobalContextBlock(lk.Function):
    """The global context block of GCNet (Cao et al., 2019)."""

    signature = "x: batch c h w, w_key: c, w_down: c r, w_up: r c"

    def __init__(self, fusion="add", eps=1e-5):
        self.fusion = fusion
        self.eps = eps

    def forward(self, inputs):
        x, w_key, w_down, w_up = inputs
        b, c, h, w = x.shape
        flat = x.reshape(b, c, h * w)
        attn = softmax(w_key @ flat)
        context = np.matmul(flat, attn[:, :, None]).squeeze(-1)

        t = context @ w_down
        t = (t - t.mean(-1, keepdims=True)) / np.sqrt(t.var(-1, keepdims=True) + self.eps)
        t = (np.maximum(t, 0) @ w_up).reshape(b, c, 1, 1)
        if self.fusion == "add":
            return x + t
        return x / (1 + np.exp(-t))

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (2, 4, 3, 3), 4, (4, 3), (3, 4)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(fusion="mul"), *normals(rng, (3, 5, 2, 4), 5, (5, 4), (4, 5)))
        yield lk.Example(cls(eps=1e-2), *normals(rng, (1, 6, 5, 2), 6, (6, 3), (3, 6)))


class BilateralSlice(lk.Function):
    """Bilateral grid slicing with a per-pixel affine map, from HDRNet (Gharbi et al., 2017)."""

    def __init__(self, has_offset=True):
        self.has_offset = has_offset

    def forward(self, inputs):
        grid, guide, image = inputs  # (gh, gw, gd, out, in), (h, w), (h, w, c)
        gh, gw, gd = grid.shape[:3]
        h, w = guide.shape
        yy, xx = np.meshgrid(np.arange(h), np.arange(w), indexing="ij")
        gy = (yy + 0.5) * gh / h - 0.5
        gx = (xx + 0.5) * gw / w - 0.5
        gz = guide * gd - 0.5
        y0, x0, z0 = (np.floor(g).astype(int) for g in (gy, gx, gz))

        coeffs = 0.0
        for dy, dx, dz in itertools.product((0, 1), repeat=3):
            y, x, z = y0 + dy, x0 + dx, z0 + dz
            weight = (1 - abs(gy - y)) * (1 - abs(gx - x)) * (1 - abs(gz - z))
            cell = grid[y.clip(0, gh - 1), x.clip(0, gw - 1), z.clip(0, gd - 1)]
            coeffs = coeffs + weight[..., None, None] * cell

        if self.has_offset:
            image = np.dstack([image, np.ones((h, w))])
        return np.einsum("hwoi,hwi->hwo", coeffs, image)

    @classmethod
    def examples(cls, rng):
        grid = rng.normal(size=(2, 2, 3, 2, 3))
        yield lk.Example(cls(), grid, rng.random((4, 4)), rng.random((4, 4, 2)))

    @classmethod
    def elsewhere(cls, rng):
        grid = rng.normal(size=(3, 2, 4, 1, 3))
        yield lk.Example(cls(has_offset=False), grid, rng.random((5, 3)), rng.random((5, 3, 3)))
        grid = rng.normal(size=(1, 3, 2, 3, 4))
        yield lk.Example(cls(), grid, rng.random((2, 7)), rng.random((2, 7, 3)))


class SoftArgminDisparity(lk.Function):
    """Disparity by soft argmin over a cost volume, from GC-Net (Kendall et al., 2017)."""

    signature = "left: batch c h w, right: batch c h w"

    def __init__(self, max_disp=3, temperature=1.0):
        self.max_disp = max_disp
        self.temperature = temperature

    def forward(self, inputs):
        left, right = inputs
        b, _, h, w = left.shape
        cost = np.full((b, self.max_disp, h, w), np.inf)
        for d in range(self.max_disp):
            if d == 0:
                cost[:, d] = np.abs(left - right).mean(axis=1)
            else:
                cost[:, d, :, d:] = np.abs(left[..., d:] - right[..., :-d]).mean(axis=1)
        prob = softmax(-cost / self.temperature, axis=1)
        disparities = np.arange(self.max_disp).reshape(1, -1, 1, 1)
        return np.sum(prob * disparities, axis=1)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), *normals(rng, (1, 2, 3, 5), (1, 2, 3, 5)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(5, 0.5), *normals(rng, (2, 3, 2, 7), (2, 3, 2, 7)))
        yield lk.Example(cls(max_disp=2), *normals(rng, (3, 1, 4, 3), (3, 1, 4, 3)))


@dataclass
class EdgeAwareSmoothness(lk.Function):
    """The edge-aware disparity smoothness loss of Monodepth2 (Godard et al., 2019)."""

    normalise: bool = True
    edge_weight: float = 1.0
    signature = "disp: batch 1 h w, image: batch c h w"

    def forward(self, inputs):
        disp, image = inputs
        if self.normalise:
            disp = disp / (disp.mean(axis=(2, 3), keepdims=True) + 1e-7)
        loss = 0
        for axis in (2, 3):
            disp_grad = np.abs(np.diff(disp, axis=axis))
            image_grad = np.abs(np.diff(image, axis=axis)).mean(axis=1, keepdims=True)
            disp_grad *= np.exp(-self.edge_weight * image_grad)
            loss += disp_grad.mean()
        return loss

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), rng.uniform(0.1, 2, (2, 1, 3, 4)), rng.random((2, 3, 3, 4)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(False), rng.uniform(0.1, 2, (1, 1, 5, 3)), rng.random((1, 1, 5, 3)))
        disp = rng.uniform(0.1, 2, (3, 1, 2, 6))
        yield lk.Example(cls(edge_weight=3.0), disp, rng.random((3, 2, 2, 6)))


class PositionSensitiveRoIPool(lk.Function):
    """Position-sensitive RoI pooling from R-FCN (Dai et al., 2016)."""

    def __init__(self, k=2, spatial_scale=1.0, vote=False):
        self.k = k
        self.spatial_scale = spatial_scale
        self.vote = vote

    def forward(self, inputs):
        scores, rois = inputs  # rois are integer (x1, y1, x2, y2) in image pixels
        k = self.k
        channels, height, width = scores.shape
        maps = scores.reshape(channels // k**2, k, k, height, width)
        out = np.zeros((len(rois), maps.shape[0], k, k), dtype=scores.dtype)
        for n, roi in enumerate(rois):
            x1, y1, x2, y2 = roi * self.spatial_scale
            bin_h, bin_w = (y2 - y1) / k, (x2 - x1) / k
            for i in range(k):
                for j in range(k):
                    top = max(math.floor(y1 + i * bin_h), 0)
                    bottom = min(math.ceil(y1 + (i + 1) * bin_h), height)
                    left = max(math.floor(x1 + j * bin_w), 0)
                    right = min(math.ceil(x1 + (j + 1) * bin_w), width)
                    if bottom <= top or right <= left:
                        continue
                    out[n, :, i, j] = maps[:, i, j, top:bottom, left:right].mean(axis=(1, 2))
        return out.mean(axis=(2, 3)) if self.vote else out

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), rng.normal(size=(4, 5, 5)), np.array([[0, 0, 4, 4], [1, 2, 5, 5]]))

    @classmethod
    def elsewhere(cls, rng):
        rois = np.array([[0, 1, 9, 7], [2, 0, 12, 6], [6, 4, 18, 8]])
        yield lk.Example(cls(k=3, spatial_scale=0.5), rng.normal(size=(9, 4, 6)), rois)
        yield lk.Example(cls(vote=True), rng.normal(size=(8, 6, 3)), np.array([[0, 1, 3, 6]]))
