"""Layers that are approximate, cut their graph or keep state on purpose, and their wrong twins."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import torch
from torch import nn
from torch.autograd import Function

import layerkit as lk

from .probes import JAX, NUMPY, TORCH, Draw

in_numpy, in_torch, in_jax = (partial(f.pair, kind="intent") for f in (NUMPY, TORCH, JAX))


class PageRank(lk.Function):
    """Spreads node features over a softmax graph until z = 0.8 A z + 0.2 x."""

    signature = "x: nodes d, scores: nodes nodes"
    backward_rounds = 200

    def settle(self, matrix, source, tolerance, rounds):
        z = source
        for _ in range(rounds):
            z, before = 0.8 * matrix @ z + source, z
            if np.abs(z - before).max(initial=0) <= tolerance:
                break
        return z

    def forward(self, inputs):
        x, scores = inputs
        e = np.exp(scores - scores.max(axis=1, keepdims=True, initial=-np.inf))
        self.a = e / e.sum(axis=1, keepdims=True)
        self.z = self.settle(self.a, 0.2 * x, 1e-8 * np.abs(x).max(initial=0), 200)
        return self.z

    def backward(self, inputs, grad_outputs):
        u = self.settle(self.a.T, grad_outputs[0], 1e-8, self.backward_rounds)
        ga = 0.8 * u @ self.z.T
        return 0.2 * u, self.a * (ga - (ga * self.a).sum(axis=1, keepdims=True))


class HastyPageRank(PageRank):
    """Backward gives up after 15 rounds, a few percent short."""

    backward_rounds = 15


def runge_kutta(field, state, duration):
    h = duration / 12
    for _ in range(12):
        a = field(state)
        b = field(state + h / 2 * a)
        c = field(state + h / 2 * b)
        state = state + h / 6 * (a + 2 * b + 2 * c + field(state + h * c))
    return state


def adjoint_gradients(ctx, gz, rewind):
    end, rate = ctx.saved_tensors

    def field(state):
        z, adjoint, _ = state
        return torch.stack([rewind * rate * z.sin(), -adjoint * rate * z.cos(), -adjoint * z.sin()])

    _, g_start, g_rate = runge_kutta(field, torch.stack([end, gz, torch.zeros_like(gz)]), -1)
    return g_start, g_rate * (1 - rate**2)


class PhaseFlow(Function):
    """Integrates z' = tanh(drive) sin(z) for one unit of time; backward is the adjoint ODE."""

    @staticmethod
    def forward(ctx, start, drive):
        rate = drive.tanh()
        end = runge_kutta(lambda z: rate * z.sin(), start, 1)
        ctx.save_for_backward(end, rate)
        return end

    @staticmethod
    def backward(ctx, gz):
        return adjoint_gradients(ctx, gz, rewind=1)


class FrozenPhaseFlow(PhaseFlow):
    """The adjoint is integrated at the final state, which is never run back."""

    @staticmethod
    def backward(ctx, gz):
        return adjoint_gradients(ctx, gz, rewind=0)


def clipped(x, ceiling):
    return torch.minimum(x.relu(), ceiling)


class LearnedCeiling(Function):
    """Clips each channel at a learned ceiling and rounds to sixteenths, straight through."""

    @staticmethod
    def forward(ctx, x, ceiling):
        ctx.save_for_backward(x, ceiling)
        return (clipped(x, ceiling) * 16).round() / 16

    @staticmethod
    def backward(ctx, gy):
        x, ceiling = ctx.saved_tensors
        above = x.relu() > ceiling
        return gy * (x > 0) * ~above, (gy * above).sum(0)


class TwoSidedCeiling(LearnedCeiling):
    """The ceiling also collects the gradient of large negative inputs, as if it were signed."""

    @staticmethod
    def backward(ctx, gy):
        x, ceiling = ctx.saved_tensors
        return gy * (x > 0) * (x < ceiling), (gy * (x.abs() > ceiling)).sum(0)


def lengths_of(x):
    return (x.square().sum(1) + 0.01).sqrt()


def cosine(a, b):
    return (a * b).sum(1) / (lengths_of(a) * lengths_of(b))


def self_paced_loss(anchor, positive):
    """Hard pairs weigh more. The weight is a constant to the optimiser, as in circle loss."""
    similarity = cosine(anchor, positive)
    return (1.25 - similarity.detach()) * (1 - similarity)


def cut_norm_self_paced_loss(anchor, positive):
    """The anchor's length is taken from ``.data``, which cuts it out of the graph."""
    similarity = (anchor * positive).sum(1) / (lengths_of(anchor.data) * lengths_of(positive))
    return (1.25 - similarity.detach()) * (1 - similarity)


def holds_only_the_weight(layer):
    values = tuple(Draw().normal(2, 4, 5))
    weight = 1.25 - cosine(*map(torch.tensor, values))
    return TORCH.agrees(layer, values, reference=lambda a, b: weight * (1 - cosine(a, b)))


def categorical_divergence(backward):
    @jax.custom_vjp
    def divergence(p, q):
        log_p, log_q = jax.nn.log_softmax(p), jax.nn.log_softmax(q)
        return (jnp.exp(log_p) * (log_p - log_q)).sum(-1)

    divergence.defvjp(lambda p, q: (divergence(p, q), (p, q)), backward)
    return divergence


def divergence_backward(saved, gy):
    log_p, log_q = map(jax.nn.log_softmax, saved)
    p, ratio, gy = jnp.exp(log_p), log_p - log_q, gy[..., None]
    return gy * p * (ratio - (p * ratio).sum(-1, keepdims=True)), gy * (jnp.exp(log_q) - p)


