"""Rewrites in PyTorch, each with a reference."""

import math
from functools import partial

import torch
from torch import nn
from torch.nn import functional as F

from .common import padding_mask, rewrite, tensors, with_fixed_parameters

IGNORED = -100
LOG2_E = math.log2(math.e)


# Losses


def fused_cross_entropy(logits, targets, counts_ignored=False):
    """The wrong twin averages over all rows, the ignored ones too."""
    is_kept = targets != IGNORED
    shifted = logits - logits.amax(-1, keepdim=True)
    picked = shifted.gather(-1, torch.where(is_kept, targets, 0)[:, None])[:, 0]
    losses = torch.where(is_kept, shifted.exp().sum(-1).log() - picked, 0)
    count = len(targets) if counts_ignored else int(is_kept.sum())
    return losses.sum() / max(count, 1)


def plain_head_loss(hidden, weight, targets):
    return F.cross_entropy(hidden @ weight.T, targets, reduction="none", label_smoothing=0.1)


def chunked_head_loss(hidden, weight, targets, smooths_by_chunk=False):
    """The wrong twin spreads the smoothing over a chunk's 128 classes, not the vocabulary's."""
    pieces, total = [], 0
    for rows in weight.split(128):
        logits = hidden @ rows.T
        pieces.append(logits.logsumexp(-1))
        total = total + logits.sum(-1) / len(rows if smooths_by_chunk else weight)
    picked = (hidden * weight[targets]).sum(-1)
    return torch.stack(pieces).logsumexp(0) - 0.9 * picked - 0.1 * total


def head_inputs(classes):
    return lambda: (*tensors((4, 3), (classes, 3))(), torch.randint(classes, (4,)))


def plain_binary_loss(logits, is_positive):
    """Infinite once the sigmoid rounds to 0 or 1."""
    p = logits.sigmoid()
    return -torch.where(is_positive, p, 1 - p).log()


def binary_loss(logits, is_positive):
    return -F.logsigmoid(torch.where(is_positive, logits, -logits))


def clamped_binary_loss(logits, is_positive):
    """The logits are clamped for safety, so a confident mistake never costs more than 10."""
    return binary_loss(logits.clamp(-10, 10), is_positive)


def binary_inputs(scale):
    return lambda: (*tensors((4, 6), scale=scale)(), torch.arange(24).view(4, 6) % 3 == 0)


def plain_softmax_statistics(logits):
    log_p = logits.log_softmax(-1)
    return {"log_z": logits.logsumexp(-1), "entropy": -(log_p.exp() * log_p).sum(-1)}


def softmax_statistics(logits, entropy_unit=1 / LOG2_E):
    """Works in base two. The wrong twin leaves its second output, the entropy, in bits."""
    top = logits.amax(-1, keepdim=True)
    shifted = (logits - top) * LOG2_E
    weights = shifted.exp2()
    total = weights.sum(-1)
    bits = total.log2() - (weights * shifted).sum(-1) / total
    return {"log_z": top[..., 0] + total.log2() / LOG2_E, "entropy": bits * entropy_unit}


# Attention and recurrences


def rotary_angles(x, dtype):
    """Return an angle for each step and each pair of channels."""
    steps, channels = x.shape[-2:]
    if channels % 2:
        raise ValueError("the channels must come in pairs")
    rates = 10000.0 ** -(torch.arange(0, channels, 2, dtype=dtype) / channels)
    return torch.arange(steps, dtype=dtype)[:, None] * rates


def plain_rotary(x):
    angles = rotary_angles(x, x.dtype)
    even, odd, cos, sin = x[..., 0::2], x[..., 1::2], angles.cos(), angles.sin()
    return torch.stack([even * cos - odd * sin, even * sin + odd * cos], -1).flatten(-2)


def tabled_rotary(x, table_rows=None):
    """Its angles are finer than the reference's. The wrong twin's table wraps after 256 steps."""
    angles = rotary_angles(x, torch.float64).repeat_interleave(2, -1)
    if table_rows:
        angles = angles[torch.arange(len(angles)) % table_rows]
    turned = torch.stack([-x[..., 1::2], x[..., 0::2]], -1).flatten(-2)
    return torch.addcmul(x * angles.cos().to(x.dtype), turned, angles.sin().to(x.dtype))


