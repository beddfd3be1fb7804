"""What to write in place of a name that PyTorch, NumPy or Chainer has, and ``F`` or ``L`` lacks."""

from ..core.variable import Variable
from .entries import snake_case

#: Under the names that one may try, what does their job.
_EQUIVALENTS = {
    "cat concat hstack vstack": "F.concatenate([a, b], axis)",
    "matmul mm bmm mv dot": "the operator: a @ b",
    "add": "the operator: a + b",
    "sub subtract": "the operator: a - b",
    "mul multiply": "the operator: a * b",
    "div divide true_divide": "the operator: a / b",
    "pow power": "the operator: a ** b",
    "neg negative": "the operator: -x",
    "square": "x ** 2",
    "rsqrt": "x ** -0.5",
    "reciprocal": "1 / x",
    "absolute": "F.abs(x)",
    "clamp clamp_min clamp_max hardtanh relu6": "F.clip(x, min, max)",
    "amax": "F.max(x, axis)",
    "min amin": "-F.max(-x, axis), or F.minimum(a, b) for the smaller of two",
    "std": "F.sqrt(F.var(x, axis))",
    "norm": "F.sqrt((x * x).sum(axis))",
    "gather take_along_dim": "F.take_along_axis(x, indices, axis)",
    "index_select take": "indexing: x[indices]",
    "masked_fill": "F.where(mask, value, x)",
    "tril triu": "a mask, as in F.where(np.tri(n, dtype=bool), x, 0)",
    "chunk unbind split_axis": "F.split(x, length, axis), which takes the length of each piece",
    "view": "x.reshape(shape)",
    "m_t": "the attribute of a Variable: x.mT",
    "permute": "x.transpose(axes)",
    "transpose": "x.swapaxes(i, j) to exchange two axes, or x.transpose(axes) to order them all",
    "unsqueeze expand_dims": "indexing with None, as in x[:, None]",
    "flip": "a slice, as in x[::-1]",
    "tensordot outer": "F.einsum(equation, a, b)",
    "argmax": "np.argmax(x, axis)",
    "argmin": "np.argmin(x, axis)",
    "swish": "F.silu(x)",
    "logsigmoid log_sigmoid": "-F.softplus(-x)",
    "leaky_relu": "F.where(x > 0, x, slope * x)",
    "l1_loss": "abs(x - target).mean()",
    "nll_loss softmax_cross_entropy": "F.cross_entropy(logits, labels)",
    "binary_cross_entropy bce_loss bce_with_logits_loss sigmoid_cross_entropy": (
        "F.binary_cross_entropy_with_logits(logits, target), with no sigmoid before it"
    ),
    "cross_entropy_loss": "F.cross_entropy(logits, labels)",
    "mean_squared_error": "F.mse_loss(x, target)",
    "multi_head_attention_forward": "L.MultiheadAttention",
    "clip_grad_norm clip_grad_norm_": "lk.clip_grad_norm(parameters, max_norm)",
    "module": "lk.Link",
    "module_list": "lk.LinkList",
    "module_dict": "lk.LinkDict",
    "sequential": "lk.Sequential",
    "parameter": "lk.Parameter",
    "parameter_list": "lk.ParameterList",
    "parameter_dict": "lk.ParameterDict",
    "lazy_linear": "L.Linear(None, out_size)",
    "lazy_conv1d": "L.Conv1d(None, out_channels, kernel_size)",
    "lazy_conv2d": "L.Conv2d(None, out_channels, kernel_size)",
}


def equivalent(name: str, functions: list[str]) -> str | None:
    """Say what does the job of ``name``, given the names of the registered ``functions``."""
    wanted = snake_case(name).replace("re_lu", "relu")
    for names, replacement in _EQUIVALENTS.items():
        if wanted in names.split():
            return f"Use {replacement}."
    if wanted in functions and wanted != name:  # as for PyTorch's MSELoss
        return f"Did you mean F.{wanted}?"
    if not name.startswith("_") and callable(getattr(Variable, name, None)):
        return f"Use the method of a Variable: x.{name}(...)."
    return None
