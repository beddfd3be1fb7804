"""Faults at empty masks, at the first or last label, at shared inputs and in unwritten memory."""

from functools import partial
from unittest import mock

import numpy as np
import torch
from torch.nn import functional as F

import layerkit as lk

from ..case import Pair
from .common import normal, numpy_agrees, randn, require, tensor, torch_agrees

# Masks


def padding_mask(*lengths):
    return np.arange(4) < np.array(lengths)[:, None]


class MaskedMean(lk.Function):
    """The mean of the tokens that are there, or zero if there are none."""

    def forward(self, inputs):
        x, mask = inputs
        require(mask.shape == x.shape[:2], "there must be one flag for each token")
        counts = np.maximum(mask.sum(1, keepdims=True), 1)
        self.shares = (mask / counts).astype(x.dtype)[..., None]
        return (x * self.shares).sum(1)

    def backward(self, inputs, grad_outputs):
        return grad_outputs[0][:, None] * self.shares, None


class UnguardedMaskedMean(MaskedMean):
    """Backward divides by the raw count, which gives NaN for a row without tokens."""

    def backward(self, inputs, grad_outputs):
        (_, mask), (gy,) = inputs, grad_outputs
        shares = (mask / mask.sum(1, keepdims=True)).astype(gy.dtype)
        return gy[:, None] * shares[..., None], None


class FilledAttention(torch.autograd.Function):
    """Masked scores are set to the lowest number, so a row without keys attends evenly."""

    @staticmethod
    def forward(ctx, q, k, v, mask):
        scores = (q @ k.T).masked_fill(~mask, torch.finfo(q.dtype).min)
        require(scores.shape == (len(q), len(k)), "the mask must fit the scores")
        p = scores.softmax(-1)
        ctx.save_for_backward(q, k, v, mask, p)
        return p @ v

    @staticmethod
    def backward(ctx, gy):
        q, k, v, mask, p = ctx.saved_tensors
        gs = softmax_gradient(p, gy @ v.T) * mask
        return gs @ k, gs.T @ q, p.T @ gy, None


class LeakyFilledAttention(FilledAttention):
    """Backward counts on masked weights being 0, which they are not in a row without keys."""

    @staticmethod
    def backward(ctx, gy):
        q, k, v, _, p = ctx.saved_tensors
        gs = softmax_gradient(p, gy @ v.T)
        return gs @ k, gs.T @ q, p.T @ gy, None


def softmax_gradient(p, gp):
    return p * (gp - (gp * p).sum(-1, keepdim=True))


def attention_inputs(*lengths):
    return normal(3, 6), normal(4, 6), normal(4, 5), padding_mask(*lengths)


# Labels


class Lookup(lk.Function):
    """Rows of a table. An index of -1 is padding, and gives zeros."""

    def forward(self, inputs):
        table, ids = inputs
        return table[ids] * (ids >= 0)[..., None]

    def backward(self, inputs, grad_outputs):
        (table, ids), (gy,) = inputs, grad_outputs
        g, kept = np.zeros(table.shape, table.dtype), self.is_token(ids)
        np.add.at(g, ids[kept], gy[kept])
        return g, None

    def is_token(self, ids):
        return ids >= 0


class ZeroSkippingLookup(Lookup):
    """Backward takes index 0 for padding too, so the first row never learns."""

    def is_token(self, ids):
        return ids > 0


class ShardLoss(torch.autograd.Function):
    """Cross-entropy for each token, as a vocabulary-parallel loss has it on a single shard."""

    @staticmethod
    def forward(ctx, logits, labels):
        require(labels.shape == logits.shape[:1], "there must be one label for each row")
        ctx.save_for_backward(logits, labels)
        return -logits.log_softmax(1).gather(1, labels[:, None])[:, 0]

    @staticmethod
    def backward(ctx, gy):
        logits, labels = ctx.saved_tensors
        return shard_gradient(logits, labels, gy, end=logits.shape[1]), None


