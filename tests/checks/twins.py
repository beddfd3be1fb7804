"""For each check of the contract, a layer that breaks only that rule, and its honest twin.

Each function takes ``broken`` and an rng, and returns an Example.
"""

import math

import numpy as np

import layerkit as lk
from layerkit.checks.api import suite_for

TWINS = []


def breaks(*checks):
    """Register a pair. The first check is its own; any others meet the same inputs on the way."""

    def add(make):
        TWINS.append((make, checks))
        return make

    return add


def function(forward, backward, signature=None):
    """Make a Function from ``forward(self, *inputs)`` and ``backward(self, *inputs, *grads)``."""

    class Layer(lk.Function):
        def forward(self, inputs):
            return forward(self, *inputs)

        def backward(self, inputs, grad_outputs):
            return backward(self, *inputs, *grad_outputs)

    Layer.signature = signature
    return Layer()


def only(check, layer, *inputs, **options):
    """Run just the check of this name, and return the Report."""
    suite = suite_for(lk.Example(layer, *inputs, **options))
    return suite.report(0, [step for step in suite.steps(0) if step.id.endswith(f"-{check}")])


def floats(rng, *shape):
    return rng.standard_normal(shape, dtype=np.float32)


def sum_rows(array):
    return array.sum(axis=tuple(range(array.ndim - 1)))


class Gain(lk.Link):
    def __init__(self):
        super().__init__()
        self.gain = lk.Parameter(np.ones(3, np.float32))

    def forward(self, x):
        return x * self.gain


@breaks("runs")
def gradient_count(broken, rng):
    layer = function(lambda _, a, b: a + b, lambda _, a, b, gy: (gy,) * (2 - broken))
    return lk.Example(layer, floats(rng, 4), floats(rng, 4))


@breaks("no-writes")
def scales_upstream_in_place(broken, rng):
    def backward(self, x, gy):
        return np.multiply(gy, 2, out=gy if broken else None)

    return lk.Example(function(lambda _, x: 2 * x, backward), floats(rng, 4))


@breaks("no-writes")
def scatters_into_its_input(broken, rng):
    def forward(self, x):
        y = x if broken else x.copy()
        np.add.at(y, np.array([0]), 1)
        return y + 0

    return lk.Example(function(forward, lambda _, x, gy: gy), floats(rng, 4))


@breaks("no-writes")
def scatters_into_upstream(broken, rng):
    def backward(self, x, gy):
        gx = gy if broken else gy.copy()
        np.multiply.at(gx, np.arange(len(x)), 2)
        return gx

    return lk.Example(function(lambda _, x: 2 * x, backward), floats(rng, 4))


@breaks("gradients")
def cosine_sign(broken, rng):
    sign = 1 if broken else -1
    layer = function(lambda _, x: np.cos(x), lambda _, x, gy: sign * gy * np.sin(x))
    return lk.Example(layer, floats(rng, 4, 3))


@breaks("random-parameters")
def forgets_its_gain(broken, rng):
    scale = function(
        lambda _, x, g: x * g, lambda _, x, g, gy: (gy if broken else gy * g, sum_rows(gy * x))
    )

    class Layer(Gain):
        def forward(self, x):
            return scale(x, self.gain)

    return lk.Example(Layer(), floats(rng, 4, 3))


@breaks("small-inputs")
def forgets_epsilon(broken, rng):
    def backward(self, x, gy):
        return gy / (x + (0 if broken else 1e-8))

    def forward(self, x):
        if (x <= 0).any():
            raise lk.InputError("x must be positive")
        return np.log(x + 1e-8)

    return lk.Example(function(forward, backward), rng.uniform(1, 2, 4))


@breaks("large-inputs")
def softplus_overflows(broken, rng):
    def backward(self, x, gy):
        return gy * (np.exp(x) / (1 + np.exp(x)) if broken else np.exp(-np.logaddexp(0, -x)))

    return lk.Example(function(lambda _, x: np.logaddexp(0, x), backward), floats(rng, 4, 5))


@breaks("large-inputs")
def ignores_its_clip(broken, rng):
    def backward(self, x, gy):
        return gy if broken else gy * (abs(x) <= 50)

    return lk.Example(function(lambda _, x: np.clip(x, -50, 50), backward), floats(rng, 4, 5))


@breaks("zeros")
def cumprod_divides(broken, rng):
    def backward(self, x, gy):
        if broken:
            return np.cumsum((gy * np.cumprod(x))[::-1])[::-1] / x
        others = np.where(np.eye(len(x), dtype=bool), 1, x)
        return np.triu(np.cumprod(others, axis=1)) @ gy

    return lk.Example(function(lambda _, x: np.cumprod(x), backward), floats(rng, 5))


