"""The maths of one time step."""

import layerkit as lk


class MyRecurrentFunction(lk.Function):
    """One step of a leaky recurrent cell, with the two outputs ``y`` and ``h_next``.

    ``y = tanh(x Wᵀ + h Uᵀ + b)`` and ``h_next = (1 - leak) h + leak y``.

    Shapes: ``x`` is ``(batch, in)``; ``h`` and both outputs are ``(batch, size)``.

    Args:
        leak: The share of the state that one step replaces.
    """

    # Change this with the inputs: shape errors, the names in reports and test inputs come from it.
    signature = "x: batch in, h: batch size, w: size in, u: size size, bias: size"

    def __init__(self, leak: float = 0.3) -> None:
        self.leak = float(leak)

    def forward(self, inputs: lk.Arrays) -> lk.Outputs:
        """Compute the output and the next state."""
        x, h, w, u, bias = inputs
        # Put your maths here. Each step is its own call, so each keeps its own self.y.
        self.y = self.xp.tanh(x @ w.T + h @ u.T + bias)
        return self.y, (1 - self.leak) * h + self.leak * self.y

    def backward(self, inputs: lk.Arrays, grad_outputs: lk.Arrays) -> lk.Gradients:
        """Turn the gradients of both outputs into one gradient per input."""
        x, h, w, u, _ = inputs
        gy, gh_next = grad_outputs  # zeros for an output that nothing used
        # Change these to match forward. Where a value is used twice, its gradients add up.
        gsum = (gy + self.leak * gh_next) * (1 - self.y**2)
        gh = gsum @ u + (1 - self.leak) * gh_next
        return gsum @ w, gh, gsum.T @ x, gsum.T @ h, gsum.sum(axis=0)
