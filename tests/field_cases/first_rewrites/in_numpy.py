"""Rewrites as layerkit Functions and Links, with hand-written gradients."""

import copy
import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import layerkit as lk

from .common import agrees, arrays, normal, padding_mask, rewrite

# Reductions and scans


@dataclass
class Moments(lk.Function):
    """The wrong twin merges blocks of 32 without the term for the gap between their means."""

    counts_the_gap: bool = True
    signature = "x: ... n"

    def forward(self, inputs):
        (x,) = inputs
        origin = x[..., :1]
        mean, squares, means = 0, 0, []
        for seen in range(0, x.shape[-1], 32):
            block = x[..., seen : seen + 32] - origin
            size, centre = block.shape[-1], block.mean(-1, keepdims=True)
            gap, share = centre - mean, size / (seen + size)
            squares = squares + np.square(block - centre).sum(-1, keepdims=True)
            if self.counts_the_gap:
                squares = squares + gap * gap * seen * share
            mean = mean + gap * share
            means.append(np.broadcast_to(centre, block.shape))
        self.centred = x - origin - (mean if self.counts_the_gap else np.concatenate(means, -1))
        return (origin + mean)[..., 0], squares[..., 0] / x.shape[-1]

    def backward(self, inputs, grad_outputs):
        g_mean, g_variance = (g[..., None] for g in grad_outputs)
        return (g_mean + 2 * g_variance * self.centred) / inputs[0].shape[-1]


@dataclass
class TreeSum(lk.Function):
    """The wrong twin drops the odd element out whenever it halves an odd length."""

    carries: bool = True
    signature = "x: ... n"

    def forward(self, inputs):
        (x,) = inputs
        while x.shape[-1] > 1:
            if x.shape[-1] % 2 and self.carries:
                x = np.concatenate([x, np.zeros_like(x[..., :1])], -1)
            x = x[..., :-1:2] + x[..., 1::2]
        return x.sum(-1)

    def backward(self, inputs, grad_outputs):
        n = inputs[0].shape[-1]
        used = n if self.carries else 1 << (n.bit_length() - 1)
        return grad_outputs[0][..., None] * (np.arange(n) < used)


def plain_discounted_sum(x):
    y = x.copy()
    for t in range(1, x.shape[1]):
        y[:, t] += 0.99 * y[:, t - 1]
    return y


@dataclass
class DoublingScan(lk.Function):
    """The wrong twin is unrolled for seven rounds, so it looks only 128 steps back."""

    reach: float = math.inf
    signature = "x: batch steps"

    def scan(self, x):
        y, stride = x.copy(), 1
        while stride < min(x.shape[1], self.reach):
            y[:, stride:] += 0.99**stride * y[:, :-stride]
            stride *= 2
        return y

    def forward(self, inputs):
        return self.scan(inputs[0])

    def backward(self, inputs, grad_outputs):
        return self.scan(grad_outputs[0][:, ::-1])[:, ::-1]


def plain_masked_mean(x, mask):
    return np.stack(
        [row[keep].sum() / max(int(keep.sum()), 1) for row, keep in zip(x, mask, strict=True)]
    )


@dataclass
class MaskedMean(lk.Function):
    """The wrong twin counts the kept steps in the mask's own bytes, which wrap at 256."""

    counter: type = np.int64
    signature = "x: batch steps, mask: bool batch steps"

    def forward(self, inputs):
        x, mask = inputs
        count = np.maximum(mask.sum(1, keepdims=True, dtype=self.counter), 1)
        self.weights = mask * np.reciprocal(count.astype(x.dtype))
        return np.einsum("bt,bt->b", x, self.weights)

    def backward(self, inputs, grad_outputs):
        return grad_outputs[0][:, None] * self.weights, None


@dataclass
class EmbeddingBag(lk.Function):
    """A product with a matrix of counts. The wrong twin counts a repeated word once."""

    counts_repeats: bool = True
    signature = "table: words width, bags: int[words] batch size"

    def forward(self, inputs):
        table, bags = inputs
        self.counts = np.zeros((len(bags), len(table)), table.dtype)
        cells = np.arange(len(bags))[:, None], bags
        if self.counts_repeats:
            np.add.at(self.counts, cells, 1)
        else:
            self.counts[cells] += 1
        return self.counts @ table

    def backward(self, inputs, grad_outputs):
        return self.counts.T @ grad_outputs[0], None


