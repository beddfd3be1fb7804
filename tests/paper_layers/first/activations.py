"""Activations, gates and pooling."""

import math
from dataclasses import dataclass

import numpy as np

import layerkit as lk
from tests.paper_layers.first._maths import sigmoid, softmax, softmax_grad, unit_grad
from tests.paper_layers.mistake import Mistake


class Gelu(lk.Function):
    """The Gaussian error linear unit, in its tanh or its sigmoid approximation."""

    signature = "x: ..."

    def __init__(self, approximate="tanh"):
        self.approximate = approximate

    def forward(self, inputs):
        (x,) = inputs
        if self.approximate == "sigmoid":
            return x * sigmoid(1.702 * x)
        inner = math.sqrt(2 / math.pi) * (x + 0.044715 * np.power(x, 3))
        cdf = 0.5 * (1 + np.tanh(inner))
        return x * cdf

    def backward(self, inputs, grad_outputs):
        (x,) = inputs
        (gy,) = grad_outputs
        if self.approximate == "sigmoid":
            s = sigmoid(1.702 * x)
            return gy * (s + 1.702 * x * s * (1 - s))
        c = math.sqrt(2 / math.pi)
        t = np.tanh(c * (x + 0.044715 * x**3))
        dinner = c * (1 + 3 * 0.044715 * x**2)
        return gy * (0.5 * (1 + t) + 0.5 * x * (1 - t**2) * dinner)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), rng.normal(size=(3, 4)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls("sigmoid"), rng.normal(size=6))
        yield lk.Example(cls(), 3 * rng.normal(size=(2, 2, 3)))


class GeluCubeUnscaled(Gelu):
    """Loses the cube's factor of three."""

    mistake = Mistake("scaled", through=("0.044715 * np.power(x, 3)",))

    def backward(self, inputs, grad_outputs):
        (x,) = inputs
        (gy,) = grad_outputs
        if self.approximate == "sigmoid":
            s = sigmoid(1.702 * x)
            return gy * (s + 1.702 * x * s * (1 - s))
        c = math.sqrt(2 / math.pi)
        t = np.tanh(c * (x + 0.044715 * x**3))
        dinner = c * (1 + 0.044715 * x**2)
        return gy * (0.5 * (1 + t) + 0.5 * x * (1 - t**2) * dinner)


class Mish(lk.Function):
    """The Mish activation."""

    def forward(self, inputs):
        (x,) = inputs
        softplus = self.xp.logaddexp(0, x)
        self.gate = self.xp.tanh(softplus)
        return x * self.gate

    def backward(self, inputs, grad_outputs):
        (x,) = inputs
        (gy,) = grad_outputs
        return gy * (self.gate + x * (1 - self.gate**2) / (1 + self.xp.exp(-x)))

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), rng.normal(size=(3, 4)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(), 4 * rng.normal(size=7))
        yield lk.Example(cls(), rng.normal(size=(2, 1, 3, 2)))


@dataclass
class SwiGLU(lk.Function):
    """A Swish-gated linear unit on the two halves of one axis."""

    axis: int = -1
    beta: float = 1.0

    def forward(self, inputs):
        (x,) = inputs
        value, gate = np.split(x, 2, axis=self.axis)
        s = sigmoid(self.beta * gate)
        swish = gate * s
        return value * swish

    def backward(self, inputs, grad_outputs):
        (x,) = inputs
        (gy,) = grad_outputs
        value, gate = np.split(x, 2, axis=self.axis)
        s = sigmoid(self.beta * gate)
        dswish = s + self.beta * gate * s * (1 - s)
        return np.concatenate([gy * gate * s, gy * value * dswish], axis=self.axis)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), rng.normal(size=(3, 8)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(axis=1, beta=1.5), rng.normal(size=(2, 4, 3)))
        yield lk.Example(cls(axis=0), rng.normal(size=6))


class SwiGLUConstantSigmoid(SwiGLU):
    """Treats the sigmoid as a constant."""

    mistake = Mistake("missing", through=("s = sigmoid(self.beta * gate)", "swish = gate * s"))

    def backward(self, inputs, grad_outputs):
        (x,) = inputs
        (gy,) = grad_outputs
        value, gate = np.split(x, 2, axis=self.axis)
        s = sigmoid(self.beta * gate)
        dswish = s
        return np.concatenate([gy * gate * s, gy * value * dswish], axis=self.axis)


