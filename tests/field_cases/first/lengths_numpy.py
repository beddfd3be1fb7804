"""NumPy layers whose gradient is wrong only at other lengths than the example's."""

from functools import partial

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import layerkit as lk

from ..case import Pair
from .common import normal, numpy_agrees, require

pair = partial(Pair, kind="lengths")


class Blur(lk.Function):
    """The filter [1, 2, 1] / 4, with the edges repeated."""

    signature = "x: batch n"

    def forward(self, inputs):
        padded = np.pad(inputs[0], ((0, 0), (1, 1)), mode="edge")
        return (padded[:, :-2] + 2 * padded[:, 1:-1] + padded[:, 2:]) / 4

    def backward(self, inputs, grad_outputs):
        g = np.pad(grad_outputs[0], ((0, 0), (2, 2)))
        return self.fold_edges((g[:, :-2] + 2 * g[:, 1:-1] + g[:, 2:]) / 4)

    def fold_edges(self, g):
        gx = g[:, 1:-1].copy()
        gx[:, 0] += g[:, 0]
        gx[:, -1] += g[:, -1]
        return gx


class OverwritingBlur(Blur):
    """At length 1, the right edge's gradient overwrites the left edge's."""

    def fold_edges(self, g):
        gx = g[:, 1:-1].copy()
        gx[:, 0] = g[:, 1] + g[:, 0]
        gx[:, -1] = g[:, -2] + g[:, -1]
        return gx


class RingDiffusion(lk.Function):
    """One step of the heat equation on a ring of nodes."""

    def forward(self, inputs):
        (x,) = inputs
        return 0.6 * x + 0.2 * (np.roll(x, 1, -1) + np.roll(x, -1, -1))

    def backward(self, inputs, grad_outputs):
        return self.forward(grad_outputs)


class AdjacencyRingDiffusion(RingDiffusion):
    """Backward's 0/1 adjacency counts a node once where it is both neighbours, at 2 or 1."""

    def backward(self, inputs, grad_outputs):
        (gy,) = grad_outputs
        n = gy.shape[-1]
        nodes, adjacency = np.arange(n), np.zeros((n, n), gy.dtype)
        adjacency[nodes, (nodes + 1) % n] = 1
        adjacency[nodes, (nodes - 1) % n] = 1
        return 0.6 * gy + 0.2 * gy @ adjacency


class CentredPower(lk.Function):
    """The power spectrum, with frequency zero in the middle."""

    def forward(self, inputs):
        self.spectrum = np.fft.fft(inputs[0], norm="ortho")
        return np.fft.fftshift(self.spectrum.real**2 + self.spectrum.imag**2, axes=-1)

    def backward(self, inputs, grad_outputs):
        g = self.unshift(grad_outputs[0])
        return 2 * np.fft.ifft(g * self.spectrum, norm="ortho").real

    def unshift(self, g):
        return np.fft.ifftshift(g, axes=-1)


class TwiceShiftedPower(CentredPower):
    """Backward undoes fftshift with fftshift, which is its inverse at even lengths only."""

    def unshift(self, g):
        return np.fft.fftshift(g, axes=-1)


class SameConv(lk.Function):
    """A convolution of stride 3 with TensorFlow's "SAME" padding."""

    signature = "x: batch n, kernel: k"
    stride = 3

    def padding(self, n, k):
        total = max(k - (n % self.stride or self.stride), 0)
        return total // 2, total - total // 2

    def forward(self, inputs):
        x, kernel = inputs
        require(x.shape[1] and len(kernel), "the signal and the kernel must not be empty")
        self.padded = np.pad(x, ((0, 0), self.padding(x.shape[1], len(kernel))))
        self.windows = sliding_window_view(self.padded, len(kernel), 1)[:, :: self.stride]
        return self.windows @ kernel

    def backward(self, inputs, grad_outputs):
        (x, kernel), (gy,) = inputs, grad_outputs
        g = np.zeros_like(self.padded)
        for i, weight in enumerate(kernel):
            g[:, i :: self.stride][:, : gy.shape[1]] += weight * gy
        left = self.crop_start(x.shape[1], len(kernel))
        return g[:, left : left + x.shape[1]], np.einsum("bt,btk->k", gy, self.windows)

    def crop_start(self, n, k):
        return self.padding(n, k)[0]


class StaticSameConv(SameConv):
    """Backward crops the padding of a length that the stride divides, whatever the length."""

    def crop_start(self, n, k):
        return max(k - self.stride, 0) // 2


