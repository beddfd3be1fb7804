"""The layer's two modes."""

from collections.abc import Iterator

import layerkit as lk
import numpy as np

from .function import MyStochasticFunction


class MyStochastic(lk.Link):
    """Multiplies its input by noise of mean 1 in training, and passes it on in evaluation.

    Args:
        std: The deviation of the noise.
    """

    def __init__(self, std: float = 0.5) -> None:
        super().__init__()
        self.noise = MyStochasticFunction(std)

    def forward(self, x: lk.Variable | lk.Array) -> lk.Variable:
        """Apply the layer to ``x``, of any shape."""
        if self.training:
            return self.noise(x)
        # Change this to what your layer does on average: evaluation must not be random.
        return x if isinstance(x, lk.Variable) else lk.Variable(x, requires_grad=False)

    @classmethod
    def examples(cls, rng: np.random.Generator) -> Iterator[lk.Example]:
        """Yield what ``layerkit check`` tries. It replays the noise for you."""
        yield lk.Example(cls(std=0.3), rng.standard_normal((5, 4), dtype=np.float32))