class ShortShardLoss(ShardLoss):
    """Backward's shard ends one early, so the last label is treated as another shard's."""

    @staticmethod
    def backward(ctx, gy):
        logits, labels = ctx.saved_tensors
        return shard_gradient(logits, labels, gy, end=logits.shape[1] - 1), None


def shard_gradient(logits, labels, gy, end):
    hits = F.one_hot(labels, logits.shape[1]) * (labels < end)[:, None]
    return gy[:, None] * (logits.softmax(1) - hits.to(logits.dtype))


# One array for two inputs


class RBFKernel(lk.Function):
    signature = "a: n d, b: m d"

    def forward(self, inputs):
        a, b = inputs
        self.gaps = a[:, None] - b
        self.kernel = np.exp(-(self.gaps**2).sum(-1) / 2)
        return self.kernel

    def backward(self, inputs, grad_outputs):
        pulls = (grad_outputs[0] * self.kernel)[..., None] * self.gaps
        return -pulls.sum(1), pulls.sum(0)


class SymmetricShortcutKernel(RBFKernel):
    """For k(x, x), backward takes the output's gradient to be symmetric, and sums only once."""

    def backward(self, inputs, grad_outputs):
        a, b = inputs
        pulls = (grad_outputs[0] * self.kernel)[..., None] * self.gaps
        ga = -pulls.sum(1)
        same = a.__array_interface__ == b.__array_interface__
        return ga, ga if same else pulls.sum(0)


class GatedTanh(torch.autograd.Function):
    """WaveNet's tanh(a) sigmoid(b)."""

    @staticmethod
    def forward(ctx, a, b):
        ctx.save_for_backward(a, b)
        return a.tanh() * b.sigmoid()

    @staticmethod
    def backward(ctx, gy):
        a, b = ctx.saved_tensors
        t, s = a.tanh(), b.sigmoid()
        return gy * s * (1 - t * t), gy * t * s * (1 - s)


class KeyedGatedTanh(GatedTanh):
    """Backward files gradients by address, so one overwrites the other when a is b."""

    @staticmethod
    def backward(ctx, gy):
        a, b = ctx.saved_tensors
        t, s = a.tanh(), b.sigmoid()
        grads = {a.data_ptr(): gy * s * (1 - t * t), b.data_ptr(): gy * t * s * (1 - s)}
        return grads[a.data_ptr()], grads[b.data_ptr()]


# Memory that is never written


class PatchSum(lk.Function):
    """Sums patches of 4 samples, and drops a last patch that is not full."""

    def forward(self, inputs):
        (x,) = inputs
        patches = x.shape[1] // 4
        return x[:, : 4 * patches].reshape(len(x), patches, 4).sum(2)

    def backward(self, inputs, grad_outputs):
        (x,), (gy,) = inputs, grad_outputs
        gx, used = np.empty(x.shape, x.dtype), 4 * gy.shape[1]
        gx[:, :used] = np.repeat(gy, 4, 1)
        gx[:, used:] = 0
        return gx


class UnwrittenPatchSum(PatchSum):
    """The gradient of the samples that are dropped is whatever the memory held."""

    def backward(self, inputs, grad_outputs):
        (x,), (gy,) = inputs, grad_outputs
        gx = np.empty(x.shape, x.dtype)
        gx[:, : 4 * gy.shape[1]] = np.repeat(gy, 4, 1)
        return gx


def writes_the_tail(layer):
    """Fresh memory is filled with NaN, so that the label does not depend on the allocator."""
    x = normal(2, 10)
    leaf = lk.Variable(x)
    loss = layer(leaf).sum()
    with mock.patch.object(np, "empty", lambda shape, dtype: np.full(shape, np.nan, dtype)):
        loss.backward()
    return leaf.grad.tolist() == [[1] * 8 + [0] * 2] * 2


