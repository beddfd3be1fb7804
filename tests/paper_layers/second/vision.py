"""Layers of vision models."""

from dataclasses import dataclass

import numpy as np

import layerkit as lk
from tests.paper_layers.mistake import Mistake


def l2_normalize(x, axis):
    norm = np.linalg.norm(x, axis=axis, keepdims=True)
    return x / norm, norm


def l2_normalize_grad(unit, norm, g, axis):
    return (g - unit * np.sum(g * unit, axis=axis, keepdims=True)) / norm


@dataclass
class GlobalResponseNorm(lk.Function):
    """ConvNeXt V2's global response normalisation, with channels last."""

    axes: tuple[int, ...] = (1, 2)
    eps: float = 1e-6
    signature = "x: ... c, gamma: c, beta: c"

    def forward(self, inputs):
        x, gamma, beta = inputs
        energy = self.xp.sqrt(self.xp.sum(x**2, axis=self.axes, keepdims=True))
        average = energy.mean(axis=-1, keepdims=True) + self.eps
        response = energy / average
        return gamma * (x * response) + beta + x

    def backward(self, inputs, grad_outputs):
        x, gamma, beta = inputs
        (gy,) = grad_outputs
        energy = self.xp.sqrt(self.xp.sum(x**2, axis=self.axes, keepdims=True))
        average = energy.mean(axis=-1, keepdims=True) + self.eps
        response = energy / average
        gresponse = (gy * gamma * x).sum(axis=self.axes, keepdims=True)
        genergy = gresponse / average
        genergy -= (gresponse * response).mean(axis=-1, keepdims=True) / average
        gx = gy * (gamma * response + 1) + genergy * x / energy
        return gx, lk.unbroadcast(gy * x * response, gamma.shape), lk.unbroadcast(gy, beta.shape)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(
            cls(), rng.normal(size=(2, 3, 3, 4)), rng.normal(size=4), rng.normal(size=4)
        )

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(
            cls(axes=(1,), eps=1e-2),
            rng.normal(size=(3, 5, 2)),
            rng.normal(size=2),
            rng.normal(size=2),
        )
        yield lk.Example(
            cls(axes=(1, 2, 3)),
            rng.normal(size=(1, 2, 3, 2, 5)),
            rng.normal(size=5),
            rng.normal(size=5),
        )


class GlobalResponseNormFixedAverage(GlobalResponseNorm):
    """The average over channels is taken for a constant."""

    mistake = Mistake("missing", through=("average = energy.mean(", "response = energy / average"))

    def backward(self, inputs, grad_outputs):
        x, gamma, beta = inputs
        (gy,) = grad_outputs
        energy = self.xp.sqrt(self.xp.sum(x**2, axis=self.axes, keepdims=True))
        average = energy.mean(axis=-1, keepdims=True) + self.eps
        response = energy / average
        gresponse = (gy * gamma * x).sum(axis=self.axes, keepdims=True)
        genergy = gresponse / average
        gx = gy * (gamma * response + 1) + genergy * x / energy
        return gx, lk.unbroadcast(gy * x * response, gamma.shape), lk.unbroadcast(gy, beta.shape)