def plain_padded_attention(q, k, v, is_kept):
    """Not a number where a sample keeps no key."""
    scores = q @ k.mT / math.sqrt(q.shape[-1])
    return scores.masked_fill(~is_kept[:, None], -math.inf).softmax(-1) @ v


def padded_attention(q, k, v, is_kept, fill=None):
    """The wrong twin masks with -1e4, which wins once all real scores lie below that."""
    scores = (q * q.shape[-1] ** -0.5) @ k.mT
    scores = torch.where(is_kept[:, None], scores, fill or torch.finfo(q.dtype).min)
    weights = (scores - scores.amax(-1, keepdim=True)).exp()
    y = (weights @ v) * weights.sum(-1, keepdim=True).reciprocal()
    return y * is_kept.any(-1)[:, None, None]


def padded_inputs(queries, scale):
    floats = tensors((3, queries, 4), (3, 4, 4), (3, 4, 2), scale=scale)
    return lambda: (*floats(), torch.from_numpy(padding_mask(3, 4)))


def group_size(q, k):
    if not k.shape[1] or q.shape[1] % k.shape[1]:
        raise ValueError("the key heads must divide the query heads")
    return q.shape[1] // k.shape[1]


def plain_grouped_attention(q, k, v):
    k, v = (t.repeat_interleave(group_size(q, k), 1) for t in (k, v))
    return (q @ k.mT / math.sqrt(q.shape[-1])).softmax(-1) @ v


def grouped_attention(q, k, v, group_axis=2):
    """Never copies a key. The wrong twin deals the query heads out in turn, not in runs."""
    groups, heads = group_size(q, k), k.shape[1]
    q = q.unflatten(1, (heads, groups) if group_axis == 2 else (groups, heads))
    scores = q @ k.unsqueeze(group_axis).mT * q.shape[-1] ** -0.5
    return (scores.softmax(-1) @ v.unsqueeze(group_axis)).flatten(1, 2)


def plain_linear_attention(q, k, v):
    return (q @ k.mT).tril() @ v


def chunked_linear_attention(q, k, v, accumulates=True):
    """The wrong twin overwrites its state, so the third chunk of 16 forgets the first."""
    if not q.shape[1] == k.shape[1] == v.shape[1]:
        raise ValueError("q, k and v must have the same steps")
    state, chunks = q.new_zeros(k.shape[-1], v.shape[-1]), []
    for qs, ks, vs in zip(q.split(16, 1), k.split(16, 1), v.split(16, 1), strict=True):
        chunks.append(qs @ state + (qs @ ks.mT).tril() @ vs)
        state = ks.mT @ vs + (state if accumulates else 0)
    return torch.cat(chunks, 1)


def plain_gated_sum(x, gate):
    state, states = 0, []
    for value, keep in zip(x.unbind(1), gate.sigmoid().unbind(1), strict=True):
        state = keep * state + value
        states.append(state)
    return torch.stack(states, 1)


def log_space_gated_sum(x, gate, fades_inclusively=True):
    """The wrong twin fades the state that enters a chunk of 64 by one gate too few."""
    if x.shape != gate.shape:
        raise ValueError("each value needs a gate")
    state, chunks = x.new_zeros(len(x), 1), []
    for values, logs in zip(x.split(64, 1), F.logsigmoid(gate).split(64, 1), strict=True):
        spans = logs[:, :, None].expand(-1, -1, logs.shape[1]).tril(-1).cumsum(1)
        fade = logs.cumsum(1) if fades_inclusively else logs.cumsum(1) - logs
        chunks.append((spans.exp().tril() * values[:, None]).sum(-1) + fade.exp() * state)
        state = chunks[-1][:, -1:]
    return torch.cat(chunks, 1)


# Modules


