"""Layers of reinforcement learning and generative models."""

import math
from dataclasses import dataclass

import numpy as np

import layerkit as lk
from tests.paper_layers.mistake import Mistake

HALF_LOG_2PI = 0.5 * math.log(2 * math.pi)


def expit(x):
    return np.exp(-np.logaddexp(0.0, -x))


def softplus(x):
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


class NormalizedAdvantage(lk.Function):
    """The normalised advantage function: a Q-value that is quadratic in the action."""

    def forward(self, inputs):
        value, mu, entries, action = inputs
        batch, n = mu.shape
        rows, cols = np.tril_indices(n)
        diag = np.arange(n)
        chol = np.zeros((batch, n, n), dtype=mu.dtype)
        chol[:, rows, cols] = entries
        chol[:, diag, diag] = np.exp(chol[:, diag, diag])
        self.chol = chol
        precision = chol @ chol.mT
        delta = action - mu
        return value - 0.5 * np.einsum("bi,bij,bj->b", delta, precision, delta)

    def backward(self, inputs, grad_outputs):
        _, mu, _, action = inputs
        (gq,) = grad_outputs
        n = mu.shape[1]
        rows, cols = np.tril_indices(n)
        diag = np.arange(n)
        delta = action - mu
        gu = -gq[:, None] * np.einsum("bi,bij->bj", delta, self.chol)
        gchol = delta[:, :, None] * gu[:, None, :]
        gchol[:, diag, diag] *= self.chol[:, diag, diag]
        gdelta = np.einsum("bij,bj->bi", self.chol, gu)
        return gq, -gdelta, gchol[:, rows, cols], gdelta

    @classmethod
    def examples(cls, rng):
        yield lk.Example(
            cls(),
            rng.normal(size=2),
            rng.normal(size=(2, 3)),
            0.5 * rng.normal(size=(2, 6)),
            rng.normal(size=(2, 3)),
        )

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(
            cls(),
            rng.normal(size=5),
            rng.normal(size=(5, 2)),
            0.5 * rng.normal(size=(5, 3)),
            rng.normal(size=(5, 2)),
        )
        yield lk.Example(
            cls(),
            rng.normal(size=1),
            rng.normal(size=(1, 4)),
            0.5 * rng.normal(size=(1, 10)),
            rng.normal(size=(1, 4)),
        )