class FilterResponseNorm(lk.Function):
    """Filter response normalisation, with an optional thresholded linear unit."""

    def __init__(self, eps=1e-6):
        self.eps = eps

    def forward(self, inputs):
        x, gamma, beta, *tau = inputs
        self.spatial = tuple(range(2, x.ndim))
        self.per_channel = shape = (1, -1) + (1,) * (x.ndim - 2)
        nu2 = np.mean(np.square(x), axis=self.spatial, keepdims=True)
        self.rstd = 1.0 / np.sqrt(nu2 + self.eps)
        self.xhat = x * self.rstd
        y = gamma.reshape(shape) * self.xhat + beta.reshape(shape)
        if tau:
            self.active = y > tau[0].reshape(shape)
            y = np.maximum(y, tau[0].reshape(shape))
        return y

    def backward(self, inputs, grad_outputs):
        _, gamma, _, *tau = inputs
        (gy,) = grad_outputs
        others = (0, *self.spatial)
        gtau = []
        if tau:
            gtau.append((gy * ~self.active).sum(others))
            gy = gy * self.active
        g = gy * gamma.reshape(self.per_channel)
        along = np.mean(g * self.xhat, axis=self.spatial, keepdims=True)
        gx = self.rstd * (g - self.xhat * along)
        return gx, (gy * self.xhat).sum(others), gy.sum(others), *gtau

    @classmethod
    def examples(cls, rng):
        yield lk.Example(
            cls(),
            rng.normal(size=(2, 3, 3, 4)),
            rng.normal(size=3),
            0.1 * rng.normal(size=3),
            0.1 * rng.normal(size=3),
        )

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(
            cls(eps=0.1), rng.normal(size=(3, 2, 6)), rng.normal(size=2), rng.normal(size=2)
        )
        yield lk.Example(
            cls(),
            rng.normal(size=(1, 4, 2, 2, 3)),
            rng.normal(size=4),
            0.1 * rng.normal(size=4),
            0.1 * rng.normal(size=4),
        )


@dataclass
class EvoNormS0(lk.Function):
    """EvoNorm-S0: a swish divided by its input's group standard deviation."""

    groups: int = 2
    eps: float = 1e-5
    signature = "x: n c h w, v: c, gamma: c, beta: c"

    def group_std(self, x):
        n, c, h, w = x.shape
        grouped = x.reshape(n, self.groups, c // self.groups, h, w)
        std = np.sqrt(grouped.var(axis=(2, 3, 4), keepdims=True) + self.eps)
        return np.broadcast_to(std, grouped.shape).reshape(x.shape)

    def forward(self, inputs):
        x, v, gamma, beta = inputs
        gate = 1 / (1 + np.exp(-v[:, None, None] * x))
        std = self.group_std(x)
        y = x * gate / std
        return y * gamma[:, None, None] + beta[:, None, None]

    def backward(self, inputs, grad_outputs):
        x, v, gamma, _ = inputs
        (gy,) = grad_outputs
        v = v[:, None, None]
        gate = 1 / (1 + np.exp(-v * x))
        std = self.group_std(x)
        y = x * gate / std
        g = gy * gamma[:, None, None]
        gpre = g * y * (1 - gate)
        flat = x.reshape(len(x), self.groups, -1)
        pull = (g * y / std**2).reshape(flat.shape).mean(-1, keepdims=True)
        via_std = (pull * (flat - flat.mean(-1, keepdims=True))).reshape(x.shape)
        gx = g * gate / std + gpre * v - via_std
        axes = (0, 2, 3)
        return gx, (gpre * x).sum(axes), (gy * y).sum(axes), gy.sum(axes)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(
            cls(),
            rng.normal(size=(2, 4, 2, 3)),
            rng.normal(size=4),
            rng.normal(size=4),
            rng.normal(size=4),
        )

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(
            cls(groups=3),
            rng.normal(size=(1, 6, 3, 2)),
            rng.normal(size=6),
            rng.normal(size=6),
            rng.normal(size=6),
        )
        yield lk.Example(
            cls(groups=1, eps=1e-2),
            rng.normal(size=(3, 2, 1, 4)),
            rng.normal(size=2),
            rng.normal(size=2),
            rng.normal(size=2),
        )


class EvoNormS0FixedGate(EvoNormS0):
    """The input gets nothing from the gate."""

    mistake = Mistake("missing", through=("gate = 1 / (1 + np.exp(", "y = x * gate / std"))

    def backward(self, inputs, grad_outputs):
        x, v, gamma, _ = inputs
        (gy,) = grad_outputs
        v = v[:, None, None]
        gate = 1 / (1 + np.exp(-v * x))
        std = self.group_std(x)
        y = x * gate / std
        g = gy * gamma[:, None, None]
        gpre = g * y * (1 - gate)
        flat = x.reshape(len(x), self.groups, -1)
        pull = (g * y / std**2).reshape(flat.shape).mean(-1, keepdims=True)
        via_std = (pull * (flat - flat.mean(-1, keepdims=True))).reshape(x.shape)
        gx = g * gate / std - via_std
        axes = (0, 2, 3)
        return gx, (gpre * x).sum(axes), (gy * y).sum(axes), gy.sum(axes)


@dataclass
class GeneralizedMeanPool(lk.Function):
    """Generalised-mean pooling with a learned exponent."""

    floor: float = 1e-6
    keepdims: bool = False
    signature = "x: ... h w, p:"

    def forward(self, inputs):
        x, p = inputs
        powered = x.clip(min=self.floor) ** p
        return powered.mean(axis=(-2, -1), keepdims=self.keepdims) ** (1.0 / p)

    def backward(self, inputs, grad_outputs):
        x, p = inputs
        c = x.clip(min=self.floor)
        m = (c**p).mean(axis=(-2, -1), keepdims=True)
        g = grad_outputs[0].reshape(m.shape) * m ** (1 / p)
        share = c**p / (m * x.shape[-2] * x.shape[-1])
        gp = (g * share * np.log(c)).sum() / p - (g * np.log(m)).sum() / p**2
        return g * share / c * (x > self.floor), np.asarray(gp)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), rng.uniform(-0.5, 2, (2, 3, 3, 4)), np.array(3.0))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(keepdims=True), rng.uniform(0.1, 2, (4, 2, 5)), np.array(1.7))
        yield lk.Example(cls(floor=0.2), rng.uniform(-0.5, 2, (1, 2, 4, 4)), np.array(4.5))


