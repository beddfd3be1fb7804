"""One training step of the same network, in several ways. Each step returns its loss."""

import itertools

import numpy as np

SIZES, BATCH_SIZE = (784, 1000, 1000, 10), 100


def problem():
    """Return the first weights, and an endless row of batches, too many to learn by heart."""
    rng = np.random.default_rng(0)
    shapes = itertools.pairwise(SIZES)
    weights = [rng.standard_normal((n, m), np.float32) * m**-0.5 for m, n in shapes]
    images = rng.standard_normal((200, BATCH_SIZE, SIZES[0]), np.float32)
    return weights, itertools.cycle(
        zip(images, rng.integers(10, size=images.shape[:2]), strict=True)
    )


def in_layerkit(variant="default"):
    """With "fused", Adam is the one that Numba compiles."""
    import layerkit as lk
    from layerkit import functions as F
    from layerkit import links as L

    if variant == "fused":
        import numba  # noqa: F401  (without it, the row would time the default)

    weights, batches = problem()
    first, second, third = (L.Linear(*w.shape[::-1], initial_weight=w) for w in weights)
    model = lk.Sequential(first, F.relu, second, F.relu, third)
    optimizer = lk.optimizers.Adam(model.parameters(), fused=variant == "fused")
    return stepper(model, F.cross_entropy, optimizer, batches)


def in_torch(variant="default"):
    """With "fused", Adam is PyTorch's fused one. With "mixed", the middle Linear is layerkit's."""
    import torch
    from torch import nn

    weights, batches = problem()
    first, second, third = layers = [nn.Linear(*w.shape[::-1]) for w in weights]
    for layer, weight in zip(layers, weights, strict=True):
        layer.load_state_dict(
            {"weight": torch.from_numpy(weight), "bias": torch.zeros(len(weight))}
        )
    if variant == "mixed":
        from layerkit import links as L
        from layerkit_torch import to_torch

        second = to_torch(L.Linear(*SIZES[1:3], initial_weight=weights[1]))
    model = nn.Sequential(first, nn.ReLU(), second, nn.ReLU(), third)
    optimizer = torch.optim.Adam(model.parameters(), fused=True if variant == "fused" else None)
    tensors = (map(torch.from_numpy, batch) for batch in batches)
    return stepper(model, nn.functional.cross_entropy, optimizer, tensors)


def stepper(model, cross_entropy, optimizer, batches):
    def step():
        x, labels = next(batches)
        optimizer.zero_grad()
        loss = cross_entropy(model(x), labels)
        loss.backward()
        optimizer.step()
        return loss.item()

    return step


def in_numpy():
    weights, batches = problem()
    biases = [np.zeros(len(weight), np.float32) for weight in weights]
    adams = [(InPlaceAdam(w), InPlaceAdam(b)) for w, b in zip(weights, biases, strict=True)]

    def step():
        x, labels = next(batches)
        inputs = [x]
        for weight, bias in zip(weights[:-1], biases[:-1], strict=True):
            inputs.append(np.maximum(inputs[-1] @ weight.T + bias, 0))
        logits = inputs[-1] @ weights[-1].T + biases[-1]
        g = np.exp(logits - logits.max(axis=1, keepdims=True))
        g /= g.sum(axis=1, keepdims=True)
        right = np.arange(len(x)), labels
        loss = -np.log(g[right]).mean()
        g[right] -= 1
        g /= len(x)
        for i in reversed(range(len(weights))):
            grads = g.T @ inputs[i], g.sum(axis=0)
            if i:
                g = (g @ weights[i]) * (inputs[i] > 0)
            for adam, grad in zip(adams[i], grads, strict=True):
                adam.step(grad)
        return loss.item()

    return step


class InPlaceAdam:
    """Adam with its default settings, in blocks that fit the cache. It uses up the gradient."""

    BLOCK = 2**15

    def __init__(self, values):
        self.arrays = values.reshape(-1), *np.zeros((2, values.size), values.dtype)
        self.steps = 0

    def step(self, grad):
        self.steps += 1
        root = (1 - 0.999**self.steps) ** 0.5
        rate = 1e-3 * root / (1 - 0.9**self.steps)
        for start in range(0, grad.size, self.BLOCK):
            p, m, v, g = (a[start : start + self.BLOCK] for a in (*self.arrays, grad.reshape(-1)))
            m *= 0.9
            g *= 0.1
            m += g
            v *= 0.999
            g *= g
            g *= 0.001 / 0.1**2
            v += g
            np.sqrt(v, out=g)
            g += 1e-8 * root
            np.divide(m, g, out=g)
            g *= rate
            p -= g