@dataclass
class SquashedGaussianPolicy(lk.Function):
    """Soft actor-critic's tanh-squashed Gaussian action and its log-probability."""

    limit: float = 1.0
    log_std_range: tuple[float, float] = (-5.0, 0.5)
    signature = "mean: ... a, log_std: ... a"

    def forward(self, inputs):
        mean, log_std = inputs
        log_std = np.clip(log_std, *self.log_std_range)
        eps = self.rng.standard_normal(mean.shape)
        self.spread = np.exp(log_std) * eps
        u = mean + self.spread
        self.squashed = np.tanh(u)
        log_prob = np.sum(-0.5 * eps**2 - log_std - HALF_LOG_2PI, axis=-1)
        correction = 2 * (math.log(2) - u - softplus(-2 * u))
        log_prob -= correction.sum(axis=-1)
        return self.limit * self.squashed, log_prob

    def backward(self, inputs, grad_outputs):
        _, log_std = inputs
        gaction, glog_prob = grad_outputs
        glog_prob = glog_prob[..., None]
        low, high = self.log_std_range
        gu = gaction * self.limit * (1 - self.squashed**2) + 2 * glog_prob * self.squashed
        return gu, (gu * self.spread - glog_prob) * ((log_std > low) & (log_std < high))

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), rng.normal(size=(4, 3)), rng.uniform(-2, 1, (4, 3)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(cls(limit=2.0), rng.normal(size=5), rng.uniform(-2, 0, 5))
        yield lk.Example(
            cls(log_std_range=(-1.0, 0.0)),
            rng.normal(size=(2, 3, 2)),
            rng.uniform(-2, 1, (2, 3, 2)),
        )


class SquashedGaussianPolicyHalfCorrection(SquashedGaussianPolicy):
    """The squashing correction's term lacks its factor of two."""

    mistake = Mistake("scaled", through=("correction = 2 * (", "log_prob -= correction.sum("))

    def backward(self, inputs, grad_outputs):
        _, log_std = inputs
        gaction, glog_prob = grad_outputs
        glog_prob = glog_prob[..., None]
        low, high = self.log_std_range
        gu = gaction * self.limit * (1 - self.squashed**2) + glog_prob * self.squashed
        return gu, (gu * self.spread - glog_prob) * ((log_std > low) & (log_std < high))


class MonotonicMixer(lk.Function):
    """QMIX's mixing network, whose non-negative weights come from the state."""

    signature = "qs: b agents, state: b s, hyper1: s wide, hyper_bias: s e, hyper2: s e"

    def forward(self, inputs):
        qs, state, hyper1, hyper_bias, hyper2 = inputs
        batch, agents = qs.shape
        w1 = np.abs(state @ hyper1).reshape(batch, agents, -1)
        b1 = state @ hyper_bias
        pre = (qs[:, None, :] @ w1).squeeze(1) + b1
        hidden = np.where(pre > 0, pre, np.expm1(pre))
        w2 = np.abs(state @ hyper2)
        return (hidden * w2).sum(axis=1, keepdims=True)

    def backward(self, inputs, grad_outputs):
        qs, state, hyper1, hyper_bias, hyper2 = inputs
        (gy,) = grad_outputs
        raw1, raw2 = state @ hyper1, state @ hyper2
        w1 = np.abs(raw1).reshape(*qs.shape, -1)
        pre = np.einsum("ba,bae->be", qs, w1) + state @ hyper_bias
        graw2 = gy * np.where(pre > 0, pre, np.expm1(pre)) * np.sign(raw2)
        gpre = gy * np.abs(raw2) * np.exp(np.minimum(pre, 0))
        graw1 = (qs[:, :, None] * gpre[:, None]).reshape(raw1.shape) * np.sign(raw1)
        gstate = graw1 @ hyper1.T + gpre @ hyper_bias.T + graw2 @ hyper2.T
        gqs = np.einsum("bae,be->ba", w1, gpre)
        return gqs, gstate, state.T @ graw1, state.T @ gpre, state.T @ graw2

    @classmethod
    def examples(cls, rng):
        yield lk.Example(
            cls(),
            rng.normal(size=(3, 2)),
            rng.normal(size=(3, 4)),
            rng.normal(size=(4, 6)),
            rng.normal(size=(4, 3)),
            rng.normal(size=(4, 3)),
        )

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(
            cls(),
            rng.normal(size=(2, 5)),
            rng.normal(size=(2, 3)),
            rng.normal(size=(3, 10)),
            rng.normal(size=(3, 2)),
            rng.normal(size=(3, 2)),
        )
        yield lk.Example(
            cls(),
            rng.normal(size=(4, 3)),
            rng.normal(size=(4, 2)),
            rng.normal(size=(2, 12)),
            rng.normal(size=(2, 4)),
            rng.normal(size=(2, 4)),
        )


class MonotonicMixerWithoutBias(MonotonicMixer):
    """The state gets nothing from the bias."""

    mistake = Mistake("missing", through=("b1 = state @ hyper_bias", ".squeeze(1) + b1"))

    def backward(self, inputs, grad_outputs):
        qs, state, hyper1, hyper_bias, hyper2 = inputs
        (gy,) = grad_outputs
        raw1, raw2 = state @ hyper1, state @ hyper2
        w1 = np.abs(raw1).reshape(*qs.shape, -1)
        pre = np.einsum("ba,bae->be", qs, w1) + state @ hyper_bias
        graw2 = gy * np.where(pre > 0, pre, np.expm1(pre)) * np.sign(raw2)
        gpre = gy * np.abs(raw2) * np.exp(np.minimum(pre, 0))
        graw1 = (qs[:, :, None] * gpre[:, None]).reshape(raw1.shape) * np.sign(raw1)
        gstate = graw1 @ hyper1.T + graw2 @ hyper2.T
        gqs = np.einsum("bae,be->ba", w1, gpre)
        return gqs, gstate, state.T @ graw1, state.T @ gpre, state.T @ graw2


@dataclass
class TuringAddressing(lk.Function):
    """A neural Turing machine's addressing: content, interpolation, shift and sharpening."""

    strength: float = 2.0
    gamma: float = 1.5
    signature = "memory: slots width, key: width, gate:, shift: offsets, previous: slots"

    def forward(self, inputs):
        memory, key, gate, shift, previous = inputs
        row_norms = np.linalg.norm(memory, axis=1)
        key_norm = np.linalg.norm(key)
        cosine = memory @ key / (row_norms * key_norm)
        content = np.exp(self.strength * cosine)
        content = content / content.sum()
        gated = gate * content + (1 - gate) * previous
        reach = len(shift) // 2
        shifted = sum(s * np.roll(gated, i - reach) for i, s in enumerate(shift))
        sharp = shifted**self.gamma
        weights = sharp / sharp.sum()
        self.memo = row_norms, key_norm, cosine, content, gated, shifted, weights
        return weights

    def backward(self, inputs, grad_outputs):
        memory, key, gate, shift, previous = inputs
        (gw,) = grad_outputs
        row_norms, key_norm, cosine, content, gated, shifted, weights = self.memo
        gshifted = self.gamma * weights / shifted * (gw - gw @ weights)
        reach = len(shift) // 2
        unrolled = np.array([np.roll(gshifted, reach - i) for i in range(len(shift))])
        ggated = shift @ unrolled
        gcos = self.strength * gate * content * (ggated - ggated @ content)
        gdot = gcos / (row_norms * key_norm)
        gmemory = np.outer(gdot, key) - (gcos * cosine / row_norms**2)[:, None] * memory
        gkey = gdot @ memory - (gcos @ cosine) * key / key_norm**2
        ggate = np.asarray(ggated @ (content - previous))
        return gmemory, gkey, ggate, unrolled @ gated, (1 - gate) * ggated

    @classmethod
    def examples(cls, rng):
        yield lk.Example(
            cls(),
            rng.normal(size=(5, 4)),
            rng.normal(size=4),
            np.array(0.7),
            rng.uniform(0.1, 0.6, 3),
            rng.uniform(0.1, 0.3, 5),
        )

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(
            cls(gamma=3.0),
            rng.normal(size=(7, 2)),
            rng.normal(size=2),
            np.array(0.4),
            rng.uniform(0.1, 0.3, 5),
            rng.uniform(0.1, 0.2, 7),
        )
        yield lk.Example(
            cls(strength=0.5),
            rng.normal(size=(4, 6)),
            rng.normal(size=6),
            np.array(0.9),
            rng.uniform(0.1, 0.6, 3),
            rng.uniform(0.1, 0.4, 4),
        )


class TuringAddressingFixedKeyNorm(TuringAddressing):
    """The key's norm is taken for a constant."""

    mistake = Mistake(
        "missing", through=("key_norm = np.linalg.norm(key)", "cosine = memory @ key /")
    )

    def backward(self, inputs, grad_outputs):
        memory, key, gate, shift, previous = inputs
        (gw,) = grad_outputs
        row_norms, key_norm, cosine, content, gated, shifted, weights = self.memo
        gshifted = self.gamma * weights / shifted * (gw - gw @ weights)
        reach = len(shift) // 2
        unrolled = np.array([np.roll(gshifted, reach - i) for i in range(len(shift))])
        ggated = shift @ unrolled
        gcos = self.strength * gate * content * (ggated - ggated @ content)
        gdot = gcos / (row_norms * key_norm)
        gmemory = np.outer(gdot, key) - (gcos * cosine / row_norms**2)[:, None] * memory
        gkey = gdot @ memory
        ggate = np.asarray(ggated @ (content - previous))
        return gmemory, gkey, ggate, unrolled @ gated, (1 - gate) * ggated


@dataclass
class QuantileHuberLoss(lk.Function):
    """The quantile Huber loss of distributional Q-learning, at the actions taken."""

    kappa: float = 1.0
    signature = "quantiles: b actions n, taken: int[actions] b, target: b m"

    def _errors(self, quantiles, taken, target):
        batch, _, n = quantiles.shape
        tau = (np.arange(n) + 0.5) / n
        predicted = quantiles[np.arange(batch), taken]
        u = target[:, None, :] - predicted[:, :, None]
        return u, np.abs(tau[:, None] - (u < 0).astype(u.dtype))

    def forward(self, inputs):
        u, weight = self._errors(*inputs)
        k = self.kappa
        huber = np.where(abs(u) <= k, 0.5 * u * u, k * (abs(u) - 0.5 * k))
        return (weight * huber / k).mean(axis=2).sum(axis=1).mean()

    def backward(self, inputs, grad_outputs):
        quantiles, taken, target = inputs
        u, weight = self._errors(*inputs)
        gu = grad_outputs[0] * weight * np.clip(u / self.kappa, -1, 1) / target.size
        gquantiles = np.zeros_like(quantiles)
        gquantiles[np.arange(len(taken)), taken] = -gu.sum(2)
        return gquantiles, None, gu.sum(1)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(
            cls(), rng.normal(size=(3, 2, 4)), np.array([1, 0, 1]), rng.normal(size=(3, 4))
        )

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(
            cls(kappa=0.3), rng.normal(size=(2, 4, 5)), np.array([3, 1]), rng.normal(size=(2, 3))
        )
        yield lk.Example(
            cls(kappa=2.0),
            rng.normal(size=(5, 3, 2)),
            rng.integers(0, 3, 5),
            rng.normal(size=(5, 6)),
        )


class PlanarFlow(lk.Function):
    """A planar normalising flow, constrained to be invertible, and its log-determinant."""

    signature = "z: n d, u: d, w: d, b:"

    def forward(self, inputs):
        z, u, w, b = inputs
        wu = np.inner(w, u)
        slope = softplus(wu) - 1
        u_hat = u + (slope - wu) * w / np.inner(w, w)
        h = np.tanh(z @ w + b)
        moved = z + np.outer(h, u_hat)
        h_prime = 1 - h**2
        log_det = np.log(np.abs(1 + h_prime * slope))
        return moved, log_det

    def backward(self, inputs, grad_outputs):
        z, u, w, b = inputs
        gy, glog_det = grad_outputs
        wu, ww = w @ u, w @ w
        slope = softplus(wu) - 1
        c = (slope - wu) / ww
        h = np.tanh(z @ w + b)
        gdet = glog_det / (1 + (1 - h**2) * slope)
        gh = gy @ (u + c * w) - 2 * h * slope * gdet
        ga = gh * (1 - h**2)
        gu_hat = h @ gy
        gc = gu_hat @ w
        gwu = (gdet @ (1 - h**2) + gc / ww) * expit(wu) - gc / ww
        gw = ga @ z + c * gu_hat + gwu * u - 2 * gc * c * w / ww
        return gy + np.outer(ga, w), gu_hat + gwu * w, gw, np.asarray(ga.sum())

    @classmethod
    def examples(cls, rng):
        yield lk.Example(
            cls(),
            rng.normal(size=(4, 3)),
            rng.normal(size=3),
            0.7 * rng.normal(size=3),
            np.array(0.2),
        )

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(
            cls(),
            rng.normal(size=(1, 5)),
            rng.normal(size=5),
            0.5 * rng.normal(size=5),
            np.array(-0.4),
        )
        yield lk.Example(
            cls(), rng.normal(size=(6, 2)), rng.normal(size=2), rng.normal(size=2), np.array(0.0)
        )


class PlanarFlowFlippedCurvature(PlanarFlow):
    """The activation's term from the log-determinant has the wrong sign."""

    mistake = Mistake("flipped", through=("h_prime = 1 - h**2", "log_det = np.log("))

    def backward(self, inputs, grad_outputs):
        z, u, w, b = inputs
        gy, glog_det = grad_outputs
        wu, ww = w @ u, w @ w
        slope = softplus(wu) - 1
        c = (slope - wu) / ww
        h = np.tanh(z @ w + b)
        gdet = glog_det / (1 + (1 - h**2) * slope)
        gh = gy @ (u + c * w) + 2 * h * slope * gdet
        ga = gh * (1 - h**2)
        gu_hat = h @ gy
        gc = gu_hat @ w
        gwu = (gdet @ (1 - h**2) + gc / ww) * expit(wu) - gc / ww
        gw = ga @ z + c * gu_hat + gwu * u - 2 * gc * c * w / ww
        return gy + np.outer(ga, w), gu_hat + gwu * w, gw, np.asarray(ga.sum())


@dataclass
class MaskedAffineCoupling(lk.Function):
    """Real NVP's masked affine coupling, in either direction, and its log-determinant."""

    inverse: bool = False
    clamp: float = 2.0

    def forward(self, inputs):
        x, mask, w_scale, w_shift = inputs
        frozen = x * mask
        free = ~mask
        log_s = self.clamp * np.tanh(frozen @ w_scale) * free
        t = (frozen @ w_shift) * free
        if self.inverse:
            return (x - t) * np.exp(-log_s), -log_s.sum(-1)
        y = x * np.exp(log_s) + t
        log_det = np.sum(log_s, axis=-1)
        return y, log_det

    def backward(self, inputs, grad_outputs):
        x, mask, w_scale, w_shift = inputs
        gy, glog_det = grad_outputs
        frozen = x * mask
        bounded = np.tanh(frozen @ w_scale) * ~mask
        if self.inverse:
            gx = gy * np.exp(-self.clamp * bounded)
            gt = -gx * ~mask
            glog_s = -gx * (x - frozen @ w_shift) - glog_det[..., None]
        else:
            gx = gy * np.exp(self.clamp * bounded)
            gt = gy * ~mask
            glog_s = gx * x + glog_det[..., None]
        gs = glog_s * self.clamp * (1 - bounded**2) * ~mask
        gx = gx + (gs @ w_scale.T + gt @ w_shift.T) * mask
        d = x.shape[-1]
        rows = frozen.reshape(-1, d).T
        return gx, None, rows @ gs.reshape(-1, d), rows @ gt.reshape(-1, d)

    @classmethod
    def examples(cls, rng):
        yield lk.Example(
            cls(),
            rng.normal(size=(3, 4)),
            np.arange(4) % 2 == 0,
            0.5 * rng.normal(size=(4, 4)),
            rng.normal(size=(4, 4)),
        )

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(
            cls(inverse=True),
            rng.normal(size=(2, 5)),
            np.arange(5) < 2,
            0.5 * rng.normal(size=(5, 5)),
            rng.normal(size=(5, 5)),
        )
        yield lk.Example(
            cls(clamp=0.8),
            rng.normal(size=(2, 4, 3)),
            np.arange(3) > 0,
            0.5 * rng.normal(size=(3, 3)),
            rng.normal(size=(3, 3)),
        )


class InvertibleChannelMix(lk.Function):
    """Glow's invertible 1×1 convolution, which adds to a running log-determinant."""

    signature = "x: b c h w, weight: c c, log_det?: b"

    def forward(self, inputs):
        x, weight, log_det = inputs
        b, _, h, w = x.shape
        y = np.einsum("oc,bchw->bohw", weight, x)
        change = h * w * np.linalg.slogdet(weight)[1]
        if log_det is None:
            log_det = np.zeros(b, dtype=x.dtype)
        return y, log_det + change

    def backward(self, inputs, grad_outputs):
        x, weight, _ = inputs
        gy, glog_det = grad_outputs
        pixels = x.shape[2] * x.shape[3]
        gweight = np.einsum("bohw,bchw->oc", gy, x)
        gweight += pixels * glog_det.sum() * np.linalg.inv(weight).T
        return np.einsum("oc,bohw->bchw", weight, gy), gweight, glog_det

    @classmethod
    def examples(cls, rng):
        yield lk.Example(
            cls(), rng.normal(size=(2, 3, 2, 2)), np.eye(3) + 0.2 * rng.normal(size=(3, 3))
        )

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(
            cls(),
            rng.normal(size=(3, 2, 1, 4)),
            np.eye(2)[::-1] + 0.2 * rng.normal(size=(2, 2)),
            rng.normal(size=3),
        )
        yield lk.Example(
            cls(), rng.normal(size=(1, 4, 3, 2)), np.eye(4) + 0.2 * rng.normal(size=(4, 4))
        )


class InvertibleChannelMixOnePixel(InvertibleChannelMix):
    """The log-determinant's term is counted once, not once a pixel."""

    mistake = Mistake(
        "scaled", through=("change = h * w * np.linalg.slogdet(weight)[1]", "log_det + change")
    )

    def backward(self, inputs, grad_outputs):
        x, weight, _ = inputs
        gy, glog_det = grad_outputs
        gweight = np.einsum("bohw,bchw->oc", gy, x)
        gweight += glog_det.sum() * np.linalg.inv(weight).T
        return np.einsum("oc,bohw->bchw", weight, gy), gweight, glog_det


@dataclass
class DiscretizedLogisticMixture(lk.Function):
    """PixelCNN++'s negative log-likelihood of pixels under a discretised logistic mixture."""

    levels: int = 16
    signature = "pixels: int ..., logits: ... k, means: ... k, log_scales: ... k"

    def forward(self, inputs):
        pixels, logits, means, log_scales = inputs
        top = self.levels - 1
        pixels = pixels[..., None]
        centred = 2 * pixels / top - 1 - means
        self.inv_scale = np.exp(-log_scales)
        self.hi = self.inv_scale * (centred + 1 / top)
        self.lo = self.inv_scale * (centred - 1 / top)
        self.cdf_hi = np.where(pixels == top, 1.0, expit(self.hi))
        self.cdf_lo = np.where(pixels == 0, 0.0, expit(self.lo))
        pi = np.exp(logits - np.max(logits, axis=-1, keepdims=True))
        self.pi = pi / np.sum(pi, axis=-1, keepdims=True)
        self.prob = np.sum(self.pi * (self.cdf_hi - self.cdf_lo), axis=-1, keepdims=True)
        return -np.log(self.prob).sum()

    def backward(self, inputs, grad_outputs):
        (g,) = grad_outputs
        gmass = -g * self.pi / self.prob
        ghi = gmass * self.cdf_hi * (1 - self.cdf_hi)
        glo = -gmass * self.cdf_lo * (1 - self.cdf_lo)
        glogits = gmass * (self.cdf_hi - self.cdf_lo) + g * self.pi
        return None, glogits, -(ghi + glo) * self.inv_scale, -ghi * self.hi - glo * self.lo

    @classmethod
    def examples(cls, rng):
        yield lk.Example(
            cls(),
            np.array([[0, 7, 15], [3, 9, 12]]),
            rng.normal(size=(2, 3, 2)),
            rng.uniform(-1, 1, (2, 3, 2)),
            rng.uniform(-1, 0, (2, 3, 2)),
        )

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(
            cls(levels=256),
            rng.integers(0, 256, 5),
            rng.normal(size=(5, 3)),
            rng.uniform(-1, 1, (5, 3)),
            rng.uniform(-1, 0, (5, 3)),
        )
        pixels = rng.integers(0, 4, (2, 2, 3))
        yield lk.Example(
            cls(levels=4),
            pixels,
            rng.normal(size=(2, 2, 3, 4)),
            rng.uniform(-1, 1, (2, 2, 3, 4)),
            rng.uniform(-1, 0, (2, 2, 3, 4)),
        )


@dataclass
class MinibatchDiscrimination(lk.Function):
    """Minibatch discrimination, which tells a discriminator how alike its samples are."""

    kernels: int = 2
    concatenate: bool = True

    def forward(self, inputs):
        x, t = inputs
        xp = self.xp
        m = xp.dot(x, t).reshape(len(x), self.kernels, -1)
        diffs = xp.expand_dims(m, 1) - xp.expand_dims(m, 0)
        closeness = xp.exp(-xp.abs(diffs).sum(axis=3))
        features = closeness.sum(axis=1) - 1
        self.signs, self.closeness = xp.sign(diffs), closeness
        return xp.concatenate((x, features), axis=1) if self.concatenate else features

    def backward(self, inputs, grad_outputs):
        x, t = inputs
        (gy,) = grad_outputs
        gdiffs = -(gy[:, None, -self.kernels :] * self.closeness)[..., None] * self.signs
        gm = (gdiffs.sum(1) - gdiffs.sum(0)).reshape(len(x), -1)
        gx = gm @ t.T
        if self.concatenate:
            gx += gy[:, : x.shape[1]]
        return gx, x.T @ gm

    @classmethod
    def examples(cls, rng):
        yield lk.Example(cls(), rng.normal(size=(4, 3)), 0.4 * rng.normal(size=(3, 6)))

    @classmethod
    def elsewhere(cls, rng):
        yield lk.Example(
            cls(kernels=4, concatenate=False),
            rng.normal(size=(3, 5)),
            0.4 * rng.normal(size=(5, 8)),
        )
        yield lk.Example(cls(kernels=1), rng.normal(size=(6, 2)), 0.4 * rng.normal(size=(2, 3)))
