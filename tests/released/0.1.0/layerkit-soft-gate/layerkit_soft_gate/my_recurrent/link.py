"""The parameters of the cell."""

from collections.abc import Iterator

import layerkit as lk
import numpy as np

from .function import MyRecurrentFunction


class MyRecurrent(lk.Link):
    """A leaky recurrent cell. Call it once for each time step: ``y, h = cell(x, h)``.

    Args:
        in_size: The length of the input's last axis.
        size: The length of the state's and the output's last axis.
        leak: The share of the state that one step replaces.
    """

    def __init__(self, in_size: int, size: int, leak: float = 0.3) -> None:
        super().__init__()
        self.step = MyRecurrentFunction(leak)
        # Add your parameters here. Assigning one is all it takes to have it trained and saved.
        self.w = lk.Parameter.lazy((size, in_size), init=lk.initializers.LeCunNormal())
        self.u = lk.Parameter.lazy((size, size), init=lk.initializers.Orthogonal())
        self.bias = lk.Parameter.lazy((size,), init=0)

    def forward(
        self, x: lk.Variable | lk.Array, h: lk.Variable | lk.Array | None = None
    ) -> tuple[lk.Variable, lk.Variable]:
        """Return the output and the next state. The caller keeps the state, which starts at 0."""
        if h is None:
            h = lk.array_module(self.u.data).zeros((len(x), len(self.u)), self.u.dtype)
        y, h_next = self.step(x, h, self.w, self.u, self.bias)
        return y, h_next

    @classmethod
    def examples(cls, rng: np.random.Generator) -> Iterator[lk.Example]:
        """Yield what ``layerkit check`` tries. A state of zeros would hide mistakes."""
        x = rng.standard_normal((5, 4), dtype=np.float32)
        h = rng.standard_normal((5, 3), dtype=np.float32)
        yield lk.Example(cls(4, 3), x, h)
