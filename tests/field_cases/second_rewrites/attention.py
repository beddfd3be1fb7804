"""Attention and position encodings in PyTorch. Axes are (batch, head, position, feature)."""

import math

import torch
from torch.nn import functional as F

from .common import rewrite, tensors, up

WINDOW = 64
CAP = 50.0


def scores(q, k):
    return q @ k.mT / math.sqrt(q.shape[-1])


def distances(q, k):
    return torch.arange(q.shape[-2])[:, None] - torch.arange(k.shape[-2])


def plain_grouped(q, k, v):
    k, v = (t.repeat_interleave(q.shape[1] // t.shape[1], 1) for t in (k, v))
    return scores(q, k).softmax(-1) @ v


def grouped(q, k, v):
    if q.shape[1] % k.shape[1]:
        raise ValueError("the query heads must be a multiple of the key heads")
    q = q.unflatten(1, (k.shape[1], q.shape[1] // k.shape[1])) * q.shape[-1] ** -0.5
    weights = torch.einsum("bhgqd,bhkd->bhgqk", q, k).softmax(-1)
    return torch.einsum("bhgqk,bhkd->bhgqd", weights, v).flatten(1, 2)


def tiled_grouped(q, k, v):
    """Key heads are tiled (head % n), not interleaved (head // group)."""
    k, v = (t.repeat(1, q.shape[1] // t.shape[1], 1, 1) for t in (k, v))
    return F.scaled_dot_product_attention(q, k, v)


def plain_sliding(q, k, v):
    back = distances(q, k)
    return scores(q, k).masked_fill((back < 0) | (back >= WINDOW), -math.inf).softmax(-1) @ v


def banded(q, k, v, window):
    if q.shape[-2] != k.shape[-2] or q.shape[-2] == 0:
        raise ValueError("queries and keys must have one length, of 1 or more")
    blocks = []
    for start in range(0, q.shape[-2], 64):
        first, stop = max(0, start - window + 1), start + 64
        rows, keys, values = q[..., start:stop, :], k[..., first:stop, :], v[..., first:stop, :]
        back = distances(rows, keys) + start - first
        s = scores(up(rows), up(keys)).masked_fill((back < 0) | (back >= window), -math.inf)
        blocks.append(s.softmax(-1) @ up(values))
    return torch.cat(blocks, -2).to(q.dtype)


def sliding(q, k, v):
    return banded(q, k, v, WINDOW)


def wide_sliding(q, k, v):
    """The window is taken to exclude the query's own position, so it holds one key too many."""
    return banded(q, k, v, WINDOW + 1)


def plain_cached(q, k, v):
    cached = k.shape[-2] - q.shape[-2]
    return scores(q, k).masked_fill(distances(q, k) + cached < 0, -math.inf).softmax(-1) @ v


def cached(q, k, v):
    n, m = q.shape[-2], k.shape[-2]
    if n > m:
        raise ValueError("the keys must include those of the queries")
    return F.scaled_dot_product_attention(q, k, v, torch.ones(n, m, dtype=torch.bool).tril(m - n))


def top_left_cached(q, k, v):
    """With a cache, the causal mask is aligned at the top left, not the bottom right."""
    return F.scaled_dot_product_attention(q, k, v, is_causal=q.shape[-2] > 1)


def plain_capped(q, k, v):
    weights = (CAP * torch.tanh(scores(up(q), up(k)) / CAP)).softmax(-1)
    return (weights @ up(v)).to(q.dtype)


def capped(q, k, v):
    s = CAP * torch.tanh(up(q) * (q.shape[-1] ** -0.5 / CAP) @ up(k).mT)
    p = torch.exp(s - s.amax(-1, keepdim=True))
    return (p @ up(v) / p.sum(-1, keepdim=True)).to(q.dtype)


def uncapped(q, k, v):
    """The fused path ignores the soft cap on the logits."""
    return F.scaled_dot_product_attention(q, k, v)


def plain_padded(q, k, v, keep):
    keep = keep[:, None, None, :]
    s = scores(q, k)
    return (s.masked_fill(~keep, torch.finfo(s.dtype).min).softmax(-1) * keep) @ v


def padded(q, k, v, keep):
    return F.scaled_dot_product_attention(q, k, v, keep[:, None, None, :])


def float_padded(q, k, v, keep):
    """The mask is cast to the queries' dtype, so its ones and zeros are added as a bias."""
    return F.scaled_dot_product_attention(q, k, v, keep[:, None, None, :].to(q.dtype))


def padded_example():
    keep = torch.arange(7) < torch.tensor([7, 5, 3])[:, None]
    return *tensors(*[(3, 2, 7, 8)] * 3)(), keep


def geometric_slopes(heads):
    return [2 ** (-8 * (h + 1) / heads) for h in range(heads)]


def alibi_slopes(heads):
    power = 2 ** int(math.log2(heads))
    return geometric_slopes(power) + geometric_slopes(2 * power)[::2][: heads - power]


def plain_alibi(q, k, v):
    back = distances(q, k)
    bias = q.new_tensor(alibi_slopes(q.shape[1]))[:, None, None] * back
    return (scores(q, k) - bias).masked_fill(back < 0, -math.inf).softmax(-1) @ v


def alibi(q, k, v, slopes=alibi_slopes):
    back = distances(q, k)
    bias = -q.new_tensor(slopes(q.shape[1]))[:, None, None] * back
    return F.scaled_dot_product_attention(q, k, v, bias.masked_fill(back < 0, -math.inf)[None])


def geometric_alibi(q, k, v):
    """The slopes for a power of two of heads are used for every number of heads."""
    return alibi(q, k, v, geometric_slopes)


def angles(x, positions=torch.float64):
    n, d = x.shape[-2:]
    if d % 2:
        raise ValueError("the head size must be even")
    rates = 10000.0 ** (-torch.arange(0, d, 2, dtype=torch.float64) / d)
    return torch.arange(n).to(positions).double()[:, None] * rates


def plain_rotary(x):
    angle = angles(x).repeat(1, 2)
    a, b = x.chunk(2, -1)
    return x * angle.cos().to(x.dtype) + torch.cat([-b, a], -1) * angle.sin().to(x.dtype)


def turned(a, b, angle):
    z = torch.complex(a.double(), b.double()) * torch.exp(1j * angle)
    return z.real.to(a.dtype), z.imag.to(a.dtype)


def rotary(x):
    angle = angles(x)
    return torch.cat(turned(*x.chunk(2, -1), angle), -1)


def interleaved_rotary(x):
    """Neighbouring features are paired (GPT-J), not the two halves (NeoX)."""
    return torch.stack(turned(x[..., ::2], x[..., 1::2], angles(x)), -1).flatten(-2)


def narrow_rotary(x):
    """Positions are held in the input's dtype, and bfloat16 cannot count beyond 256."""
    angle = angles(x, x.dtype)
    return torch.cat(turned(*x.chunk(2, -1), angle), -1)


PAIRS = [
    rewrite(
        "grouped-query attention",
        tensors((2, 8, 6, 12), (2, 2, 6, 12), (2, 2, 6, 12)),
        grouped,
        tiled_grouped,
        plain_grouped,
    ),
    rewrite(
        "sliding-window attention",
        tensors(*[(1, 2, 256, 16)] * 3, dtype=torch.bfloat16),
        sliding,
        wide_sliding,
        plain_sliding,
        witness=tensors(*[(1, 2, 256, 16)] * 3),
    ),
    rewrite(
        "attention over a cache",
        tensors((2, 2, 4, 8), (2, 2, 12, 8), (2, 2, 12, 8)),
        cached,
        top_left_cached,
        plain_cached,
    ),
    rewrite(
        "soft-capped attention",
        tensors(*[(2, 2, 16, 16)] * 3, dtype=torch.float16),
        capped,
        uncapped,
        plain_capped,
        witness=tensors(*[(2, 2, 16, 16)] * 3, scale=4, dtype=torch.float16),
        tolerance=2e-3,
    ),
    rewrite("attention with padded keys", padded_example, padded, float_padded, plain_padded),
    rewrite(
        "ALiBi attention",
        tensors(*[(2, 4, 10, 8)] * 3),
        alibi,
        geometric_alibi,
        plain_alibi,
        witness=tensors(*[(2, 12, 10, 8)] * 3),
    ),
    rewrite("rotary pairing", tensors((2, 3, 8, 16)), rotary, interleaved_rotary, plain_rotary),
    rewrite(
        "rotary positions in bfloat16",
        tensors((1, 2, 512, 16), dtype=torch.bfloat16),
        rotary,
        narrow_rotary,
        plain_rotary,
        tolerance=1e-2,
    ),
]