class FoldedGroupNorm(nn.Module):
    """The gain is folded into the reciprocal deviation of each of two groups."""

    def __init__(self, channels):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(channels))
        self.bias = nn.Parameter(torch.zeros(channels))

    def variance(self, centred):
        return centred.square().mean((2, 3), keepdim=True)

    def forward(self, x):
        if x.ndim != 3 or x.shape[1] != len(self.weight):
            raise ValueError("expected (batch, channels, steps)")
        groups = x.unflatten(1, (2, -1))
        centred = groups - groups.mean((2, 3), keepdim=True)
        gain = self.weight.view(2, -1, 1) * (self.variance(centred) + 1e-5).rsqrt()
        return (centred * gain).flatten(1, 2) + self.bias[:, None]


class PooledGroupNorm(FoldedGroupNorm):
    """The channels' own variances are averaged, which omits the spread between their means."""

    def variance(self, centred):
        return super().variance(centred - centred.mean(3, keepdim=True))


class FusedGRUCell(nn.Module):
    """The wrong twin adds both biases up front, so the reset gate misses the hidden one."""

    def __init__(self, features, size, merges_biases=False):
        super().__init__()
        self.merges_biases = merges_biases
        self.weight_ih = nn.Parameter(torch.zeros(3 * size, features))
        self.weight_hh = nn.Parameter(torch.zeros(3 * size, size))
        self.bias_ih = nn.Parameter(torch.zeros(3 * size))
        self.bias_hh = nn.Parameter(torch.zeros(3 * size))

    def forward(self, x, h):
        if (x.shape[-1], h.shape[-1]) != (self.weight_ih.shape[1], self.weight_hh.shape[1]):
            raise ValueError("the widths of x and h do not suit this cell")
        outer, inner = F.linear(x, self.weight_ih, self.bias_ih), h @ self.weight_hh.T
        if self.merges_biases:
            outer = outer + self.bias_hh
        else:
            inner = inner + self.bias_hh
        split = 2 * h.shape[-1]
        reset, update = (outer[..., :split] + inner[..., :split]).sigmoid().chunk(2, -1)
        candidate = torch.addcmul(outer[..., split:], reset, inner[..., split:]).tanh()
        return torch.lerp(candidate, h, update)


# Others


def plain_dropout_add(x, residual):
    return residual + x * (torch.rand(x.shape, dtype=torch.float32) >= 0.1) / 0.9


def dropout_add(x, residual, gain=1 / 0.9):
    """The wrong twin scales what it keeps by 1 + p, not by 1 / (1 - p)."""
    is_kept = torch.rand(x.shape, dtype=torch.float32) >= 0.1
    return torch.where(is_kept, residual.add(x, alpha=gain), residual)


def plain_router(logits):
    experts = logits.argsort(dim=-1, descending=True, stable=True)[:, :2]
    p = logits.softmax(-1).gather(-1, experts)
    return p / p.sum(-1, keepdim=True), experts


def router(logits, index_dtype=torch.int32):
    """The wrong twin stores its experts in bytes, which spoils only the integer output."""
    remaining, picks = logits, []
    for _ in range(min(2, logits.shape[-1])):
        picks.append(remaining.argmax(-1, keepdim=True))
        remaining = remaining.scatter(-1, picks[-1], -math.inf)
    experts = torch.cat(picks, -1)
    return logits.gather(-1, experts).softmax(-1), experts.to(index_dtype).long()


def plain_similarities(a, b):
    return F.cosine_similarity(a[:, None], b[None], dim=-1, eps=1e-8)


def similarities(a, b, floors_the_product=False):
    """The wrong twin floors the product of the squared norms at 1e-8, not each norm."""
    left, right = a.square().sum(-1)[:, None], b.square().sum(-1)
    if floors_the_product:
        return a @ b.T * (left * right).clamp(min=1e-8).rsqrt()
    return a @ b.T * left.clamp(min=1e-16).rsqrt() * right.clamp(min=1e-16).rsqrt()