# Filters and transforms


def plain_three_taps(x, taps):
    return sliding_window_view(np.pad(x, ((0, 0), (1, 1))), 3, axis=1) @ taps


@dataclass
class Winograd(lk.Function):
    """F(2, 3). The wrong twin rounds its tiles down, leaving zero at the end of an odd length."""

    rounds_up: bool = True
    signature = "x: batch steps, taps: 3"

    def forward(self, inputs):
        x, (a, b, c) = inputs
        self.done = x.shape[1] + x.shape[1] % 2 * (1 if self.rounds_up else -1)
        padded = np.pad(x, ((0, 0), (1, 2)))
        d0, d1, d2, d3 = (padded[:, i : i + self.done : 2] for i in range(4))
        even, odd = (d1 + d2) * ((a + b + c) / 2), (d2 - d1) * ((a - b + c) / 2)
        y = np.zeros(padded.shape, even.dtype)
        y[:, 0 : self.done : 2] = (d0 - d2) * a + even + odd
        y[:, 1 : self.done : 2] = even - odd - (d1 - d3) * c
        return y[:, : x.shape[1]]

    def backward(self, inputs, grad_outputs):
        x, taps = inputs
        gy = grad_outputs[0] * (np.arange(x.shape[1]) < self.done)
        windows = sliding_window_view(np.pad(x, ((0, 0), (1, 1))), 3, axis=1)
        return plain_three_taps(gy, taps[::-1]), np.einsum("bt,btk->k", gy, windows)


def plain_max_pool(x):
    return np.stack([x[:, max(t - 1, 0) : t + 2].max(1) for t in range(x.shape[1])], 1)


@dataclass
class MaxPool(lk.Function):
    """The wrong twin pads with zeros, which beat negative values at the two ends."""

    fill: float = -math.inf
    signature = "x: batch steps"

    def forward(self, inputs):
        (x,) = inputs
        padded = np.pad(x, ((0, 0), (1, 1)), constant_values=self.fill)
        self.winners = sliding_window_view(padded, 3, axis=1).argmax(-1) + np.arange(x.shape[1])
        return np.take_along_axis(padded, self.winners, 1)

    def backward(self, inputs, grad_outputs):
        (gy,) = grad_outputs
        padded = np.zeros((len(gy), gy.shape[1] + 2), gy.dtype)
        np.add.at(padded, (np.arange(len(gy))[:, None], self.winners), gy)
        return padded[:, 1:-1]


def plain_upsample(x):
    steps = x.shape[1]
    places = np.clip(np.arange(2 * steps) / 2 - 0.25, 0, steps - 1)
    weights = np.maximum(1 - np.abs(places - np.arange(steps)[:, None]), 0)
    return x @ weights.astype(x.dtype)


@dataclass
class Upsample(lk.Function):
    """Linear, by a two-point stencil. The wrong twin reflects at the ends, and does not repeat."""

    border: str = "edge"
    signature = "x: batch steps"

    def forward(self, inputs):
        (x,) = inputs
        places = np.pad(np.arange(x.shape[1]), 1, self.border)
        self.neighbours = np.stack([places[:-2], places[2:]], 1).ravel()
        near = x.repeat(2, 1)
        return near + 0.25 * (x[:, self.neighbours] - near)

    def backward(self, inputs, grad_outputs):
        (gy,) = grad_outputs
        gx = 0.75 * (gy[:, 0::2] + gy[:, 1::2])
        np.add.at(gx, (slice(None), self.neighbours), 0.25 * gy)
        return gx


def doublings(n):
    if n < 1 or n & (n - 1):
        raise ValueError("the length must be a power of two")
    return n.bit_length() - 1


def plain_hadamard(x):
    matrix = np.ones((1, 1), x.dtype)
    for _ in range(doublings(x.shape[-1])):
        matrix = np.block([[matrix, matrix], [matrix, -matrix]])
    return x @ matrix / math.sqrt(x.shape[-1])