@dataclass
class NetVLAD(lk.Function):
    """NetVLAD pooling of local descriptors."""

    intra_norm: bool = True
    signature = "x: b n d, w: d k, bias: k, centroids: k d"

    def forward(self, inputs):
        x, w, bias, centroids = inputs
        logits = x @ w + bias
        assign = np.exp(logits - logits.max(-1, keepdims=True))
        assign /= assign.sum(-1, keepdims=True)
        residuals = x[:, :, None, :] - centroids
        vlad = np.sum(assign[..., None] * residuals, axis=1)
        if self.intra_norm:
            vlad, self.inner = l2_normalize(vlad, axis=2)
        self.assign, self.residuals, self.vlad = assign, residuals, vlad
        self.y, self.outer = l2_normalize(vlad.reshape(len(x), -1), axis=1)
        return self.y

    def backward(self, inputs, grad_outputs):
        x, w, _, _ = inputs
        g = l2_normalize_grad(self.y, self.outer, grad_outputs[0], 1).reshape(self.vlad.shape)
        if self.intra_norm:
            g = l2_normalize_grad(self.vlad, self.inner, g, 2)
        gassign = np.einsum("bkd,bnkd->bnk", g, self.residuals)
        glogits = self.assign * (gassign - (gassign * self.assign).sum(-1, keepdims=True))
        gx = self.assign @ g + glogits @ w.T
        gcentroids = -np.einsum("bnk,bkd->kd", self.assign, g)
        return gx, np.einsum("bnd,bnk->dk", x, glogits), glogits.sum((0, 1)), gcentroids

    @classmethod
    def examples(cls, rng):
        yield lk.Example(
            cls(),
            rng.normal(size=(2, 5, 3)),
            rng.normal(size=(3, 4)),
            rng.normal(size=4),
            rng.normal(size=(4, 3)),
        )

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(
            cls(intra_norm=False),
            rng.normal(size=(3, 4, 2)),
            rng.normal(size=(2, 3)),
            rng.normal(size=3),
            rng.normal(size=(3, 2)),
        )
        yield lk.Example(
            cls(),
            rng.normal(size=(1, 7, 5)),
            rng.normal(size=(5, 2)),
            rng.normal(size=2),
            rng.normal(size=(2, 5)),
        )


