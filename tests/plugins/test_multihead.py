"""What the comparison with PyTorch cannot show."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import layerkit as lk
from layerkit import links as L

X = np.random.default_rng(0).standard_normal((3, 2, 4), dtype=np.float32)


@pytest.mark.parametrize("extra", [{}, {"add_bias_kv": True, "add_zero_attn": True}])
def test_is_causal_needs_no_mask(extra):
    layer = L.MultiheadAttention(4, 2, **extra)
    expected = layer(X, X, X, attn_mask=~np.tri(3, dtype=bool))
    for got, wanted in zip(layer(X, X, X, is_causal=True), expected, strict=True):
        assert_allclose(got.data, wanted.data, 1e-6, strict=True)


def test_a_sample_that_is_all_padding_gives_zeros_and_no_nan():
    layer, x = L.MultiheadAttention(4, 2), lk.Variable(X)
    y, weights = layer(x, x, x, np.array([[False] * 3, [True] * 3]))
    y.sum().backward()
    assert not any(array.any() for array in (y.data[:, 1], weights.data[1], x.grad[:, 1]))
    assert np.isfinite(layer.in_proj_weight.grad).all()


def test_dropout_shows_in_the_weights_and_only_in_training():
    layer = L.MultiheadAttention(4, 2, dropout=0.5)
    dropped = layer(X, X, X, average_attn_weights=False)[1].data
    whole = layer.eval()(X, X, X, average_attn_weights=False)[1].data
    assert_allclose(whole.sum(-1), 1, 1e-6)
    assert_array_equal(np.unique(dropped / whole), [0, 2])


def test_a_float64_mask_leaves_float32():
    y, weights = L.MultiheadAttention(4, 2)(X, X, X, attn_mask=np.zeros((3, 3)))
    assert y.dtype == weights.dtype == np.float32


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda layer: L.MultiheadAttention(4, 3), "must divide"),
        (lambda layer: L.MultiheadAttention(None, 2), "1 or more"),
        (lambda layer: L.MultiheadAttention(4, 2, 1.5), "probability"),
        (lambda layer: layer(X, X[:, :1], X[:, :1]), r"batch_first=False.*\(S, batch, 4\)"),
        (lambda layer: layer(X, X, X, np.zeros((3, 2), bool)), r"padding_mask has shape \(2, 3\)"),
        (lambda layer: layer(X, X, X, attn_mask=np.ones((3, 3), int)), "may not look"),
    ],
)
def test_wrong_calls(use, message):
    with pytest.raises(ValueError, match=message):
        use(L.MultiheadAttention(4, 2))