@dataclass
class Snake(lk.Function):
    """The periodic Snake activation with a frequency for each channel."""

    logscale: bool = False
    signature = "x: batch channels time, alpha: channels"

    def forward(self, inputs):
        x, alpha = inputs
        a = alpha[np.newaxis, :, np.newaxis]
        if self.logscale:
            a = np.exp(a)
        wave = np.sin(a * x) ** 2
        amplitude = 1.0 / (a + 1e-9)
        return x + amplitude * wave

    def backward(self, inputs, grad_outputs):
        x, alpha = inputs
        (gy,) = grad_outputs
        a = (np.exp(alpha) if self.logscale else alpha)[:, None]
        amplitude = 1.0 / (a + 1e-9)
        slope = amplitude * np.sin(2 * a * x)
        ga = gy * (x * slope - (amplitude * np.sin(a * x)) ** 2)
        if self.logscale:
            ga = ga * a
        return gy * (1 + a * slope), ga.sum(axis=(0, 2))

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), rng.normal(size=(2, 3, 4)), rng.uniform(0.5, 2, 3))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(logscale=True), rng.normal(size=(1, 4, 5)), 0.5 * rng.normal(size=4))
        yield lk.Example(cls(), rng.normal(size=(3, 1, 2)), rng.uniform(0.5, 2, 1))


class SnakeConstantAmplitude(Snake):
    """Forgets that the frequency also sets the amplitude."""

    mistake = Mistake("missing", through=("amplitude = 1.0 / (a + 1e-9)", "amplitude * wave"))

    def backward(self, inputs, grad_outputs):
        x, alpha = inputs
        (gy,) = grad_outputs
        a = (np.exp(alpha) if self.logscale else alpha)[:, None]
        amplitude = 1.0 / (a + 1e-9)
        slope = amplitude * np.sin(2 * a * x)
        ga = gy * x * slope
        if self.logscale:
            ga = ga * a
        return gy * (1 + a * slope), ga.sum(axis=(0, 2))


class SqueezeExcite(lk.Function):
    """A squeeze-and-excitation gate on the channels."""

    signature = "x: n c h w, w1: c r, w2: r c"

    def forward(self, inputs):
        x, w1, w2 = inputs
        self.squeezed = x.mean(axis=(2, 3))
        self.hidden = np.maximum(self.squeezed.dot(w1), 0)
        self.gate = sigmoid(self.hidden.dot(w2))
        return x * self.gate[:, :, None, None]

    def backward(self, inputs, grad_outputs):
        x, w1, w2 = inputs
        (gy,) = grad_outputs
        glogit = (gy * x).sum(axis=(2, 3)) * self.gate * (1 - self.gate)
        ghidden = glogit.dot(w2.T) * (self.hidden > 0)
        gx = gy * self.gate[:, :, None, None]
        gx += ghidden.dot(w1.T)[:, :, None, None] / (x.shape[2] * x.shape[3])
        return gx, self.squeezed.T.dot(ghidden), self.hidden.T.dot(glogit)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(
            cls(), rng.normal(size=(3, 4, 2, 2)), rng.normal(size=(4, 3)), rng.normal(size=(3, 4))
        )

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(
            cls(), rng.normal(size=(2, 6, 1, 3)), rng.normal(size=(6, 4)), rng.normal(size=(4, 6))
        )
        yield lk.Example(
            cls(), rng.normal(size=(4, 3, 3, 2)), rng.normal(size=(3, 2)), rng.normal(size=(2, 3))
        )


class SqueezeExciteConstantGate(SqueezeExcite):
    """Forgets that the gate depends on x."""

    mistake = Mistake(
        "missing",
        through=(
            "self.squeezed = x.mean(",
            "self.hidden = np.maximum(",
            "self.gate = sigmoid(",
            "x * self.gate[",
        ),
    )

    def backward(self, inputs, grad_outputs):
        x, _, w2 = inputs
        (gy,) = grad_outputs
        glogit = (gy * x).sum(axis=(2, 3)) * self.gate * (1 - self.gate)
        ghidden = glogit.dot(w2.T) * (self.hidden > 0)
        gx = gy * self.gate[:, :, None, None]
        return gx, self.squeezed.T.dot(ghidden), self.hidden.T.dot(glogit)