class GroupCentre(lk.Function):
    """Centres groups of channels. It makes as few groups as it can, from 2; a prime makes one."""

    signature = "x: batch channels"

    def centre(self, x, fallback):
        n = x.shape[1]
        require(n > 1, "there must be two channels or more")
        groups = next((g for g in range(2, n) if n % g == 0), fallback)
        grouped = x.reshape(len(x), groups, n // groups)
        return (grouped - grouped.mean(2, keepdims=True)).reshape(x.shape)

    def forward(self, inputs):
        return self.centre(inputs[0], fallback=1)

    def backward(self, inputs, grad_outputs):
        return self.centre(grad_outputs[0], fallback=1)


class InstanceFallbackCentre(GroupCentre):
    """For a prime number of channels, backward falls back to one group per channel."""

    def backward(self, inputs, grad_outputs):
        (gy,) = grad_outputs
        return self.centre(gy, fallback=gy.shape[1])


class MaxOverTime(lk.Function):
    index_dtype = np.intp

    def forward(self, inputs):
        (x,) = inputs
        self.winners = x.argmax(1, keepdims=True).astype(self.index_dtype)
        return x.max(1)

    def backward(self, inputs, grad_outputs):
        (x,), (gy,) = inputs, grad_outputs
        gx = np.zeros(x.shape, x.dtype)
        np.put_along_axis(gx, self.winners, gy[:, None], 1)
        return gx


class ByteIndexMaxOverTime(MaxOverTime):
    """The winners' positions are saved in a byte, and wrap round past 256 steps."""

    index_dtype = np.uint8


class BlockedLinear(lk.Function):
    """The weight's gradient is summed over blocks of 96 rows."""

    signature = "x: rows n, w: m n"
    block = 96

    def forward(self, inputs):
        x, w = inputs
        return x @ w.T

    def backward(self, inputs, grad_outputs):
        (x, w), (gy,) = inputs, grad_outputs
        gw = np.zeros(w.shape, w.dtype)
        for start in range(0, len(x), self.block):
            rows = slice(start, start + self.block_rows(start, len(x)))
            gw += gy[rows].T @ x[rows]
        return gy @ w, gw

    def block_rows(self, start, total):
        return min(self.block, total - start)


class RemainderBlockedLinear(BlockedLinear):
    """The last block has ``total % 96`` rows, so it is lost at exact multiples of 96."""

    def block_rows(self, start, total):
        return self.block if start + self.block < total else total % self.block


PAIRS = [
    pair(
        "blur_of_one_sample",
        inputs=lambda: (normal(2, 6),),
        right=Blur,
        wrong=OverwritingBlur,
        is_sound=lambda f: numpy_agrees(f, normal(2, 1)),
    ),
    pair(
        "ring_of_two_nodes",
        inputs=lambda: (normal(3, 5),),
        right=RingDiffusion,
        wrong=AdjacencyRingDiffusion,
        is_sound=lambda f: numpy_agrees(f, normal(3, 2)),
    ),
    pair(
        "fftshift_at_odd_length",
        inputs=lambda: (normal(2, 8),),
        right=CentredPower,
        wrong=TwiceShiftedPower,
        is_sound=lambda f: numpy_agrees(f, normal(2, 7)),
    ),
    pair(
        "same_padding_off_stride",
        inputs=lambda: (normal(2, 9), normal(4)),
        right=SameConv,
        wrong=StaticSameConv,
        is_sound=lambda f: numpy_agrees(f, normal(2, 10), normal(4)),
    ),
    pair(
        "prime_channel_count",
        inputs=lambda: (normal(3, 8),),
        right=GroupCentre,
        wrong=InstanceFallbackCentre,
        is_sound=lambda f: numpy_agrees(f, normal(3, 11)),
    ),
    pair(
        "argmax_in_a_byte",
        inputs=lambda: (normal(2, 5, 3),),
        right=MaxOverTime,
        wrong=ByteIndexMaxOverTime,
        is_sound=lambda f: numpy_agrees(f, normal(2, 600, 3)),
    ),
    pair(
        "rows_a_multiple_of_96",
        inputs=lambda: (normal(5, 4), normal(3, 4)),
        right=BlockedLinear,
        wrong=RemainderBlockedLinear,
        is_sound=lambda f: numpy_agrees(f, normal(192, 4), normal(3, 4)),
    ),
]