@breaks("ties", "zeros")
def max_gives_all_to_each(broken, rng):
    def backward(self, x, gy):
        wins = (x == x.max(-1, keepdims=True)).astype(x.dtype)
        return gy[..., None] * (wins if broken else wins / wins.sum(-1, keepdims=True))

    return lk.Example(function(lambda _, x: x.max(-1), backward), floats(rng, 4, 5))


@breaks("repeated-indices", "distinct-axes", "equal-axes")
def gather_overwrites(broken, rng):
    def backward(self, table, rows, gy):
        grad = np.zeros_like(table)
        if broken:
            grad[rows] += gy
        else:
            np.add.at(grad, rows, gy)
        return grad, None

    layer = function(lambda _, table, rows: table[rows], backward)
    return lk.Example(layer, floats(rng, 6, 2), np.array([4, 0, 2]))


@breaks("absent-inputs")
def needs_its_optional_input(broken, rng):
    def backward(self, x, bias, gy):
        return gy, gy.reshape(bias.shape) if broken or bias is not None else None

    layer = function(lambda _, x, b: x + (0 if b is None else b), backward, "x: n, bias?: n")
    return lk.Example(layer, floats(rng, 3), floats(rng, 3))


@breaks("batch-of-one")
def squeezes_the_batch(broken, rng):
    def backward(self, x, gy):
        return gy.squeeze() if broken else gy.squeeze(-1)

    return lk.Example(function(lambda _, x: x[..., None], backward), floats(rng, 4, 3))


@breaks("empty-batch")
def reshapes_by_minus_one(broken, rng):
    def backward(self, x, gy):
        return gy.reshape(len(x), -1) if broken else gy.reshape(x.shape)

    return lk.Example(function(lambda _, x: x.ravel(), backward), floats(rng, 4, 3))


@breaks("more-axes")
def sums_one_axis(broken, rng):
    def backward(self, x, bias, gy):
        return gy, gy.sum(0) if broken else sum_rows(gy)

    layer = function(lambda _, x, b: x + b, backward, "x: ... n, bias: n")
    return lk.Example(layer, floats(rng, 4, 3), floats(rng, 3))


@breaks("distinct-axes", "batch-of-one")
def divides_by_the_other_axis(broken, rng):
    def backward(self, x, gy):
        return np.broadcast_to(gy[:, None] / x.shape[0 if broken else 1], x.shape)

    return lk.Example(function(lambda _, x: x.mean(1), backward, "x: b n"), floats(rng, 4, 4))


@breaks("equal-axes")
def finds_the_axis_by_length(broken, rng):
    def backward(self, x, bias, gy):
        return gy, gy.sum(1 - x.shape.index(len(bias)) if broken else 0)

    layer = function(lambda _, x, b: x + b, backward, "x: b n, bias: n")
    return lk.Example(layer, floats(rng, 5, 4), floats(rng, 4))


@breaks("layout")
def writes_through_ravel(broken, rng):
    def backward(self, x, gy):
        gx = np.zeros_like(gy) if broken else np.zeros(gy.shape, gy.dtype)
        gx.ravel()[:] = 2 * gy.ravel()
        return gx

    return lk.Example(function(lambda _, x: 2 * x, backward), floats(rng, 4, 3))


@breaks("layout")
def reads_in_memory_order(broken, rng):
    def forward(self, x):
        return x.ravel("K" if broken else "C")

    return lk.Example(function(forward, lambda _, x, gy: gy.reshape(x.shape)), floats(rng, 4, 3))


@breaks("dtype")
def widens_its_gradient(broken, rng):
    root = np.sqrt(2) if broken else math.sqrt(2)
    layer = function(lambda _, x: x * math.sqrt(2), lambda _, x, gy: gy * root)
    return lk.Example(layer, rng.standard_normal(4))


@breaks("dtype")
def narrows_its_output(broken, rng):
    def forward(self, x):
        return (2 * x).astype(np.float32 if broken else x.dtype)

    return lk.Example(function(forward, lambda _, x, gy: 2 * gy), floats(rng, 4))


@breaks("second-backward")
def uses_up_what_it_saved(broken, rng):
    def forward(self, x):
        self.slope = np.cos(x)
        return np.sin(x)

    def backward(self, x, gy):
        return np.multiply(self.slope, gy, out=self.slope if broken else None)

    return lk.Example(function(forward, backward), floats(rng, 4))