class NetVLADFixedAssignment(NetVLAD):
    """The descriptors get nothing from the soft assignment."""

    mistake = Mistake(
        "missing",
        through=(
            "logits = x @ w + bias",
            "assign = np.exp(logits",
            "assign /= assign.sum(",
            "vlad = np.sum(assign[..., None] * residuals",
        ),
    )

    def backward(self, inputs, grad_outputs):
        x, _, _, _ = inputs
        g = l2_normalize_grad(self.y, self.outer, grad_outputs[0], 1).reshape(self.vlad.shape)
        if self.intra_norm:
            g = l2_normalize_grad(self.vlad, self.inner, g, 2)
        gassign = np.einsum("bkd,bnkd->bnk", g, self.residuals)
        glogits = self.assign * (gassign - (gassign * self.assign).sum(-1, keepdims=True))
        gx = self.assign @ g
        gcentroids = -np.einsum("bnk,bkd->kd", self.assign, g)
        return gx, np.einsum("bnd,bnk->dk", x, glogits), glogits.sum((0, 1)), gcentroids


class FlowWarp(lk.Function):
    """Bilinear warping of an image by optical flow, repeating the border."""

    signature = "image: h w c, flow: h w 2"

    def forward(self, inputs):
        image, flow = inputs
        h, w, _ = image.shape
        rows, cols = np.meshgrid(np.arange(h), np.arange(w), indexing="ij")
        px, py = cols + flow[..., 0], rows + flow[..., 1]
        left, top = np.floor(px).astype(int), np.floor(py).astype(int)
        fx, fy = (px - left)[..., None], (py - top)[..., None]
        x0, x1 = np.clip(left, 0, w - 1), np.clip(left + 1, 0, w - 1)
        y0, y1 = np.clip(top, 0, h - 1), np.clip(top + 1, 0, h - 1)
        upper = (1 - fx) * image[y0, x0] + fx * image[y0, x1]
        lower = (1 - fx) * image[y1, x0] + fx * image[y1, x1]
        self.saved = x0, x1, y0, y1, fx, fy, lower - upper
        return (1 - fy) * upper + fy * lower

    def backward(self, inputs, grad_outputs):
        image, _ = inputs
        (g,) = grad_outputs
        x0, x1, y0, y1, fx, fy, dy = self.saved
        gimage = np.zeros_like(image)
        for row, wy in ((y0, 1 - fy), (y1, fy)):
            for col, wx in ((x0, 1 - fx), (x1, fx)):
                np.add.at(gimage, (row, col), g * wy * wx)
        dx = (1 - fy) * (image[y0, x1] - image[y0, x0]) + fy * (image[y1, x1] - image[y1, x0])
        return gimage, np.stack([(g * dx).sum(-1), (g * dy).sum(-1)], axis=-1)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), rng.normal(size=(4, 5, 3)), rng.normal(size=(4, 5, 2)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(), rng.normal(size=(6, 3, 1)), 2 * rng.normal(size=(6, 3, 2)))
        yield lk.Example(cls(), rng.normal(size=(3, 3, 4)), 0.4 * rng.normal(size=(3, 3, 2)))


@dataclass
class TemporalShift(lk.Function):
    """The temporal shift module, which moves some channels by one frame."""

    frames: int = 3
    fold_div: int = 4
    online: bool = False

    def forward(self, inputs):
        (x,) = inputs
        clips = x.reshape((-1, self.frames, *x.shape[1:]))
        fold = x.shape[1] // self.fold_div
        out = clips.copy()
        out[:, 1:, :fold] = clips[:, :-1, :fold]
        out[:, 0, :fold] = 0
        if not self.online:
            out[:, :-1, fold : 2 * fold] = clips[:, 1:, fold : 2 * fold]
            out[:, -1, fold : 2 * fold] = 0
        return out.reshape(x.shape)

    def backward(self, inputs, grad_outputs):
        (gy,) = grad_outputs
        g = gy.reshape((-1, self.frames, *gy.shape[1:]))
        fold = gy.shape[1] // self.fold_div
        gx = g.copy()
        gx[:, :-1, :fold] = g[:, 1:, :fold]
        gx[:, -1, :fold] = 0
        if not self.online:
            gx[:, 1:, fold : 2 * fold] = g[:, :-1, fold : 2 * fold]
            gx[:, 0, fold : 2 * fold] = 0
        return gx.reshape(gy.shape)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), rng.normal(size=(6, 4, 2, 2)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(frames=4, fold_div=3, online=True), rng.normal(size=(4, 6, 3)))
        yield lk.Example(cls(frames=2), rng.normal(size=(6, 9)))


