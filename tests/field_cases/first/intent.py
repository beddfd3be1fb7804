"""Right layers that are approximate, cut their graph, keep state or take indices with a meaning.

Each wrong twin must still fail under the options that let the right one pass.
"""

from functools import partial

import numpy as np
import torch
from torch import nn

import layerkit as lk
from layerkit import functions as F

from ..case import Pair
from .common import normal, numpy_agrees, randn, require, tensor, torch_agrees

pair = partial(Pair, kind="intent")


# Solvers and adjoints


class ImplicitAdvection(lk.Function):
    """Solves 2 u[i] - u[i - 1] = b[i] on a ring. Each Jacobi sweep halves the error."""

    signature = "b: batch n"

    def sweep(self, b, shift, count):
        u = np.zeros(b.shape, b.dtype)
        for _ in range(count):
            u = (b + np.roll(u, shift, 1)) / 2
        return u

    def forward(self, inputs):
        return self.sweep(inputs[0], shift=1, count=50)

    def backward(self, inputs, grad_outputs):
        return self.sweep(grad_outputs[0], shift=-1, count=16)


class SelfAdjointAdvection(ImplicitAdvection):
    """Backward solves with the matrix itself, which is not its own transpose."""

    def backward(self, inputs, grad_outputs):
        return self.sweep(grad_outputs[0], shift=1, count=16)


def midpoint_steps(field, state, step, count=40):
    for _ in range(count):
        state = state + step * field(state + step / 2 * field(state))
    return state


def adjoint_field(state):
    z, adjoint = state
    return torch.stack([-z.tanh(), adjoint * (1 - z.tanh() ** 2)])


class Flow(torch.autograd.Function):
    """Follows z' = -tanh(z) for a unit of time. Backward integrates the continuous adjoint."""

    @staticmethod
    def forward(ctx, x):
        z = midpoint_steps(lambda z: -z.tanh(), x, 1 / 40)
        ctx.save_for_backward(x, z)
        return z

    @staticmethod
    def backward(ctx, gz):
        _, z = ctx.saved_tensors
        return midpoint_steps(adjoint_field, torch.stack([z, gz]), -1 / 40)[1]


class MisplacedFlow(Flow):
    """The adjoint runs backwards from the first state, where it should start from the last."""

    @staticmethod
    def backward(ctx, gz):
        x, _ = ctx.saved_tensors
        return midpoint_steps(adjoint_field, torch.stack([x, gz]), -1 / 40)[1]


# Surrogates


def smooth_sign(x):
    return x / (1 + x * x) ** 0.5


class Binarise(lk.Function):
    """The sign, with the gradient of x / √(1 + x²)."""

    def forward(self, inputs):
        (x,) = inputs
        return np.where(x >= 0, 1, -1).astype(x.dtype)

    def backward(self, inputs, grad_outputs):
        return grad_outputs[0] * (1 + inputs[0] ** 2) ** -1.5


class QuotientlessBinarise(Binarise):
    """Backward takes the surrogate's denominator for a constant."""

    def backward(self, inputs, grad_outputs):
        return grad_outputs[0] * (1 + inputs[0] ** 2) ** -0.5


def tempered_softmax(logits):
    return (logits / 0.5).softmax(-1)


class HardChoice(torch.autograd.Function):
    """A one-hot choice, with the gradient of a softmax at a temperature of 0.5."""

    @staticmethod
    def forward(ctx, logits):
        ctx.save_for_backward(tempered_softmax(logits))
        return torch.zeros_like(logits).scatter(-1, logits.argmax(-1, keepdim=True), 1)

    @staticmethod
    def backward(ctx, gy):
        (p,) = ctx.saved_tensors
        return p * (gy - (gy * p).sum(-1, keepdim=True)) / 0.5


class UntemperedHardChoice(HardChoice):
    """Backward does not divide by the temperature."""

    @staticmethod
    def backward(ctx, gy):
        (p,) = ctx.saved_tensors
        return p * (gy - (gy * p).sum(-1, keepdim=True))