@breaks("reuse")
def saves_on_the_class(broken, rng):
    def forward(self, x):
        (type(self) if broken else self).slope = np.cos(x)
        return np.sin(x)

    return lk.Example(function(forward, lambda self, x, gy: gy * self.slope), floats(rng, 4))


@breaks("reuse")
def saves_its_mask_on_the_link(broken, rng):
    class Layer(lk.Link):
        def forward(self, x):
            mask = self.mask = (lk.rng().random(x.shape) < 0.5) | (not self.training)
            return function(
                lambda _, x: x * mask, lambda _, x, gy: gy * (self.mask if broken else mask)
            )(x)

    return lk.Example(Layer(), floats(rng, 6, 5))


@breaks("each-output")
def stops_at_an_unused_output(broken, rng):
    def backward(self, x, g_sin, g_cos):
        if broken and not g_sin.any():
            return None
        return g_sin * np.cos(x) - g_cos * np.sin(x)

    return lk.Example(function(lambda _, x: (np.sin(x), np.cos(x)), backward), floats(rng, 4))


@breaks("needs-grad")
def reads_the_wrong_flag(broken, rng):
    def backward(self, a, b, gy):
        return gy * b, gy * a if self.needs_grad[0 if broken else 1] else None

    return lk.Example(function(lambda _, a, b: a * b, backward), floats(rng, 4), floats(rng, 4))


@breaks("other-mode")
def keeps_the_training_scale(broken, rng):
    class Layer(lk.Link):
        def forward(self, x):
            scale = 2 if self.training else 1
            slope = 2 if broken else scale
            return function(lambda _, x: x * scale, lambda _, x, gy: gy * slope)(x)

    return lk.Example(Layer(), floats(rng, 4))


@breaks("registered")
def holds_a_variable(broken, rng):
    layer = Gain()
    del layer.gain
    layer.gain = (lk.Variable if broken else lk.Parameter)(np.ones(3, np.float32))
    return lk.Example(layer, floats(rng, 4, 3))


@breaks("unused-parameter")
def never_uses_its_bias(broken, rng):
    layer = Gain()
    layer.bias = lk.Parameter(np.zeros(3, np.float32), requires_grad=broken)
    return lk.Example(layer, floats(rng, 4, 3))


class Centering(lk.Link):
    """Subtracts a running mean in evaluation mode."""

    def __init__(self, registers=True, always_updates=False):
        super().__init__()
        self.always_updates = always_updates
        if registers:
            self.register_buffer("mean", np.zeros(3, np.float32))
        self.mean = np.zeros(3, np.float32)

    def forward(self, x):
        y = x * 1 if self.training else x - self.mean.astype(x.dtype)
        if (self.training or self.always_updates) and len(x):
            self.mean = 0.9 * self.mean + 0.1 * x.data.reshape(-1, 3).mean(0)
        return y


@breaks("state-dict")
def running_mean_is_no_buffer(broken, rng):
    return lk.Example(Centering(registers=not broken), floats(rng, 4, 3))


@breaks("deepcopy")
def closes_over_itself(broken, rng):
    class Layer(Gain):
        def __init__(self):
            super().__init__()
            self.apply = (lambda x: self.scale(x)) if broken else self.scale

        def scale(self, x):
            return x * self.gain

        def forward(self, x):
            return self.apply(x)

    return lk.Example(Layer(), floats(rng, 4, 3))


@breaks("eval-mode")
def updates_in_evaluation(broken, rng):
    return lk.Example(Centering(always_updates=broken), floats(rng, 4, 3))


@breaks("eval-mode")
def drops_in_evaluation(broken, rng):
    class Layer(lk.Link):
        def forward(self, x):
            return x * (lk.rng().random(x.shape) < (0.5 if self.training or broken else 1))

    return lk.Example(Layer(), floats(rng, 4, 3))


@breaks("value-range")
def knee_in_the_wrong_place(broken, rng):
    def backward(_, x, gy):
        return gy * np.where(x < -3, 0, np.where(x > (2.5 if broken else 3), 1, (2 * x + 3) / 6))

    layer = function(lambda _, x: x * np.clip(x + 3, 0, 6) / 6, backward)
    return lk.Example(layer, floats(rng, 4, 3) / 2)


@breaks("large-mean")
def one_pass_variance_in_backward(broken, rng):
    def mean(x):
        return x.mean(-1, keepdims=True)

    def forward(_, x):
        return (x - mean(x)) / np.sqrt(x.var(-1, keepdims=True) + 1)

    def backward(self, x, gy):
        y = forward(self, x)
        variance = mean(x * x) - mean(x) ** 2 if broken else x.var(-1, keepdims=True)
        return (gy - mean(gy) - y * mean(gy * y)) / np.sqrt(variance + 1)

    return lk.Example(function(forward, backward), floats(rng, 4, 5))


