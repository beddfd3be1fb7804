"""The one table of cases: for each bundled layer, how to draw a call that PyTorch takes too.

A function's case returns its arguments, and a link's those of its constructor and of its call.
Arguments go by position wherever they can, which holds their order to PyTorch's.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from hypothesis import strategies as st

import layerkit as lk

#: PyTorch's word for each of ours that differs.
KEYWORDS = {"axis": "dim", "keepdims": "keepdim"}


def bundled():
    """Return the entry of every bundled layer, by name."""
    plugins = [plugin for plugin in lk.Registry().plugins() if plugin.bundled]
    return {name: entry for plugin in plugins for name, entry in plugin.entries.items()}


class Call:
    def __init__(self, *args, **kwargs):
        self.args, self.kwargs = args, kwargs

    def __repr__(self):
        return f"Call(*{self.args}, **{self.kwargs})"


class Constant(NamedTuple):
    """A float array that gets no gradient."""

    array: np.ndarray


class Draw:
    """Hypothesis chooses shapes and settings, and the seed of the values."""

    def __init__(self, draw):
        self.draw = draw
        self.rng = np.random.default_rng(draw(st.integers(0, 2**32)))

    def int(self, low, high):
        return self.draw(st.integers(low, high))

    def pick(self, *options):
        return options[self.int(0, len(options) - 1)]

    def flag(self):
        return self.draw(st.booleans())

    def shape(self, fewest=0, most=3, shortest=1):
        return tuple(self.int(shortest, 4) for _ in range(self.int(fewest, most)))

    def pair(self, low, high):
        return self.int(low, high), self.int(low, high)

    def axis(self, ndim):
        return self.int(-ndim, ndim - 1)

    def broadcast(self, shape):
        """Return a shape that broadcasts to this one."""
        return tuple(self.pick(n, 1) for n in shape[self.int(0, len(shape)) :])

    def floats(self, *shape, scale=1):
        return np.asarray(scale * self.rng.standard_normal(shape))

    def maybe(self, *shape):
        return self.floats(*shape) if self.flag() else None

    def positive(self, *shape):
        return np.asarray(self.rng.uniform(0.1, 3, shape))

    def tied(self, *shape):
        """Return values that half the time are whole numbers, so that ties and kinks are hit."""
        x = self.floats(*shape)
        return np.asarray(x.round()) if self.flag() else x


class Case(NamedTuple):
    draw: Callable
    #: Takes the module torch and the arguments. By default, PyTorch's layer of the same name.
    reference: Callable | None = None


def elementwise(d):
    return Call(np.asarray(d.tied(*d.shape(shortest=0)) * d.pick(1, 4)))


def positive(d):
    return Call(d.positive(*d.shape(shortest=0)))


def gelu(d):
    return Call(*elementwise(d).args, approximate=d.pick("none", "tanh"))


def softplus(d):
    return Call(*elementwise(d).args, *d.pick((), (2.5,), (-1.0,), (0.7, 1.0)))


def softmax(d):
    x = d.floats(*d.shape(1, shortest=0), scale=d.pick(1, 100))
    return Call(x, d.axis(x.ndim))


def dropout(d):
    # The two draw different masks, so these are the settings that leave nothing to chance.
    return Call(d.floats(*d.shape()), *d.pick((0.0, True), (1.0, True), (0.4, False)))


def classified(d):
    classes, rest = d.int(1, 5), d.shape()
    logits = d.floats(*rest[:1], classes, *rest[1:], scale=d.pick(1, 1e4))
    ignored = d.pick(-100, -1, classes - 1) if classes > 1 else -100
    labels = np.where(d.rng.random(rest) < 0.3, ignored, d.rng.integers(classes, size=rest))
    labels.flat[0] = 0  # with none left, PyTorch's mean is NaN
    return Call(logits, labels, ignore_index=ignored), classes


def cross_entropy(d):
    call, classes = classified(d)
    weight = d.pick(None, Constant(d.positive(classes)))
    settings = {"reduction": d.pick("mean", "sum", "none"), "label_smoothing": d.pick(0, 0.1, 1)}
    return Call(*call.args, weight, **call.kwargs, **settings)


def binary_cross_entropy(d):
    shape = d.shape()
    logits, target = d.tied(*shape) * d.pick(1, 200), d.rng.random(shape)
    weight, pos_weight = (d.pick(None, Constant(d.positive(*d.broadcast(shape)))) for _ in "wp")
    inputs = np.asarray(logits), np.asarray(d.pick(target, np.round(target))), weight
    return Call(*inputs, pos_weight=pos_weight, reduction=d.pick("mean", "sum", "none"))


def torch_accuracy(torch, logits, labels, ignore_index):
    right = logits.argmax(min(1, logits.ndim - 1)) == labels
    return right[labels != ignore_index].to(logits.dtype).mean()


def mse_loss(d):
    shape = d.shape()
    return Call(d.floats(*shape), d.floats(*shape), reduction=d.pick("mean", "sum", "none"))


def clip(d):
    shape = d.shape()
    low, high = d.pick((-1, 1), (0.5, -0.5), (-0.3, 0.8))
    if d.flag():
        low, high = d.floats(*d.broadcast(shape)), d.floats(*d.broadcast(shape))
    return Call(d.tied(*shape), *d.pick((low, high), (low,), (None, high)))


def maximum(d):
    shape = d.shape(shortest=0)
    return Call(d.tied(*d.broadcast(shape)), d.tied(*d.broadcast(shape)))


def where(d):
    shape = d.shape(shortest=0)
    a, b = d.floats(*d.broadcast(shape)), d.floats(*d.broadcast(shape))
    return Call(np.asarray(d.floats(*d.broadcast(shape)) > 0), *d.pick((a, b), (a, 0), (1.5, b)))


def largest(d):
    x = d.tied(*d.shape(2))
    return d.pick(Call(x), Call(x, d.axis(x.ndim), d.flag()), Call(x, axis=(0, -1), keepdims=True))


def logsumexp(d):
    x = d.floats(*d.shape(2), scale=d.pick(1, 100))
    return Call(x, d.pick(d.axis(x.ndim), (0, -1)), d.flag())


def cumsum(d):
    x = d.floats(*d.shape(1, shortest=0))
    return Call(x, d.axis(x.ndim))


def variance(d):
    x = d.floats(*d.shape(2, shortest=2)) + d.pick(0, 30)
    settings = {"correction": d.pick(0, 1, 1.5), "keepdims": d.flag()}
    return d.pick(Call(x), Call(x, d.axis(x.ndim)), Call(x, d.pick(None, -1, (0, -1)), **settings))


def pad(d):
    mode, lengths = d.pick("constant", "reflect", "replicate", "circular"), d.shape(1, shortest=3)
    x = d.floats(*d.shape(1, 2), *lengths)
    margins = [n for _ in lengths for n in (d.int(-1, 2), d.int(-1, 2))]
    if mode == "constant":
        return Call(x, margins, *d.pick((), (mode, -1.5)))
    return Call(x, margins, mode)


def einsum(d):
    equations = "ij,jk->ik ij,jk ...ij,...jk->...ik ...i,i...->i ii iji->j iij,j->ji i,j,i-> Ba,c"
    equation = d.pick(*equations.split(), "a...b,b->b...", ",i->i", "ij->", "bqhd, bkhd -> bhqk")
    lengths = {label: d.int(0, 3) for label in sorted(set(equation)) if label.isalpha()}
    batch, operands = d.shape(0, 2), []
    for term in equation.partition("->")[0].replace("...", ".").replace(" ", "").split(","):
        own = {label: (d.pick(n, n, 1),) for label, n in lengths.items() if label in term}
        own["."] = d.broadcast(batch)
        operands.append(d.floats(*(n for label in term for n in own[label])))
    return d.pick(Call(equation, *operands), Call(equation, operands))


def take_along_axis(d):
    shape = d.shape(1)
    axis = d.axis(len(shape))
    x, picked = d.floats(*(d.pick(n, n, 1) for n in shape)), [d.pick(n, n, 1) for n in shape]
    picked[axis] = d.int(0, 5)
    if d.flag():
        return Call(x, d.rng.integers(x.shape[axis], size=picked), axis)
    return Call(x, d.rng.integers(x.size, size=picked))


def concatenate(d):
    before, after = d.shape(0, 2), d.shape(0, 2)
    arrays = [d.floats(*before, n, *after) for n in d.shape(1, shortest=0)]
    return Call(arrays, d.pick(len(before), -1 - len(after)))


def stack(d):
    shape = d.shape(shortest=0)
    return Call([d.floats(*shape) for _ in range(d.int(1, 3))], d.axis(len(shape) + 1))


def split(d):
    before, sizes, after = d.shape(0, 2), d.shape(1, shortest=0), d.shape(0, 2)
    x = d.floats(*before, sum(sizes), *after)
    return Call(x, d.pick(sizes, d.int(1, 5)), d.pick(len(before), -1 - len(after)))


def linear(d):
    n, m = d.pair(1, 5)
    return Call(d.floats(*d.shape(shortest=0), n), d.floats(m, n), d.maybe(m))


def linear_link(d):
    x, weight, bias = linear(d).args
    return Call(*weight.shape[::-1], bias is not None), Call(x)


def image(d, channels, smallest=(1, 1)):
    return d.tied(*d.shape(0, 1), channels, *(max(n, 1) + d.int(0, 5) for n in smallest))


def conv2d(d):
    groups, (n, m) = d.int(1, 3), d.pair(1, 3)
    kernel, stride, padding, dilation = d.pair(1, 3), d.pair(1, 3), d.pair(0, 2), d.pair(1, 2)
    spans = [s * (k - 1) + 1 - 2 * p for k, p, s in zip(kernel, padding, dilation, strict=True)]
    if d.int(0, 3) == 3:
        stride, padding = 1, "same"
    weight, bias = d.floats(groups * m, n, *kernel), d.maybe(groups * m)
    return Call(image(d, groups * n, spans), weight, bias, stride, padding, dilation, groups)


def conv2d_link(d):
    x, weight, bias, *settings = conv2d(d).args
    return Call(x.shape[-3], len(weight), weight.shape[2:], *settings, bias is not None), Call(x)


def conv1d(d):
    x, weight, bias, *sizes, groups = conv2d(d).args
    sizes = [size[1] if isinstance(size, tuple) else size for size in sizes]
    return Call(x[..., 0, :], weight[..., 0, :], bias, *sizes, groups)


def conv1d_link(d):
    x, weight, bias, *settings = conv1d(d).args
    mode = d.pick("zeros", "reflect", "replicate", "circular") if x.shape[-1] > 2 else "zeros"
    return Call(x.shape[-2], len(weight), weight.shape[2], *settings, bias is not None, mode), Call(
        x
    )


def pool(d, dilation):
    kernel = d.pair(1, 4)
    x = image(d, d.int(1, 2), [s * (k - 1) + 1 for k, s in zip(kernel, dilation, strict=True)])
    return x, kernel, d.pick(None, d.pair(1, 3)), tuple(d.int(0, k // 2) for k in kernel)


def max_pool2d(d):
    dilation = d.pair(1, 2)
    return Call(*pool(d, dilation), dilation, d.flag(), d.flag())


def max_pool2d_link(d):
    x, *settings, ceil_mode, return_indices = max_pool2d(d).args
    return Call(*settings, return_indices, ceil_mode), Call(x)


def avg_pool2d(d):
    return Call(*pool(d, (1, 1)), d.flag(), d.flag(), d.pick(None, 3))


def adaptive_avg_pool2d(d):
    return Call(image(d, d.int(1, 2)), d.pick(d.int(1, 4), d.pair(1, 7), (None, 2)))


def flatten(d):
    x = d.floats(*d.shape(2, 4, shortest=0))
    start = d.int(0, x.ndim - 1)
    return d.pick(Call(x), Call(x, start), Call(x, start - x.ndim, d.int(start, x.ndim - 1)))


def channels(d, fewest, most):
    """Return a batch with this many axes after its channels."""
    x = d.floats(d.int(2, 5), d.int(1, 4), *d.shape(fewest, most), scale=d.pick(1, 0.01, 30))
    return x + d.pick(0, 3)


def batch_norm(d):
    x, training = channels(d, 0, 3), d.flag()
    n = x.shape[1]
    running = Constant(d.floats(n)), Constant(d.positive(n))
    if training and d.flag():
        running = None, None
    return Call(x, *running, d.maybe(n), d.maybe(n), training, *d.pick((), (0.4, 1e-2)))


def batch_norm_link(fewest, most, d):
    x = channels(d, fewest, most)
    settings = d.pick(1e-5, 0.1), d.pick(0.1, None, 0.0, 1.0), d.flag(), d.flag()
    return Call(x.shape[1], *settings[: d.int(0, 4)], bias=d.flag()), Call(x)


def sample_norm(parameters, d):
    shape = d.shape(1, 2)
    x = d.floats(*d.shape(0, 2, shortest=0), *shape) + d.pick(0, 3)
    return Call(x, shape, *(d.maybe(*shape) for _ in range(parameters)), *d.pick((), (0.1,)))


def sample_norm_link(parameters, d):
    x, shape, *_ = sample_norm(parameters, d).args
    settings = 0.01, *(d.flag() for _ in range(parameters))
    shape = shape[0] if len(shape) == 1 else shape
    return Call(shape, *settings[: d.int(0, len(settings))]), Call(x)


def embedding(d):
    n, size = d.pair(1, 5)
    indices = np.asarray(d.rng.integers(n, size=d.shape(shortest=0), dtype=d.pick("i8", "i4")))
    return Call(indices, d.floats(n, size), d.pick(None, d.axis(n)))


def embedding_link(d):
    indices, weight, padding_idx = embedding(d).args
    return Call(*weight.shape, padding_idx), Call(indices)


def lstm_cell(d):
    batch, (n, m) = d.int(1, 4), d.pair(1, 4)
    shapes = [(batch, n), (batch, m), (batch, m), (4 * m, n), (4 * m, m)]
    return Call(*(d.floats(*shape) for shape in shapes + [(4 * m,)] * d.pick(2, 0)))


def lstm_cell_link(d):
    batch, (n, m) = d.shape(0, 1), d.pair(1, 4)
    state = d.pick((d.floats(*batch, m), d.floats(*batch, m)), None)
    return Call(n, m, d.flag()), Call(d.floats(*batch, n), state)


def attention(d):
    batch, (queries, keys), (size, value_size) = d.shape(0, 2), d.pair(1, 5), d.pair(1, 4)
    shared = d.pick(batch, tuple(d.pick(n, 1) for n in batch))
    query = d.floats(*batch, queries, size)
    key, value = d.floats(*shared, keys, size), d.floats(*shared, keys, value_size)
    bias = d.floats(*d.broadcast(batch), d.pick(queries, 1), keys)
    mask = d.pick(None, bias > -0.3, bias, np.where(bias > -0.3, bias, -np.inf))
    causal = mask is None and d.flag()
    return Call(query, key, value, mask, 0.0, causal, scale=d.pick(None, 0.3))


def multihead_attention(d):
    heads, batch, (queries, keys), batch_first = d.int(1, 3), d.shape(0, 1), d.pair(1, 4), d.flag()
    size = heads * d.int(1, 2)
    kdim, vdim = d.pick((None, None), d.pair(1, 4))
    constructor = Call(size, heads, 0.0, d.flag(), d.flag(), d.flag(), kdim, vdim, batch_first)
    inputs = [
        d.floats(*batch, n, width or size) if batch_first else d.floats(n, *batch, width or size)
        for n, width in [(queries, size), (keys, kdim), (keys, vdim)]
    ]
    padding = d.floats(*batch, keys)
    mask = d.floats(*d.pick((), (heads * sum(batch or [1]),)), queries, keys)
    if d.flag():  # the first key stays open, or PyTorch would give NaN
        padding, mask = ((array > 0.3) & (np.arange(keys) > 0) for array in (padding, mask))
    return constructor, Call(*inputs, d.pick(None, padding), d.flag(), d.pick(None, mask), d.flag())


def link_of(function, d):
    """Draw for a link whose arguments are the settings of this function of one input."""
    call = function(d)
    return Call(*call.args[1:], **call.kwargs), Call(call.args[0])


CASES = {
    "identity": Case(elementwise, lambda torch, x: torch.nn.Identity()(x)),
    "Identity": Case(partial(link_of, elementwise)),
    "relu": Case(elementwise),
    "ReLU": Case(partial(link_of, elementwise)),
    "sigmoid": Case(elementwise),
    "Sigmoid": Case(partial(link_of, elementwise)),
    "tanh": Case(elementwise),
    "Tanh": Case(partial(link_of, elementwise)),
    "gelu": Case(gelu),
    "GELU": Case(partial(link_of, gelu)),
    "silu": Case(elementwise),
    "SiLU": Case(partial(link_of, elementwise)),
    "softplus": Case(softplus),
    "Softplus": Case(partial(link_of, softplus)),
    "softmax": Case(softmax),
    "Softmax": Case(partial(link_of, softmax)),
    "log_softmax": Case(softmax),
    "LogSoftmax": Case(partial(link_of, softmax)),
    "dropout": Case(dropout),
    "Dropout": Case(lambda d: (Call(d.pick(0.0, 1.0)), elementwise(d))),
    "cross_entropy": Case(cross_entropy),
    "binary_cross_entropy_with_logits": Case(binary_cross_entropy),
    "mse_loss": Case(mse_loss),
    "accuracy": Case(lambda d: classified(d)[0], torch_accuracy),
    "exp": Case(elementwise),
    "log": Case(positive),
    "log1p": Case(lambda d: Call(np.asarray((positive(d).args[0] - 1) * d.pick(1, 1e-9)))),
    "sin": Case(elementwise),
    "cos": Case(elementwise),
    "sqrt": Case(positive),
    "abs": Case(elementwise),
    "clip": Case(clip),
    "maximum": Case(maximum),
    "minimum": Case(maximum),
    "where": Case(where),
    "max": Case(largest, lambda torch, *args, **kwargs: torch.amax(*args, **kwargs)),
    "logsumexp": Case(logsumexp),
    "cumsum": Case(cumsum),
    "var": Case(variance),
    "pad": Case(pad),
    "einsum": Case(einsum),
    "take_along_axis": Case(take_along_axis, lambda torch, *args: torch.take_along_dim(*args)),
    "concatenate": Case(concatenate),
    "stack": Case(stack),
    "split": Case(split),
    "linear": Case(linear),
    "Linear": Case(linear_link),
    "conv1d": Case(conv1d),
    "Conv1d": Case(conv1d_link),
    "conv2d": Case(conv2d),
    "Conv2d": Case(conv2d_link),
    "max_pool2d": Case(max_pool2d),
    "MaxPool2d": Case(max_pool2d_link),
    "avg_pool2d": Case(avg_pool2d),
    "AvgPool2d": Case(partial(link_of, avg_pool2d)),
    "adaptive_avg_pool2d": Case(adaptive_avg_pool2d),
    "AdaptiveAvgPool2d": Case(partial(link_of, adaptive_avg_pool2d)),
    "flatten": Case(flatten),
    "Flatten": Case(partial(link_of, flatten)),
    "batch_norm": Case(batch_norm),
    "BatchNorm1d": Case(partial(batch_norm_link, 0, 1)),
    "BatchNorm2d": Case(partial(batch_norm_link, 2, 2)),
    "layer_norm": Case(partial(sample_norm, 2)),
    "LayerNorm": Case(partial(sample_norm_link, 2)),
    "rms_norm": Case(partial(sample_norm, 1)),
    "RMSNorm": Case(partial(sample_norm_link, 1)),
    "embedding": Case(embedding),
    "Embedding": Case(embedding_link),
    "lstm_cell": Case(lstm_cell, lambda torch, x, h, c, *rest: torch.lstm_cell(x, (h, c), *rest)),
    "LSTMCell": Case(lstm_cell_link),
    "scaled_dot_product_attention": Case(attention),
    "MultiheadAttention": Case(multihead_attention),
}