class Sparsemax(lk.Function):
    """Sparsemax, the Euclidean projection onto the simplex."""

    def __init__(self, axis=-1):
        self.axis = axis

    def forward(self, inputs):
        z = np.moveaxis(inputs[0], self.axis, -1)
        ordered = np.sort(z, axis=-1)[..., ::-1]
        running = ordered.cumsum(axis=-1) - 1
        ranks = np.arange(1, z.shape[-1] + 1)
        k = (ordered * ranks > running).sum(axis=-1, keepdims=True)
        tau = np.take_along_axis(running, k - 1, axis=-1) / k
        self.p = np.moveaxis(np.clip(z - tau, 0, None), -1, self.axis)
        return self.p

    def backward(self, inputs, grad_outputs):
        (gp,) = grad_outputs
        support = self.p > 0
        total = (gp * support).sum(self.axis, keepdims=True)
        return support * (gp - total / support.sum(self.axis, keepdims=True))

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), 0.5 * rng.normal(size=(3, 5)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(axis=1), 0.5 * rng.normal(size=(2, 4, 3)))
        yield lk.Example(cls(), 0.3 * rng.normal(size=7))


class Maxout(lk.Function):
    """A maxout layer: the largest of several affine maps."""

    signature = "x: ... i, w: pieces i o, b: pieces o"

    def forward(self, inputs):
        x, w, b = inputs
        z = np.einsum("...i,kio->...ko", x, w) + b
        self.winner = z.argmax(axis=-2)
        return z.max(axis=-2)

    def backward(self, inputs, grad_outputs):
        x, w, b = inputs
        (gy,) = grad_outputs
        gz = gy[..., None, :] * (self.winner[..., None, :] == np.arange(len(w))[:, None])
        flat = gz.reshape(-1, *b.shape)
        gw = np.einsum("ni,nko->kio", x.reshape(-1, x.shape[-1]), flat)
        return np.einsum("...ko,kio->...i", gz, w), gw, flat.sum(axis=0)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(
            cls(), rng.normal(size=(5, 4)), rng.normal(size=(2, 4, 3)), rng.normal(size=(2, 3))
        )

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(
            cls(), rng.normal(size=(2, 3, 2)), rng.normal(size=(4, 2, 5)), rng.normal(size=(4, 5))
        )
        yield lk.Example(
            cls(), rng.normal(size=3), rng.normal(size=(3, 3, 2)), rng.normal(size=(3, 2))
        )


@dataclass
class GeneralisedMeanPool(lk.Function):
    """Generalised-mean pooling with a learnt exponent."""

    axes: tuple[int, ...] = (-2, -1)
    eps: float = 1e-6
    signature = "x, p:"

    def forward(self, inputs):
        x, p = inputs
        powered = x.clip(min=self.eps) ** p
        pooled = powered.mean(axis=self.axes)
        root = 1.0 / p
        return pooled**root

    def backward(self, inputs, grad_outputs):
        x, p = inputs
        gy = np.expand_dims(grad_outputs[0], self.axes)
        clamped = x.clip(min=self.eps)
        powered = clamped**p
        pooled = powered.mean(axis=self.axes, keepdims=True)
        y = pooled ** (1.0 / p)
        weights = powered / powered.sum(axis=self.axes, keepdims=True)
        mean_log = (weights * np.log(clamped)).sum(axis=self.axes, keepdims=True)
        gp = np.sum(gy * y * (mean_log / p - np.log(pooled) / p**2))
        return gy * y * weights / clamped * (x > self.eps), np.asarray(gp)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), rng.uniform(0.2, 3, (2, 3, 2, 4)), np.array(3.0))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(axes=(1,)), rng.uniform(0.2, 3, (2, 5, 3)), np.array(1.5))
        yield lk.Example(cls(eps=0.05), 1 + rng.normal(size=(1, 2, 3, 3)), np.array(2.2))


class GeneralisedMeanPoolRootAdded(GeneralisedMeanPool):
    """Loses the minus sign in the derivative of 1 / p."""

    mistake = Mistake("flipped", through=("root = 1.0 / p", "pooled**root"))

    def backward(self, inputs, grad_outputs):
        x, p = inputs
        gy = np.expand_dims(grad_outputs[0], self.axes)
        clamped = x.clip(min=self.eps)
        powered = clamped**p
        pooled = powered.mean(axis=self.axes, keepdims=True)
        y = pooled ** (1.0 / p)
        weights = powered / powered.sum(axis=self.axes, keepdims=True)
        mean_log = (weights * np.log(clamped)).sum(axis=self.axes, keepdims=True)
        gp = np.sum(gy * y * (mean_log / p + np.log(pooled) / p**2))
        return gy * y * weights / clamped * (x > self.eps), np.asarray(gp)


