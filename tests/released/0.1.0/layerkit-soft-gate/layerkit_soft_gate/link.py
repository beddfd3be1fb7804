"""The parameters of the layer."""

from collections.abc import Iterator

import layerkit as lk
import numpy as np

from .function import SoftGateFunction


class SoftGate(lk.Link):
    """A connection from ``(..., in_size)`` to ``(..., out_size)``.

    Args:
        in_size: The length of the input's last axis; None takes it from the first input.
        out_size: The length of the output's last axis.
        bias: Whether there is a bias.
    """

    def __init__(self, in_size: int | None, out_size: int, bias: bool = True) -> None:
        super().__init__()
        # Add your parameters here. Assigning one is all it takes to have it trained and saved.
        self.weight = lk.Parameter.lazy((out_size, in_size), init=lk.initializers.LeCunNormal())
        self.bias = lk.Parameter.lazy((out_size,), init=0) if bias else None

    def forward(self, x: lk.Variable | lk.Array) -> lk.Variable:
        """Map ``x``."""
        if not self.weight.initialized:
            self.weight.materialize((self.weight.shape[0], x.shape[-1]))
        function = SoftGateFunction()
        return function(x, self.weight, self.bias)

    @classmethod
    def examples(cls, rng: np.random.Generator) -> Iterator[lk.Example]:
        """Yield what ``layerkit check`` tries. Add one for each option that changes the maths."""
        x = rng.standard_normal((5, 4), dtype=np.float32)
        yield lk.Example(cls(4, 3), x)
        yield lk.Example(cls(None, 2, bias=False), x, name="lazy")