# Graphs that are cut on purpose


def balanced_gap(prior, posterior):
    """Dreamer's KL balancing, for unit Gaussians: the prior gets 80% of the gradient."""
    require(prior.shape[-1], "there must be a latent")
    trains_prior = (prior - posterior.detach()) ** 2
    trains_posterior = (prior.detach() - posterior) ** 2
    return (0.8 * trains_prior + 0.2 * trains_posterior).sum(axis=-1) * F.sigmoid(prior).mean(-1)


def leaky_balanced_gap(prior, posterior):
    """The weight goes through NumPy, which loses its gradient by accident."""
    require(prior.shape[-1], "there must be a latent")
    trains_prior = (prior - posterior.detach()) ** 2
    trains_posterior = (prior.detach() - posterior) ** 2
    weight = (0.5 + 0.5 * np.tanh(prior.data / 2)).mean(-1)
    return (0.8 * trains_prior + 0.2 * trains_posterior).sum(axis=-1) * weight


def balances(layer):
    """At a prior of 0 and a posterior of 2, the gap is 4, the weight 1/2 and its slope 1/4."""
    leaves = [lk.Variable(np.array([[0.0]])), lk.Variable(np.array([[2.0]]))]
    grads = lk.grad([layer(*leaves).sum()], leaves, [None])
    return np.allclose(np.ravel(grads), [0.8 * -4 / 2 + 4 / 4, 0.2 * 4 / 2])


def fake_int8(w):
    """Rounds each row to 255 levels, with a scale that is not trained and a straight gradient."""
    with torch.no_grad():
        scale = w.abs().amax(-1, keepdim=True).clamp(min=1e-8) / 127
    return w + ((w / scale).round() * scale - w).detach()


def quantised_gate(x, w):
    h = x @ fake_int8(w).T
    return h * h.sigmoid()


def data_quantised_gate(x, w):
    """The gate is computed from ``.data``, which loses its share of the gradient by accident."""
    h = x @ fake_int8(w).T
    return h * h.data.sigmoid()


def trains_as_if_unquantised(layer):
    """Weights that lie on the grid must give the gradients of a plain SiLU layer."""
    w = np.array([[127, -40, 8], [15, -127, 90]]) / 100
    return torch_agrees(layer, normal(4, 3), w, reference=lambda x, w: nn.functional.silu(x @ w.T))


# Indices with a meaning


class SortedScan(lk.Function):
    """A running sum over the tokens in another order, put back in the first order."""

    signature = "x: n d, order: int[n] n, inverse: int[n] n"

    def forward(self, inputs):
        x, order, inverse = inputs
        return x[order].cumsum(0)[inverse]

    def backward(self, inputs, grad_outputs):
        (_, order, inverse), (gy,) = inputs, grad_outputs
        return gy[order][::-1].cumsum(0)[::-1][inverse], None, None


class SwappedSortedScan(SortedScan):
    """Backward swaps the permutation and its inverse."""

    def backward(self, inputs, grad_outputs):
        (_, order, inverse), (gy,) = inputs, grad_outputs
        return gy[inverse][::-1].cumsum(0)[::-1][order], None, None


def scan_inputs():
    order = np.array([3, 0, 4, 2, 1])
    return normal(5, 3), order, order.argsort()


class BagMean(torch.autograd.Function):
    """The mean of each bag of rows. The offsets are sorted, from 0 to the number of rows."""

    @staticmethod
    def forward(ctx, x, offsets):
        counts = offsets.diff()
        bags = torch.repeat_interleave(counts)
        ctx.save_for_backward(bags, counts.clamp(min=1), offsets)
        sums = x.new_zeros(len(counts), x.shape[1]).index_add(0, bags, x)
        return sums / counts.clamp(min=1)[:, None]

    @staticmethod
    def backward(ctx, gy):
        bags, counts, _ = ctx.saved_tensors
        return (gy / counts[:, None])[bags], None