@dataclass
class GroupwiseCorrelation(lk.Function):
    """The group-wise correlation cost volume of stereo matching."""

    max_disparity: int = 3
    groups: int = 2
    signature = "left: b c h w, right: b c h w"

    def forward(self, inputs):
        left, right = inputs
        b, _, h, w = left.shape
        volume = self.xp.zeros((b, self.groups, self.max_disparity, h, w), dtype=left.dtype)
        for d in range(self.max_disparity):
            product = left[..., d:] * right[..., : w - d]
            volume[:, :, d, :, d:] = product.reshape(b, self.groups, -1, h, w - d).mean(axis=2)
        return volume

    def backward(self, inputs, grad_outputs):
        left, right = inputs
        size, w = left.shape[1] // self.groups, left.shape[3]
        g = self.xp.repeat(grad_outputs[0], size, axis=1) / size
        gleft, gright = self.xp.zeros_like(left), self.xp.zeros_like(right)
        for d in range(self.max_disparity):
            gleft[..., d:] += g[:, :, d, :, d:] * right[..., : w - d]
            gright[..., : w - d] += g[:, :, d, :, d:] * left[..., d:]
        return gleft, gright

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), rng.normal(size=(1, 4, 2, 5)), rng.normal(size=(1, 4, 2, 5)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(
            cls(max_disparity=2, groups=3),
            rng.normal(size=(2, 6, 1, 4)),
            rng.normal(size=(2, 6, 1, 4)),
        )
        yield lk.Example(
            cls(max_disparity=5, groups=1),
            rng.normal(size=(1, 3, 3, 6)),
            rng.normal(size=(1, 3, 3, 6)),
        )


@dataclass
class SimAM(lk.Function):
    """SimAM, a parameter-free attention from each neuron's energy."""

    e_lambda: float = 1e-4

    def forward(self, inputs):
        (x,) = inputs
        n = x.shape[2] * x.shape[3] - 1
        d = (x - x.mean(axis=(2, 3), keepdims=True)) ** 2
        v = d.sum(axis=(2, 3), keepdims=True) / n
        inv_energy = d / (4 * (v + self.e_lambda)) + 0.5
        return x / (1 + np.exp(-inv_energy))

    def backward(self, inputs, grad_outputs):
        (x,) = inputs
        (gy,) = grad_outputs
        n = x.shape[2] * x.shape[3] - 1
        centred = x - x.mean(axis=(2, 3), keepdims=True)
        d = centred**2
        v = d.sum(axis=(2, 3), keepdims=True) / n + self.e_lambda
        s = 1 / (1 + np.exp(-d / (4 * v) - 0.5))
        ge = gy * x * s * (1 - s)
        gv = -(ge * d).sum(axis=(2, 3), keepdims=True) / (4 * v**2)
        gcentred = 2 * centred * (ge / (4 * v) + gv / n)
        return gy * s + gcentred - gcentred.mean(axis=(2, 3), keepdims=True)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), rng.normal(size=(2, 2, 3, 3)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(e_lambda=0.1), rng.normal(size=(1, 3, 2, 5)))
        yield lk.Example(cls(), rng.normal(size=(3, 1, 4, 2)))


class SimAMBiasedVariance(SimAM):
    """The variance's term is divided by the number of pixels, not by one fewer."""

    mistake = Mistake(
        "scaled", through=("v = d.sum(axis=(2, 3), keepdims=True) / n", "inv_energy = d / (4")
    )

    def backward(self, inputs, grad_outputs):
        (x,) = inputs
        (gy,) = grad_outputs
        n = x.shape[2] * x.shape[3] - 1
        centred = x - x.mean(axis=(2, 3), keepdims=True)
        d = centred**2
        v = d.sum(axis=(2, 3), keepdims=True) / n + self.e_lambda
        s = 1 / (1 + np.exp(-d / (4 * v) - 0.5))
        ge = gy * x * s * (1 - s)
        gv = -(ge * d).sum(axis=(2, 3), keepdims=True) / (4 * v**2)
        gcentred = 2 * centred * (ge / (4 * v) + gv / (n + 1))
        return gy * s + gcentred - gcentred.mean(axis=(2, 3), keepdims=True)


