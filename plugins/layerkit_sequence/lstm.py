"""One step of a long short-term memory."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

import layerkit as lk


class LSTMCellFunction(lk.Function):
    """One step of an LSTM, which returns the next ``h`` and ``c``.

    ``z = x weight_ihᵀ + bias_ih + h weight_hhᵀ + bias_hh`` is cut in four, and gives the gates
    ``i = σ(z₁)``, ``f = σ(z₂)``, ``g = tanh(z₃)`` and ``o = σ(z₄)``. Then ``c′ = f c + i g`` and
    ``h′ = o tanh(c′)``.

    Shapes: ``x`` is ``(..., in)``, ``h`` and ``c`` are ``(..., hidden)``, the weights are
    ``(4 hidden, in)`` and ``(4 hidden, hidden)``, and the optional biases ``(4 hidden,)``.
    """

    signature = (
        "x: float ... in, h: ... hidden, c: ... hidden, weight_ih: gates in, "
        "weight_hh: gates hidden, bias_ih?: gates, bias_hh?: gates"
    )

    def check_type_forward(self, inputs: lk.Arrays) -> None:
        gates, hidden = inputs[4].shape
        if gates != 4 * hidden:
            raise lk.InputError(
                f"lstm_cell: the weights have {gates} rows, but four gates of size {hidden} need "
                f"{4 * hidden}."
            )

    def forward(self, inputs: lk.Arrays) -> lk.Outputs:
        x, h, c, weight_ih, weight_hh, *biases = inputs
        xp = self.xp
        z = x @ weight_ih.T + h @ weight_hh.T
        for bias in biases:
            z = z if bias is None else z + bias
        z1, z2, z3, z4 = xp.split(z, 4, axis=-1)
        # This form of the sigmoid cannot overflow.
        i, f, o = (0.5 + 0.5 * xp.tanh(0.5 * part) for part in (z1, z2, z4))
        g = xp.tanh(z3)
        next_c = f * c + i * g
        squashed = xp.tanh(next_c)
        self.saved = i, f, g, o, squashed
        return o * squashed, next_c

    def backward(self, inputs: lk.Arrays, grad_outputs: lk.Arrays) -> lk.Gradients:
        x, h, c, weight_ih, weight_hh, _, _ = inputs
        gh, gc = grad_outputs
        i, f, g, o, squashed = self.saved
        gc = gc + gh * o * (1 - squashed * squashed)  # c′ is an output, and reaches h′ too
        parts = [
            gc * g * i * (1 - i),
            gc * c * f * (1 - f),
            gc * i * (1 - g * g),
            gh * squashed * o * (1 - o),
        ]
        gz = self.xp.concatenate(parts, axis=-1)
        need_x, need_h, need_c, need_ih, need_hh, *need_biases = self.needs_grad
        batch = tuple(range(gz.ndim - 1))
        g_bias = gz.sum(batch) if any(need_biases) else None
        return (
            gz @ weight_ih if need_x else None,
            gz @ weight_hh if need_h else None,
            gc * f if need_c else None,
            self.xp.tensordot(gz, x, (batch, batch)) if need_ih else None,
            self.xp.tensordot(gz, h, (batch, batch)) if need_hh else None,
            g_bias,
            g_bias,
        )

    @classmethod
    def examples(cls, rng: np.random.Generator) -> Iterator[lk.Example]:
        shapes = [(5, 3), (5, 2), (5, 2), (8, 3), (8, 2), (8,), (8,)]
        yield lk.Example(cls(), *(rng.uniform(-1, 1, shape).astype(np.float32) for shape in shapes))


class LSTMCell(lk.Link):
    """One step of an LSTM: ``h, c = cell(x, (h, c))``, or ``cell(x)`` to start from zeros.

    ``c′ = f c + i g`` and ``h′ = o tanh(c′)``, with the gates of ``F.lstm_cell``. ``x`` is
    ``(..., input_size)``, and ``h`` and ``c`` are ``(..., hidden_size)``. Every parameter starts
    uniform within ``±1 / sqrt(hidden_size)``.

    Args:
        input_size: The length of the input's last axis.
        hidden_size: The length of the state's last axis.
        bias: Whether there are biases.
        dtype: The parameters' dtype.

    Attributes:
        weight_ih: Of shape ``(4 hidden_size, input_size)``, with the gates in the order i, f, g, o.
        weight_hh: Of shape ``(4 hidden_size, hidden_size)``.
        bias_ih: Of shape ``(4 hidden_size,)``, or None.
        bias_hh: Of shape ``(4 hidden_size,)``, or None.
    """

    def __init__(
        self, input_size: int, hidden_size: int, bias: bool = True, *, dtype: Any = np.float32
    ) -> None:
        super().__init__()
        if not all(isinstance(n, int | np.integer) and n > 0 for n in (input_size, hidden_size)):
            raise ValueError(
                f"LSTMCell needs two sizes of 1 or more, not {input_size!r} and {hidden_size!r}."
            )
        self.input_size, self.hidden_size = input_size, hidden_size
        gates, fill = 4 * hidden_size, lk.initializers.Uniform(1 / math.sqrt(hidden_size))
        self.weight_ih = lk.Parameter.lazy((gates, input_size), dtype, init=fill)
        self.weight_hh = lk.Parameter.lazy((gates, hidden_size), dtype, init=fill)
        self.bias_ih = lk.Parameter.lazy((gates,), dtype, init=fill) if bias else None
        self.bias_hh = lk.Parameter.lazy((gates,), dtype, init=fill) if bias else None

    def forward(self, x: Any, hx: tuple[Any, Any] | None = None) -> tuple[lk.Variable, lk.Variable]:
        x = x if hasattr(x, "shape") else np.asarray(x, self.weight_hh.dtype)
        if hx is None:
            xp = lk.array_module(self.weight_hh.data)
            zeros = xp.zeros((*x.shape[:-1], self.hidden_size), self.weight_hh.dtype)
            hx = zeros, zeros
        elif not isinstance(hx, tuple | list) or len(hx) != 2:
            raise lk.InputError("LSTMCell takes its state as a pair: call cell(x, (h, c)).")
        parameters = self.weight_ih, self.weight_hh, self.bias_ih, self.bias_hh
        h, c = LSTMCellFunction()(x, *hx, *parameters)
        return h, c

    def extra_repr(self) -> str:
        return f"{self.input_size}, {self.hidden_size}, bias={self.bias_ih is not None}"

    @classmethod
    def examples(cls, rng: np.random.Generator) -> Iterator[lk.Example]:
        x = rng.standard_normal((5, 3), dtype=np.float32)
        h, c = rng.standard_normal((2, 5, 2), dtype=np.float32)
        yield lk.Example(cls(3, 2), x, (h, c))
        yield lk.Example(cls(3, 2, bias=False), x, name="first-step")
