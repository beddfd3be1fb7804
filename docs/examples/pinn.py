"""A physics-informed network: solve u″ = −π² sin(πx) with u(0) = u(1) = 0, so u = sin(πx).

The loss holds the network's second derivative, so its gradient is a third derivative. The
activation is a hand-written Function that has only a first one.
"""

import numpy as np

import layerkit as lk
from layerkit import links as L


class Sine(lk.Function):
    signature = "x: ..."

    def forward(self, inputs):
        (x,) = inputs
        return np.sin(x)

    def backward(self, inputs, grad_outputs):
        (x,) = inputs
        (gy,) = grad_outputs
        return gy * np.cos(x)


class Solution(lk.Link):
    def __init__(self):
        super().__init__()
        self.hidden = L.Linear(1, 16)
        self.output = L.Linear(16, 1)

    def forward(self, x):
        # The factor makes u zero at both ends, so the loss needs no term for them.
        return x * (1 - x) * self.output(Sine()(self.hidden(4 * x - 2)))


def residual(u, points):
    x = lk.Variable(points)
    # Each output depends on its own point alone, so the gradient of the sum is u′ at every point.
    (slope,) = lk.grad(u(x).sum(), x, create_graph=True)
    (curvature,) = lk.grad(slope.sum(), x, create_graph=True)
    return curvature + np.pi**2 * np.sin(np.pi * points)


def main():
    lk.seed(0)
    u = Solution()
    optimizer = lk.optimizers.Adam(u.parameters(), lr=0.05)
    points = np.linspace(0, 1, 32, dtype=np.float32)[:, None]
    for _ in range(200):
        optimizer.zero_grad()
        (residual(u, points) ** 2).mean().backward()
        optimizer.step()
    error = np.abs(u(points).data - np.sin(np.pi * points)).max()
    print(f"largest error: {error:.4f}")


if __name__ == "__main__":
    main()