@dataclass
class ModulatedConvolution(lk.Function):
    """StyleGAN2's convolution with modulated and demodulated weights."""

    demodulate: bool = True
    signature = "x: n i h w, weight: o i k k, style: n i"

    def forward(self, inputs):
        x, weight, style = inputs
        k = weight.shape[-1]
        kernel = weight[None] * style[:, None, :, None, None]
        if self.demodulate:
            self.sigma = np.sqrt((kernel**2).sum(axis=(2, 3, 4), keepdims=True) + 1e-8)
            kernel = kernel / self.sigma
        padded = np.pad(x, [(0, 0), (0, 0), (k // 2, k // 2), (k // 2, k // 2)])
        self.patches = np.lib.stride_tricks.sliding_window_view(padded, (k, k), axis=(2, 3))
        self.kernel = kernel
        return np.einsum("nihwpq,noipq->nohw", self.patches, kernel, optimize=True)

    def backward(self, inputs, grad_outputs):
        x, weight, style = inputs
        (gy,) = grad_outputs
        n, i, h, w = x.shape
        k = weight.shape[-1]
        gpadded = np.zeros((n, i, h + k - 1, w + k - 1), x.dtype)
        for p, q in np.ndindex(k, k):
            tap = self.kernel[..., p, q]
            gpadded[:, :, p : p + h, q : q + w] += np.einsum("nohw,noi->nihw", gy, tap)
        gkernel = np.einsum("nihwpq,nohw->noipq", self.patches, gy)
        if self.demodulate:
            along = (gkernel * self.kernel).sum(axis=(2, 3, 4), keepdims=True)
            gkernel = (gkernel - along * self.kernel) / self.sigma
        gx = gpadded[:, :, k // 2 : k // 2 + h, k // 2 : k // 2 + w]
        gweight = np.einsum("noipq,ni->oipq", gkernel, style)
        return gx, gweight, np.einsum("noipq,oipq->ni", gkernel, weight)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(
            cls(),
            rng.normal(size=(2, 2, 3, 4)),
            rng.normal(size=(3, 2, 3, 3)),
            rng.normal(size=(2, 2)),
        )

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(
            cls(demodulate=False),
            rng.normal(size=(1, 4, 2, 3)),
            rng.normal(size=(3, 4, 1, 1)),
            rng.normal(size=(1, 4)),
        )
        yield lk.Example(
            cls(),
            rng.normal(size=(1, 3, 5, 4)),
            rng.normal(size=(2, 3, 5, 5)),
            rng.normal(size=(1, 3)),
        )


class ModulatedConvolutionFixedNorm(ModulatedConvolution):
    """The demodulating norm is taken for a constant."""

    mistake = Mistake("missing", through=("self.sigma = np.sqrt(", "kernel = kernel / self.sigma"))

    def backward(self, inputs, grad_outputs):
        x, weight, style = inputs
        (gy,) = grad_outputs
        n, i, h, w = x.shape
        k = weight.shape[-1]
        gpadded = np.zeros((n, i, h + k - 1, w + k - 1), x.dtype)
        for p, q in np.ndindex(k, k):
            tap = self.kernel[..., p, q]
            gpadded[:, :, p : p + h, q : q + w] += np.einsum("nohw,noi->nihw", gy, tap)
        gkernel = np.einsum("nihwpq,nohw->noipq", self.patches, gy)
        if self.demodulate:
            gkernel = gkernel / self.sigma
        gx = gpadded[:, :, k // 2 : k // 2 + h, k // 2 : k // 2 + w]
        gweight = np.einsum("noipq,ni->oipq", gkernel, style)
        return gx, gweight, np.einsum("noipq,oipq->ni", gkernel, weight)
