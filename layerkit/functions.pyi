# What editors and mypy see of `F`: the bundled functions, and Any for those of other plugins.
# A Function's arguments are the inputs in its signature, followed by those of its constructor.

from collections.abc import Sequence
from typing import Any, TypeAlias

from numpy.typing import ArrayLike

from layerkit_arrays import concatenate as concatenate
from layerkit_arrays import einsum as einsum
from layerkit_arrays import split as split
from layerkit_arrays import stack as stack
from layerkit_normalization import batch_norm as batch_norm
from layerkit_normalization import layer_norm as layer_norm
from layerkit_normalization import rms_norm as rms_norm

from .core.variable import Variable

_Input: TypeAlias = Variable | ArrayLike
_Size: TypeAlias = int | Sequence[int]

# layerkit_activations
def identity(x: _Input) -> Variable: ...
def relu(x: _Input) -> Variable: ...
def sigmoid(x: _Input) -> Variable: ...
def tanh(x: _Input) -> Variable: ...
def gelu(x: _Input, approximate: str = "none") -> Variable: ...
def silu(x: _Input) -> Variable: ...
def softplus(x: _Input, beta: float = 1.0, threshold: float = 20.0) -> Variable: ...
def softmax(x: _Input, axis: int = -1) -> Variable: ...
def log_softmax(x: _Input, axis: int = -1) -> Variable: ...
def dropout(x: _Input, p: float = 0.5, training: bool = True) -> Variable: ...

# layerkit_arrays
def exp(x: _Input) -> Variable: ...
def log(x: _Input) -> Variable: ...
def log1p(x: _Input) -> Variable: ...
def sin(x: _Input) -> Variable: ...
def cos(x: _Input) -> Variable: ...
def sqrt(x: _Input) -> Variable: ...
def abs(x: _Input) -> Variable: ...
def clip(x: _Input, min: _Input | None = None, max: _Input | None = None) -> Variable: ...
def maximum(a: _Input, b: _Input) -> Variable: ...
def minimum(a: _Input, b: _Input) -> Variable: ...
def where(condition: _Input, a: _Input, b: _Input) -> Variable: ...
def max(
    x: _Input, axis: int | tuple[int, ...] | None = None, keepdims: bool = False
) -> Variable: ...
def logsumexp(x: _Input, axis: _Size | None = None, keepdims: bool = False) -> Variable: ...
def cumsum(x: _Input, axis: int) -> Variable: ...
def var(
    x: _Input, axis: _Size | None = None, *, correction: float = 1, keepdims: bool = False
) -> Variable: ...
def pad(
    x: _Input, pad: Sequence[int], mode: str = "constant", value: float | None = None
) -> Variable: ...
def take_along_axis(x: _Input, indices: _Input, axis: int | None = None) -> Variable: ...

# layerkit_convolution
def conv1d(
    x: _Input,
    weight: _Input,
    bias: _Input | None = None,
    stride: _Size = 1,
    padding: _Size | str = 0,
    dilation: _Size = 1,
    groups: int = 1,
) -> Variable: ...
def conv2d(
    x: _Input,
    weight: _Input,
    bias: _Input | None = None,
    stride: _Size = 1,
    padding: _Size | str = 0,
    dilation: _Size = 1,
    groups: int = 1,
) -> Variable: ...
def max_pool2d(
    x: _Input,
    kernel_size: _Size,
    stride: _Size | None = None,
    padding: _Size = 0,
    dilation: _Size = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Variable | Any: ...
def avg_pool2d(
    x: _Input,
    kernel_size: _Size,
    stride: _Size | None = None,
    padding: _Size = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Variable: ...
def adaptive_avg_pool2d(x: _Input, output_size: int | Sequence[int | None] | None) -> Variable: ...
def flatten(x: _Input, start_axis: int = 0, end_axis: int = -1) -> Variable: ...

# layerkit_linear
def linear(x: _Input, weight: _Input, bias: _Input | None = None) -> Variable: ...

# layerkit_losses
def cross_entropy(
    logits: _Input,
    labels: _Input,
    weight: _Input | None = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Variable: ...
def binary_cross_entropy_with_logits(
    logits: _Input,
    target: _Input,
    weight: _Input | None = None,
    pos_weight: _Input | None = None,
    *,
    reduction: str = "mean",
) -> Variable: ...
def mse_loss(x: _Input, target: _Input, *, reduction: str = "mean") -> Variable: ...
def accuracy(logits: _Input, labels: _Input, *, ignore_index: int = -100) -> Variable: ...

# layerkit_sequence
def embedding(indices: _Input, weight: _Input, padding_idx: int | None = None) -> Variable: ...
def lstm_cell(
    x: _Input,
    h: _Input,
    c: _Input,
    weight_ih: _Input,
    weight_hh: _Input,
    bias_ih: _Input | None = None,
    bias_hh: _Input | None = None,
) -> tuple[Variable, Variable]: ...
def scaled_dot_product_attention(
    query: _Input,
    key: _Input,
    value: _Input,
    attn_mask: _Input | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
) -> Variable: ...

# Any other plugin
def __getattr__(name: str) -> Any: ...