@breaks("labels")
def takes_label_zero_for_padding(broken, rng):
    def backward(_, x, labels, gy):
        is_used = (labels > 0 if broken else labels >= 0)[:, None]
        return gy[:, None] * (np.arange(x.shape[1]) == labels[:, None]) * is_used, None

    layer = function(
        lambda _, x, labels: x[np.arange(len(x)), labels], backward, "x: n 5, labels: int[5] n"
    )
    return lk.Example(layer, floats(rng, 3, 5), np.array([2, 1, 3]))


@breaks("masks")
def divides_by_an_empty_row(broken, rng):
    def count(x, mask, least):
        return np.maximum(mask.sum(-1, dtype=x.dtype), least)

    layer = function(
        lambda _, x, mask: (x * mask).sum(-1) / count(x, mask, 1),
        lambda _, x, mask, gy: ((gy / count(x, mask, 1 - broken))[:, None] * mask, None),
    )
    return lk.Example(layer, floats(rng, 2, 3), np.ones((2, 3), bool))


@breaks("shared-input")
def counts_one_use_of_one_array(broken, rng):
    def backward(_, a, b, gy):
        return gy * b, gy * a * (not (broken and np.shares_memory(a, b)))

    return lk.Example(function(lambda _, a, b: a * b, backward), *floats(rng, 2, 4, 3))


@breaks("lengths")
def overwrites_each_tile(broken, rng):
    def backward(_, q, k, gy):
        gq = np.zeros(q.shape, q.dtype)
        for i in range(0, len(k), 48):
            gq = gq * (not broken) + gy[:, i : i + 48] @ k[i : i + 48]
        return gq, gy.T @ q

    layer = function(lambda _, q, k: q @ k.T, backward)
    return lk.Example(layer, floats(rng, 3, 4), floats(rng, 5, 4))


@breaks("reference")
def divides_by_one_less(broken, rng):
    def count(x):
        return max(x.shape[-1] - broken, 1)

    layer = function(
        lambda _, x: x.sum(-1) / count(x),
        lambda _, x, gy: np.broadcast_to(gy[..., None] / count(x), x.shape),
    )
    return lk.Example(layer, floats(rng, 4, 3), reference=lambda x: x.mean(-1))


@breaks("causal")
def sums_from_the_far_end(broken, rng):
    order = slice(None, None, -1 if broken else 1)
    return lk.Example(
        lambda x: x @ np.triu(np.ones((x.shape[1],) * 2, x.dtype))[order, order],
        floats(rng, 4, 3),
        causal=1,
    )


@breaks("independent")
def centres_over_the_samples(broken, rng):
    axis = 0 if broken else 1
    return lk.Example(lambda x: x - x.mean(axis, keepdims=True), floats(rng, 4, 3), independent=0)


# These checks make notes, which fail only in a strict run.

NOTES = {"stop-gradient", "unchecked", "overflow", "half-precision", "coverage"}


@breaks("stop-gradient")
def detaches_a_factor(broken, rng):
    return lk.Example(lambda x: x * (x.detach() if broken else x), floats(rng, 4, 3))


@breaks("unchecked")
def cancels_an_input(broken, rng):
    return lk.Example(lambda x, w: x + w - broken * w, floats(rng, 4, 3), floats(rng, 3))


@breaks("overflow")
def overflows_in_float32(broken, rng):
    layer = function(
        lambda _, x: np.log1p(np.exp(x)) if broken else np.logaddexp(x, 0),
        lambda _, x, gy: gy * np.exp(-np.logaddexp(-x, 0)),
    )
    return lk.Example(layer, floats(rng, 4, 3))


@breaks("half-precision")
def adds_up_in_float16(broken, rng):
    def backward(_, x, b, gy):
        wide = gy.dtype if broken else np.promote_types(gy.dtype, np.float32)
        return gy, gy.sum(axis=0, dtype=wide).astype(gy.dtype)

    x, b = floats(rng, 4, 3).astype(np.float16), floats(rng, 3).astype(np.float16)
    return lk.Example(function(lambda _, x, b: x + b, backward), x, b)


@breaks("coverage")
def has_a_branch_that_never_runs(broken, rng):
    def backward(_, x, gy):
        if not broken:
            return 2 * gy
        return gy + gy

    def plain(_, x, gy):
        return 2 * gy

    return lk.Example(function(lambda _, x: 2 * x, backward if broken else plain), floats(rng, 4))