class AttentiveStatsPool(lk.Function):
    """Attentive statistics pooling: a weighted mean and standard deviation over the frames."""

    signature = "h: b t d, v: d, lengths?: int b"

    def forward(self, inputs):
        h, v, lengths = inputs
        e = np.tanh(h) @ v
        if lengths is not None:
            e[np.arange(h.shape[1]) >= lengths[:, None]] = -np.inf
        alpha = softmax(e, axis=1)[..., None]
        mu = np.sum(alpha * h, axis=1)
        second = np.sum(alpha * h**2, axis=1)
        var = second - mu**2
        sigma = np.sqrt(var + 1e-5)
        self.saved = alpha, mu, sigma
        return np.concatenate([mu, sigma], axis=1)

    def backward(self, inputs, grad_outputs):
        h, v, _ = inputs
        alpha, mu, sigma = self.saved
        gmu, gsigma = np.split(grad_outputs[0], 2, axis=1)
        gvar = gsigma / (2 * sigma)
        gmu = gmu - 2 * mu * gvar
        galpha = np.sum(gmu[:, None] * h + gvar[:, None] * h**2, axis=2, keepdims=True)
        ge = softmax_grad(alpha, galpha, axis=1)
        t = np.tanh(h)
        gh = alpha * (gmu[:, None] + 2 * h * gvar[:, None]) + ge * v * (1 - t**2)
        return gh, (ge * t).sum(axis=(0, 1)), None

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), rng.normal(size=(2, 5, 3)), rng.normal(size=3), np.array([5, 3]))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(), rng.normal(size=(3, 4, 2)), rng.normal(size=2))
        yield lk.Example(cls(), rng.normal(size=(3, 6, 4)), rng.normal(size=4), np.array([4, 6, 3]))


class AttentiveStatsPoolUncentredVariance(AttentiveStatsPool):
    """Forgets the squared mean in the variance."""

    mistake = Mistake("missing", through=("var = second - mu**2",))

    def backward(self, inputs, grad_outputs):
        h, v, _ = inputs
        alpha, _, sigma = self.saved
        gmu, gsigma = np.split(grad_outputs[0], 2, axis=1)
        gvar = gsigma / (2 * sigma)
        galpha = np.sum(gmu[:, None] * h + gvar[:, None] * h**2, axis=2, keepdims=True)
        ge = softmax_grad(alpha, galpha, axis=1)
        t = np.tanh(h)
        gh = alpha * (gmu[:, None] + 2 * h * gvar[:, None]) + ge * v * (1 - t**2)
        return gh, (ge * t).sum(axis=(0, 1)), None


@dataclass
class NetVLAD(lk.Function):
    """NetVLAD pooling: softly assigned residuals to cluster centres."""

    intra_norm: bool = True
    signature = "x: b n d, w: d k, centres: k d"

    def forward(self, inputs):
        x, w, centres = inputs
        assign = softmax(x @ w)
        residual = x[:, :, None, :] - centres
        vlad = np.einsum("bnk,bnkd->bkd", assign, residual)
        if self.intra_norm:
            vlad /= np.linalg.norm(vlad, axis=2, keepdims=True)
        return vlad.reshape(len(x), -1)

    def backward(self, inputs, grad_outputs):
        x, w, centres = inputs
        assign = softmax(x @ w)
        residual = x[:, :, None, :] - centres
        g = grad_outputs[0].reshape(len(x), *centres.shape)
        if self.intra_norm:
            g = unit_grad(np.einsum("bnk,bnkd->bkd", assign, residual), g)
        glogits = softmax_grad(assign, np.einsum("bkd,bnkd->bnk", g, residual))
        gx = assign @ g + glogits @ w.T
        return gx, np.einsum("bnd,bnk->dk", x, glogits), -np.einsum("bnk,bkd->kd", assign, g)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(
            cls(), rng.normal(size=(2, 5, 3)), rng.normal(size=(3, 4)), rng.normal(size=(4, 3))
        )

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(
            cls(intra_norm=False),
            rng.normal(size=(1, 4, 2)),
            rng.normal(size=(2, 3)),
            rng.normal(size=(3, 2)),
        )
        yield lk.Example(
            cls(), rng.normal(size=(3, 2, 4)), rng.normal(size=(4, 2)), rng.normal(size=(2, 4))
        )