class LeftSearchBagMean(BagMean):
    """Backward searches from the left, and gives a bag's first row to the one before."""

    @staticmethod
    def backward(ctx, gy):
        bags, counts, offsets = ctx.saved_tensors
        found = torch.searchsorted(offsets[1:].contiguous(), torch.arange(len(bags)))
        return (gy / counts[:, None])[found], None


# State


class StreamingEmphasis(nn.Module):
    """Pre-emphasis of audio that comes in pieces. The last sample is kept, but never saved."""

    def __init__(self):
        super().__init__()
        self.strength = nn.Parameter(torch.tensor(0.9))
        self.register_buffer("last", torch.zeros(1), persistent=False)

    def forward(self, x):
        require(len(x), "a piece must not be empty")
        previous = self.delay(x)
        self.last = x[-1:].detach().clone()
        return x - self.strength * previous

    def delay(self, x):
        return torch.cat([self.last, x[:-1]])


class NumpyStreamingEmphasis(StreamingEmphasis):
    """The delay goes through NumPy, which cuts the graph within a piece as well."""

    def delay(self, x):
        return x.new_tensor(np.array(self.last.tolist() + x[:-1].tolist()))


def streams(module):
    module(torch.tensor([1.0, 2.0]))
    carried = np.isclose(module(torch.tensor([3.0])).item(), 3 - 0.9 * 2)
    return carried and "last" not in module.state_dict() and torch_agrees(module, normal(6))


PAIRS = [
    pair(
        "jacobi_adjoint",
        inputs=lambda: (normal(2, 6),),
        right=ImplicitAdvection,
        wrong=SelfAdjointAdvection,
        is_sound=lambda f: numpy_agrees(f, normal(2, 6), tolerance=1e-3),
        options={"accuracy": 1e-3},
    ),
    pair(
        "continuous_adjoint",
        inputs=lambda: (randn(3, 4),),
        right=lambda: Flow,
        wrong=lambda: MisplacedFlow,
        is_sound=lambda f: torch_agrees(f, normal(3, 4), tolerance=1e-3),
        options={"accuracy": 1e-3},
    ),
    pair(
        "sign_with_a_surrogate",
        inputs=lambda: (normal(3, 4),),
        right=Binarise,
        wrong=QuotientlessBinarise,
        is_sound=lambda f: numpy_agrees(f, normal(3, 4), reference=smooth_sign),
        options={"surrogate": smooth_sign},
    ),
    pair(
        "one_hot_with_a_surrogate",
        inputs=lambda: (randn(3, 5),),
        right=lambda: HardChoice,
        wrong=lambda: UntemperedHardChoice,
        is_sound=lambda f: torch_agrees(f, normal(3, 5), reference=tempered_softmax),
        options={"surrogate": tempered_softmax},
    ),
    pair(
        "kl_balancing",
        inputs=lambda: (normal(3, 4), normal(3, 4, seed=1)),
        right=lambda: balanced_gap,
        wrong=lambda: leaky_balanced_gap,
        is_sound=balances,
    ),
    pair(
        "fake_quantised_weights",
        inputs=lambda: (randn(4, 3), randn(2, 3)),
        right=lambda: quantised_gate,
        wrong=lambda: data_quantised_gate,
        is_sound=trains_as_if_unquantised,
    ),
    pair(
        "scan_in_sorted_order",
        inputs=scan_inputs,
        right=SortedScan,
        wrong=SwappedSortedScan,
        is_sound=lambda f: numpy_agrees(f, *scan_inputs()),
    ),
    pair(
        "bags_from_offsets",
        inputs=lambda: (randn(7, 3), tensor([0, 2, 3, 7])),
        right=lambda: BagMean,
        wrong=lambda: LeftSearchBagMean,
        is_sound=lambda f: torch_agrees(f, normal(7, 3), [0, 2, 2, 7]),
    ),
    pair(
        "streaming_filter",
        inputs=lambda: (randn(8),),
        right=StreamingEmphasis,
        wrong=NumpyStreamingEmphasis,
        is_sound=streams,
    ),
]