PAIRS = [
    rewrite(
        "ignored_rows_are_counted",
        inputs=lambda: (torch.randn(4, 6), torch.tensor([2, IGNORED, 5, 0])),
        reference=F.cross_entropy,
        right=fused_cross_entropy,
        wrong=partial(fused_cross_entropy, counts_ignored=True),
    ),
    rewrite(
        "smoothing_per_vocabulary_chunk",
        inputs=head_inputs(7),
        reference=plain_head_loss,
        right=chunked_head_loss,
        wrong=partial(chunked_head_loss, smooths_by_chunk=True),
        witness=head_inputs(130),
    ),
    rewrite(
        "binary_loss_clamps_logits",
        inputs=binary_inputs(1),
        reference=plain_binary_loss,
        right=binary_loss,
        wrong=clamped_binary_loss,
        witness=lambda: (torch.tensor([[-14.0, 12.0]]), torch.tensor([[True, False]])),
    ),
    rewrite(
        "entropy_left_in_bits",
        inputs=tensors((3, 6)),
        reference=plain_softmax_statistics,
        right=softmax_statistics,
        wrong=partial(softmax_statistics, entropy_unit=1),
    ),
    rewrite(
        "rotary_table_wraps",
        inputs=tensors((2, 5, 4)),
        reference=plain_rotary,
        right=tabled_rotary,
        wrong=partial(tabled_rotary, table_rows=256),
        witness=tensors((2, 260, 4)),
    ),
    rewrite(
        "mask_fill_is_too_high",
        inputs=padded_inputs(queries=5, scale=1),
        reference=plain_padded_attention,
        right=padded_attention,
        wrong=partial(padded_attention, fill=-1e4),
        witness=padded_inputs(queries=50, scale=1000),
    ),
    rewrite(
        "query_heads_dealt_in_turn",
        inputs=tensors((2, 4, 3, 5), (2, 2, 6, 5), (2, 2, 6, 5)),
        reference=plain_grouped_attention,
        right=grouped_attention,
        wrong=partial(grouped_attention, group_axis=1),
    ),
    rewrite(
        "linear_attention_state_overwritten",
        inputs=tensors((2, 6, 4), (2, 6, 4), (2, 6, 3)),
        reference=plain_linear_attention,
        right=chunked_linear_attention,
        wrong=partial(chunked_linear_attention, accumulates=False),
        witness=tensors((2, 40, 4), (2, 40, 4), (2, 40, 3)),
    ),
    rewrite(
        "entering_state_misses_a_gate",
        inputs=tensors((2, 7), (2, 7)),
        reference=plain_gated_sum,
        right=log_space_gated_sum,
        wrong=partial(log_space_gated_sum, fades_inclusively=False),
        witness=tensors((2, 70), (2, 70)),
    ),
    rewrite(
        "group_variance_pooled_by_channel",
        inputs=tensors((2, 6, 5)),
        reference=with_fixed_parameters(nn.GroupNorm(2, 6)),
        right=with_fixed_parameters(FoldedGroupNorm(6)),
        wrong=with_fixed_parameters(PooledGroupNorm(6)),
    ),
    rewrite(
        "gru_biases_merged",
        inputs=tensors((2, 3), (2, 4)),
        reference=with_fixed_parameters(nn.GRUCell(3, 4)),
        right=with_fixed_parameters(FusedGRUCell(3, 4)),
        wrong=with_fixed_parameters(FusedGRUCell(3, 4, merges_biases=True)),
    ),
    rewrite(
        "dropout_gain_to_first_order",
        inputs=tensors((4, 6), (4, 6)),
        reference=plain_dropout_add,
        right=dropout_add,
        wrong=partial(dropout_add, gain=1.1),
    ),
    rewrite(
        "experts_stored_in_bytes",
        inputs=tensors((4, 6)),
        reference=plain_router,
        right=router,
        wrong=partial(router, index_dtype=torch.uint8),
        witness=tensors((8, 600)),
    ),
    rewrite(
        "cosine_floors_the_product",
        inputs=tensors((3, 5), (4, 5)),
        reference=plain_similarities,
        right=similarities,
        wrong=partial(similarities, floors_the_product=True),
        witness=tensors((3, 5), (4, 5), scale=1e-3),
    ),
]
