"""Convolution as its formula says, however slow. The checks compare the layer with this."""

import numpy as np

import layerkit as lk

#: A length for each axis.
Sizes = tuple[int, ...]


def conv2d(
    x: lk.Array,
    weight: lk.Array,
    bias: lk.Array | None = None,
    *,
    stride: Sizes = (1, 1),
    padding: Sizes | str = (0, 0),
    dilation: Sizes = (1, 1),
    groups: int = 1,
    mode: str = "constant",
) -> lk.Array:
    """Return ``y[o, i, j] = b[o] + Σ W[o, c, u, v] x[c, si + du, sj + dv]``, for a padded ``x``.

    ``mode`` is NumPy's name for what fills the margin.
    """
    # A window spans d (k − 1) + 1 pixels. "same" pads by one less, with the odd pixel after.
    spans = [d * (k - 1) + 1 for d, k in zip(dilation, weight.shape[2:], strict=True)]
    if isinstance(padding, str):
        margins = [((n - 1) // 2, n // 2) if padding == "same" else (0, 0) for n in spans]
    else:
        margins = [(n, n) for n in padding]
    x = np.pad(x, [(0, 0)] * (x.ndim - 2) + margins, mode)  # type: ignore[call-overload]

    # windows[..., c, i, j, u, v] = x[..., c, si + du, sj + dv]
    windows = np.lib.stride_tricks.sliding_window_view(x, spans, axis=(-2, -1))
    windows = windows[..., :: stride[0], :: stride[1], :: dilation[0], :: dilation[1]]

    # Each group of filters sees only its own group of channels.
    pairs = zip(np.split(windows, groups, axis=-5), np.split(weight, groups), strict=True)
    y = np.concatenate([np.einsum("...cijuv,ocuv->...oij", *pair) for pair in pairs], axis=-3)
    return y if bias is None else y + bias[:, None, None]


def conv1d(
    x: lk.Array,
    weight: lk.Array,
    bias: lk.Array | None = None,
    *,
    stride: int = 1,
    padding: int = 0,
    dilation: int = 1,
    groups: int = 1,
) -> lk.Array:
    """Return ``y[o, i] = b[o] + Σ W[o, c, u] x[c, si + du]``: that of an image with one row."""
    y = conv2d(
        x[..., None, :],
        weight[..., None, :],
        bias,
        stride=(1, stride),
        padding=(0, padding),
        dilation=(1, dilation),
        groups=groups,
    )
    return y[..., 0, :]