def uncentred_divergence_backward(saved, gy):
    """The posterior's gradient lacks the term that comes from its normaliser."""
    log_p, log_q = map(jax.nn.log_softmax, saved)
    p, gy = jnp.exp(log_p), gy[..., None]
    return gy * p * (log_p - log_q), gy * (jnp.exp(log_q) - p)


def balanced_divergence(backward):
    """A world model's KL term, which moves the prior four times as fast as the posterior."""
    divergence, stop = categorical_divergence(backward), jax.lax.stop_gradient

    def layer(posterior, prior):
        dynamics = divergence(stop(posterior), prior)
        return 0.8 * dynamics + 0.2 * divergence(posterior, stop(prior))

    return layer


def is_balanced(layer):
    p0, q0 = Draw().normal(2, 3, 5)
    kl = categorical_divergence(divergence_backward)
    return JAX.agrees(layer, (p0, q0), reference=lambda p, q: 0.8 * kl(p0, q) + 0.2 * kl(p, q0))


def add_previous(x):
    return x + torch.cat([torch.zeros_like(x[:1]), x[:-1]]) / 2


class SerialisedMix(Function):
    """Mixes each point with the one before it on a space-filling curve."""

    @staticmethod
    def forward(ctx, x, order, inverse):
        ctx.save_for_backward(order, inverse)
        return add_previous(x[order])[inverse]

    @staticmethod
    def backward(ctx, gy):
        order, inverse = ctx.saved_tensors
        return add_previous(gy[order].flip(0)).flip(0)[inverse], None, None


class MirroredSerialisedMix(SerialisedMix):
    """Backward swaps the order and its inverse."""

    @staticmethod
    def backward(ctx, gy):
        order, inverse = ctx.saved_tensors
        return add_previous(gy[inverse].flip(0)).flip(0)[order], None, None


class BagSum(lk.Function):
    """Sums the rows between sorted offsets, which run from 0 to the number of rows."""

    def forward(self, inputs):
        rows, offsets = inputs
        self.bags = np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))
        y = np.zeros((len(offsets) - 1, rows.shape[1]), rows.dtype)
        np.add.at(y, self.bags, rows)
        return y

    def backward(self, inputs, grad_outputs):
        return grad_outputs[0][self.bags], None


class MarkedBagSum(BagSum):
    """Backward counts a repeated offset once, so the bags after an empty one are misnumbered."""

    def backward(self, inputs, grad_outputs):
        rows, offsets = inputs
        starts = np.zeros(len(rows) + 1, int)
        starts[offsets[1:-1]] = 1
        return grad_outputs[0][starts.cumsum()[:-1]], None


class Emphasis(Function):
    @staticmethod
    def forward(ctx, chunk, last):
        return chunk - 0.97 * torch.cat([last, chunk])[:-1]

    @staticmethod
    def backward(ctx, gy):
        return gy - 0.97 * torch.cat([gy, gy.new_zeros(1, gy.shape[1])])[1:], None


class RolledEmphasis(Emphasis):
    """Backward rolls, so the last frame gets the gradient that belongs to the stored one."""

    @staticmethod
    def backward(ctx, gy):
        return gy - 0.97 * gy.roll(-1, 0), None


class StreamingEmphasis(nn.Module):
    """Pre-emphasis of a stereo stream. The last frame is carried over, and is not saved."""

    def __init__(self, kernel):
        super().__init__()
        self.kernel = kernel
        self.register_buffer("last", torch.zeros(1, 2), persistent=False)

    def forward(self, chunk):
        y = self.kernel.apply(chunk, self.last)
        self.last = torch.cat([self.last, chunk.detach()])[-1:]
        return y


PAIRS = [
    in_numpy(
        "pagerank_solver",
        example=lambda d: (d.normal(5, 3), d.normal(5, 5)),
        probe={"step": 1e-3, "tolerance": 1e-4},
        right=PageRank,
        wrong=HastyPageRank,
        options={"accuracy": 1e-4},
    ),
    in_torch(
        "adjoint_ode",
        example=lambda d: (d.normal(2, 3), d.normal(2, 3)),
        probe={"tolerance": 1e-4},
        right=lambda: PhaseFlow,
        wrong=lambda: FrozenPhaseFlow,
        options={"accuracy": 1e-3},
    ),
    in_torch(
        "learned_ceiling",
        example=lambda d: (d.normal(8, 3), d.uniform(0.3, 0.6, 3)),
        probe={"reference": clipped},
        right=lambda: LearnedCeiling,
        wrong=lambda: TwoSidedCeiling,
        options={"surrogate": clipped},
    ),
    in_torch(
        "detached_pair_weight",
        example=lambda d: (d.normal(4, 5), d.normal(4, 5)),
        is_sound=holds_only_the_weight,
        right=lambda: self_paced_loss,
        wrong=lambda: cut_norm_self_paced_loss,
    ),
    in_jax(
        "kl_balancing",
        example=lambda d: (d.normal(3, 5), d.normal(3, 5)),
        is_sound=is_balanced,
        right=lambda: balanced_divergence(divergence_backward),
        wrong=lambda: balanced_divergence(uncentred_divergence_backward),
    ),
    in_torch(
        "serialised_points",
        example=lambda d: (d.normal(5, 3), np.array([3, 0, 4, 2, 1]), np.array([1, 4, 3, 0, 2])),
        right=lambda: SerialisedMix,
        wrong=lambda: MirroredSerialisedMix,
    ),
    in_numpy(
        "bags_by_offsets",
        example=lambda d: (d.normal(7, 3), np.array([0, 2, 2, 5, 7])),
        right=BagSum,
        wrong=MarkedBagSum,
    ),
    in_torch(
        "streaming_emphasis",
        example=lambda d: (d.normal(6, 2),),
        right=lambda: StreamingEmphasis(Emphasis),
        wrong=lambda: StreamingEmphasis(RolledEmphasis),
    ),
]