class GroupedMatmul(torch.autograd.Function):
    """Multiplies each token by the matrix of its expert."""

    @staticmethod
    def forward(ctx, x, weights, experts):
        require(weights.shape[1] == x.shape[1], "the matrices must fit the tokens")
        ctx.save_for_backward(x, weights, experts)
        return torch.bmm(x[:, None], weights.index_select(0, experts))[:, 0]

    @staticmethod
    def backward(ctx, gy):
        x, weights, experts = ctx.saved_tensors
        gw = torch.empty(weights.shape, dtype=weights.dtype)
        for e in range(len(weights)):
            gw[e] = x[experts == e].T @ gy[experts == e]
        return torch.bmm(weights[experts], gy[..., None])[..., 0], gw, None


class IdleExpertMatmul(GroupedMatmul):
    """The gradient of an expert that got no token is whatever the memory held."""

    @staticmethod
    def backward(ctx, gy):
        x, weights, experts = ctx.saved_tensors
        gw = torch.empty(weights.shape, dtype=weights.dtype)
        for e in experts.unique().tolist():
            gw[e] = x[experts == e].T @ gy[experts == e]
        return torch.bmm(weights[experts], gy[..., None])[..., 0], gw, None


def writes_idle_experts(layer):
    with mock.patch.object(torch, "empty", partial(torch.full, fill_value=torch.nan)):
        return torch_agrees(layer, normal(4, 4), normal(3, 4, 2), [0, 2, 2, 0])


PAIRS = [
    Pair(
        "mean_of_no_tokens",
        "masks",
        inputs=lambda: (normal(2, 4, 3), padding_mask(4, 2)),
        right=MaskedMean,
        wrong=UnguardedMaskedMean,
        is_sound=lambda f: numpy_agrees(f, normal(2, 4, 3), padding_mask(3, 0)),
    ),
    Pair(
        "query_without_keys",
        "masks",
        inputs=lambda: tuple(map(tensor, attention_inputs(2, 3, 4))),
        right=lambda: FilledAttention,
        wrong=lambda: LeakyFilledAttention,
        is_sound=lambda f: torch_agrees(f, *attention_inputs(0, 3, 4)),
    ),
    Pair(
        "first_row_of_a_table",
        "labels",
        inputs=lambda: (normal(10, 4), np.array([[3, 7, 1], [5, 3, 8]])),
        right=Lookup,
        wrong=ZeroSkippingLookup,
        is_sound=lambda f: numpy_agrees(f, normal(10, 4), [[0, 7, -1]]),
    ),
    Pair(
        "last_label_of_a_shard",
        "labels",
        inputs=lambda: (randn(4, 11), torch.tensor([2, 7, 0, 5])),
        right=lambda: ShardLoss,
        wrong=lambda: ShortShardLoss,
        is_sound=lambda f: torch_agrees(f, normal(2, 11), [10, 0]),
    ),
    Pair(
        "kernel_of_a_set_with_itself",
        "aliasing",
        inputs=lambda: (normal(4, 3), normal(4, 3, seed=1)),
        right=RBFKernel,
        wrong=SymmetricShortcutKernel,
        is_sound=lambda f: numpy_agrees(lambda x: f(x, x), normal(4, 3)),
    ),
    Pair(
        "gradients_filed_by_address",
        "aliasing",
        inputs=lambda: (randn(3, 4), randn(3, 4, seed=1)),
        right=lambda: GatedTanh,
        wrong=lambda: KeyedGatedTanh,
        is_sound=lambda f: torch_agrees(lambda x: f.apply(x, x), normal(3, 4)),
    ),
    Pair(
        "unwritten_tail",
        "memory",
        inputs=lambda: (normal(3, 8),),
        right=PatchSum,
        wrong=UnwrittenPatchSum,
        is_sound=writes_the_tail,
    ),
    Pair(
        "unwritten_idle_expert",
        "memory",
        inputs=lambda: (randn(6, 4), randn(3, 4, 2), torch.tensor([0, 2, 1, 1, 0, 2])),
        right=lambda: GroupedMatmul,
        wrong=lambda: IdleExpertMatmul,
        is_sound=writes_idle_experts,
    ),
]
