"""Losses in PyTorch."""

import torch
from torch.nn import functional as F

from .common import rewrite, up

IGNORED = -100
CHUNK = 64
SMOOTHING = 0.1


def plain_head_loss(hidden, weight, labels):
    return F.cross_entropy(hidden @ weight.T, labels, ignore_index=IGNORED)


def chunk_losses(hidden, weight, labels):
    """Yield each chunk's summed loss and its number of labels."""
    if len(hidden) != len(labels):
        raise ValueError("expected one label for each token")
    for rows, targets in zip(hidden.split(CHUNK), labels.split(CHUNK), strict=True):
        logits, keep = up(rows) @ up(weight).T, targets != IGNORED
        shifted = logits - logits.gather(1, (targets * keep)[:, None])
        yield (shifted.logsumexp(-1) * keep).sum(), keep.sum()


def head_loss(hidden, weight, labels):
    totals, counts = zip(*chunk_losses(hidden, weight, labels), strict=True)
    return (sum(totals) / sum(counts)).to(hidden.dtype)


def mean_of_means_head_loss(hidden, weight, labels):
    """The chunks' means are averaged, although they hold different numbers of labels."""
    means = [total / n for total, n in chunk_losses(hidden, weight, labels) if n]
    return (torch.stack(means).mean() if means else hidden.sum() * torch.nan).to(hidden.dtype)


def head_example(prompt=10):
    labels = torch.randint(50, (256,))
    labels[:prompt] = IGNORED
    return torch.randn(256, 16), 0.25 * torch.randn(50, 16), labels


def hard_last_token():
    hidden, weight, labels = head_example()
    labels[64] = (weight @ hidden[64]).argmin()
    return hidden[:65], weight, labels[:65]


def plain_smoothed(logits, labels):
    return F.cross_entropy(logits, labels, label_smoothing=SMOOTHING, reduction="none")


def smoothed(logits, labels, spread=SMOOTHING):
    keep = labels != IGNORED
    z = up(logits) - up(logits).amax(-1, keepdim=True)
    picked = z.gather(1, (labels * keep)[:, None]).squeeze(1)
    loss = z.exp().sum(-1).log() - (1 - spread) * picked - spread * z.mean(-1)
    return (loss * keep).to(logits.dtype)


def others_smoothed(logits, labels):
    """The smoothing is spread over the other classes only, as epsilon / (classes - 1)."""
    classes = logits.shape[-1]
    return smoothed(logits, labels, SMOOTHING * classes / max(classes - 1, 1))


def classified(rows, classes):
    return lambda: (torch.randn(rows, classes), torch.randint(classes, (rows,)))


def plain_focal(logits, positive):
    targets = positive.to(logits.dtype)
    p = logits.sigmoid()
    miss = p * (1 - targets) + (1 - p) * targets
    entropy = F.binary_cross_entropy_with_logits(logits, targets, reduction="none")
    return (0.25 * targets + 0.75 * (1 - targets)) * miss**2 * entropy


def focal(logits, positive):
    margin = torch.where(positive, logits, -logits)
    loss = -torch.exp(2 * F.logsigmoid(-margin)) * F.logsigmoid(margin)
    return torch.where(positive, 0.25 * loss, 0.75 * loss)


def clamped_focal(logits, positive):
    """The probability is clamped before the logarithm, which caps a confident mistake's loss."""
    p = torch.where(positive, logits, -logits).sigmoid()
    loss = -((1 - p) ** 2) * p.clamp(min=1e-7).log()
    return torch.where(positive, 0.25 * loss, 0.75 * loss)


def anchors(scale):
    return lambda: (scale * torch.randn(12, 5), torch.rand(12, 5) < 0.3)


PAIRS = [
    rewrite(
        "chunked linear cross-entropy",
        head_example,
        head_loss,
        mean_of_means_head_loss,
        plain_head_loss,
        witness=hard_last_token,
    ),
    rewrite(
        "label smoothing",
        classified(8, 1000),
        smoothed,
        others_smoothed,
        plain_smoothed,
        witness=classified(16, 5),
    ),
    rewrite("focal loss", anchors(1), focal, clamped_focal, plain_focal, witness=anchors(20)),
]