@dataclass
class Hadamard(lk.Function):
    """The wrong twin takes the root of the length by a shift, which holds for powers of four."""

    shifts: bool = False
    signature = "x: ... n"

    def forward(self, inputs):
        (x,) = inputs
        n, rounds = x.shape[-1], doublings(x.shape[-1])
        for _ in range(rounds):
            even, odd = x[..., 0::2], x[..., 1::2]
            x = np.concatenate([even + odd, even - odd], -1)
        return x * (1 / (1 << rounds // 2) if self.shifts else n**-0.5)

    def backward(self, inputs, grad_outputs):
        return self.forward(grad_outputs)


# Elementwise


@dataclass
class Softplus(lk.Function):
    """The wrong twin turns linear above 6, where it is still 0.0025 short."""

    threshold: float = 40
    signature = "x: ..."

    def forward(self, inputs):
        (x,) = inputs
        self.tail = np.exp(-np.abs(x))
        return np.where(x > self.threshold, x, np.maximum(x, 0) + np.log1p(self.tail))

    def backward(self, inputs, grad_outputs):
        (x,), (gy,) = inputs, grad_outputs
        return np.where(
            x > self.threshold, gy, gy * np.where(x > 0, 1, self.tail) / (1 + self.tail)
        )


def plain_huber(x, target):
    error = np.abs(x - target)
    return np.where(error <= 10, error**2 / 2, 10 * (error - 5))


@dataclass
class Huber(lk.Function):
    """Has no branch. Past the bend at 10, the wrong twin rises with slope 1, not 10."""

    slope: float = 10
    signature = "x: ..., target: ..."

    def forward(self, inputs):
        error = inputs[0] - inputs[1]
        inner = np.clip(error, -10, 10)
        return 0.5 * inner * inner + self.slope * np.abs(error - inner)

    def backward(self, inputs, grad_outputs):
        error = inputs[0] - inputs[1]
        gx = grad_outputs[0] * np.where(np.abs(error) <= 10, error, self.slope * np.sign(error))
        return gx, -gx


# Links


def fixed_parameter(*shape):
    return lk.Parameter(np.random.default_rng(shape).normal(0, 0.5, shape).astype(np.float32))


@dataclass
class Im2col(lk.Function):
    """Three taps at stride 2. The wrong twin always pads in front, as suits odd lengths only."""

    always_pads_front: bool
    signature = "x: batch steps channels, weight: out channels 3"

    def forward(self, inputs):
        x, weight = inputs
        self.front = 1 if self.always_pads_front else x.shape[1] % 2
        padded = np.pad(x, ((0, 0), (self.front, 2 - self.front), (0, 0)))
        self.columns = sliding_window_view(padded, 3, axis=1)[:, ::2]
        return np.tensordot(self.columns, weight, ((2, 3), (1, 2)))

    def backward(self, inputs, grad_outputs):
        (x, weight), (gy,) = inputs, grad_outputs
        batch, steps, channels = x.shape
        padded = np.zeros((batch, steps + 2, channels), gy.dtype)
        for tap in range(3):
            padded[:, tap : tap + steps : 2] += gy @ weight[:, :, tap]
        g_weight = np.tensordot(gy, self.columns, ((0, 1), (0, 1)))
        return padded[:, self.front : self.front + steps], g_weight


class StridedConvolution(lk.Link):
    def __init__(self, always_pads_front=False):
        super().__init__()
        self.always_pads_front = always_pads_front
        self.weight = fixed_parameter(4, 2, 3)

    def forward(self, x):
        return Im2col(self.always_pads_front)(x, self.weight)


class PlainStridedConvolution(lk.Link):
    """Pads as TensorFlow's "SAME" does: an odd step of padding goes behind."""

    def __init__(self):
        super().__init__()
        self.weight = fixed_parameter(4, 2, 3)

    def forward(self, x):
        steps = x.shape[1]
        centres = np.arange(1 - steps % 2, steps, 2)
        y = 0
        for tap in range(3):
            picks = centres[:, None] + tap - 1 == np.arange(steps)
            y = y + picks.astype(x.dtype) @ (x @ self.weight[:, :, tap].T)
        return y


class PlainAdapter(lk.Link):
    """A linear map with a correction of rank 2 and alpha 4, which starts at zero."""

    def __init__(self):
        super().__init__()
        self.weight, self.down = fixed_parameter(4, 5), fixed_parameter(2, 5)
        self.up = lk.Parameter(np.zeros((4, 2), np.float32))

    def forward(self, x):
        return x @ self.weight.T + (x @ self.down.T) @ self.up.T * (4 / 2)


class MergedAdapter(PlainAdapter):
    """The wrong twin does not divide alpha by the rank, which the zero start hides."""

    def __init__(self, gain=4 / 2):
        super().__init__()
        self.gain = gain

    def forward(self, x):
        return x @ (self.weight + (self.gain * self.up) @ self.down).T


def agrees_once_trained(layer):
    layer, reference, up = copy.deepcopy(layer), PlainAdapter(), normal(4, 2)
    layer.up.assign(up)
    reference.up.assign(up)
    return agrees(layer, reference, (normal(3, 5),), 1e-4)


PAIRS = [
    rewrite(
        "welford_merge_omits_the_gap",
        inputs=arrays((3, 6)),
        reference=lambda x: (x.mean(-1), x.var(-1)),
        right=Moments(),
        wrong=Moments(counts_the_gap=False),
        witness=arrays((3, 70)),
    ),
    rewrite(
        "tree_sum_drops_the_odd_one",
        inputs=arrays((3, 8)),
        reference=lambda x: x.sum(-1),
        right=TreeSum(),
        wrong=TreeSum(carries=False),
        witness=arrays((3, 7)),
    ),
    rewrite(
        "scan_unrolled_too_few_rounds",
        inputs=arrays((2, 6)),
        reference=plain_discounted_sum,
        right=DoublingScan(),
        wrong=DoublingScan(reach=128),
        witness=arrays((2, 140)),
    ),
    rewrite(
        "mask_counted_in_bytes",
        inputs=lambda: (normal(3, 5), padding_mask(3, 5)),
        reference=plain_masked_mean,
        right=MaskedMean(),
        wrong=MaskedMean(counter=np.uint8),
        witness=lambda: (normal(3, 300), padding_mask(3, 300)),
    ),
    rewrite(
        "bag_counts_a_word_once",
        inputs=lambda: (normal(7, 4), np.array([[0, 3, 5], [6, 1, 2]])),
        reference=lambda table, bags: table[bags].sum(1),
        right=EmbeddingBag(),
        wrong=EmbeddingBag(counts_repeats=False),
        witness=lambda: (normal(7, 4), np.array([[2, 2, 5]])),
    ),
    rewrite(
        "winograd_skips_the_half_tile",
        inputs=arrays((2, 6), (3,)),
        reference=plain_three_taps,
        right=Winograd(),
        wrong=Winograd(rounds_up=False),
        witness=arrays((2, 7), (3,)),
    ),
    rewrite(
        "max_pool_pads_with_zeros",
        inputs=lambda: (np.abs(normal(2, 6)),),
        reference=plain_max_pool,
        right=MaxPool(),
        wrong=MaxPool(fill=0),
        witness=arrays((2, 6), shift=-5),
    ),
    rewrite(
        "upsample_reflects_at_the_ends",
        inputs=arrays((2, 5)),
        reference=plain_upsample,
        right=Upsample(),
        wrong=Upsample(border="reflect"),
    ),
    rewrite(
        "hadamard_scale_by_shift",
        inputs=arrays((3, 4)),
        reference=plain_hadamard,
        right=Hadamard(),
        wrong=Hadamard(shifts=True),
        witness=arrays((3, 8)),
    ),
    rewrite(
        "softplus_turns_linear_early",
        inputs=arrays((3, 5)),
        reference=lambda x: np.log(1 + np.exp(x)),
        right=Softplus(),
        wrong=Softplus(threshold=6),
        witness=lambda: (np.float32([[-3, 0, 6.1]]),),
    ),
    rewrite(
        "huber_tail_has_unit_slope",
        inputs=arrays((3, 4), (3, 4)),
        reference=plain_huber,
        right=Huber(),
        wrong=Huber(slope=1),
        witness=arrays((3, 4), (3, 4), scale=30),
    ),
    rewrite(
        "same_padding_on_the_wrong_side",
        inputs=arrays((3, 7, 2)),
        reference=PlainStridedConvolution(),
        right=StridedConvolution(),
        wrong=StridedConvolution(always_pads_front=True),
        witness=arrays((3, 8, 2)),
    ),
    replace(
        rewrite(
            "adapter_gain_hidden_by_zeros",
            inputs=arrays((3, 5)),
            reference=PlainAdapter(),
            right=MergedAdapter(),
            wrong=MergedAdapter(gain=4),
        ),
        is_sound=agrees_once_trained,
    ),
]
