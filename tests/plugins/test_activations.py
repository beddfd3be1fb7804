import math

import numpy as np
import pytest

import layerkit as lk
from layerkit import functions as F
from layerkit import links as L
from layerkit_activations import normal


@pytest.mark.parametrize(
    ("dtype", "absolute", "relative"), [("float64", 1e-15, 1e-12), ("float32", 3e-7, 1e-5)]
)
def test_the_normal_distribution_is_accurate_far_into_its_tail(dtype, absolute, relative):
    x = np.linspace(-38, 38, 20001, dtype=dtype)
    expected = np.array([math.erfc(-float(v) / math.sqrt(2)) / 2 for v in x])
    error = abs(normal.cumulative(x) - expected)
    assert error.max() < absolute
    representable = expected > np.finfo(dtype).tiny
    assert (error[representable] / expected[representable]).max() < relative


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "longdouble"])
@pytest.mark.parametrize(
    ("layer", "ends", "slopes"),
    [
        (L.ReLU(), [0, 6e4], [0, 1]),
        (L.GELU(), [0, 6e4], [0, 1]),
        (L.GELU("tanh"), [0, 6e4], [0, 1]),
        (L.Sigmoid(), [0, 1], [0, 0]),
        (L.Tanh(), [-1, 1], [0, 0]),
    ],
    ids=repr,
)
def test_large_inputs_saturate_and_keep_their_dtype(layer, ends, slopes, dtype):
    x = lk.Variable(np.array([-6e4, 6e4], dtype))
    y = layer(x)
    y.backward(np.ones(2))
    assert y.dtype == dtype
    np.testing.assert_allclose(y.data, ends, atol=1e-30)
    np.testing.assert_allclose(x.grad, slopes, atol=1e-30)


def test_relu_passes_nan_on_and_keeps_integers():
    assert np.isnan(F.relu(np.array([np.nan])).item())
    np.testing.assert_array_equal(F.relu([-1, 2]).data, np.array([0, 2]), strict=True)


def test_relu_stops_an_infinite_gradient():
    x = lk.Variable(np.array([-1.0, 4.0]))
    with np.errstate(divide="ignore"):
        F.sqrt(F.relu(x)).sum().backward()
    assert x.grad.tolist() == [0, 0.25]


def test_softmax_takes_huge_and_masked_scores():
    x = np.array([1e4, 1e4, -np.inf], np.float32)
    assert F.softmax(x).data.tolist() == [0.5, 0.5, 0]
    np.testing.assert_allclose(F.log_softmax(x).data, [-math.log(2)] * 2 + [-np.inf], rtol=1e-6)


def test_dropout_drops_its_share_and_backward_uses_the_same_mask():
    x = lk.Variable(np.ones(20000, np.float32))
    y = L.Dropout(0.2)(x)
    y.sum().backward()
    assert y.dtype == np.float32
    assert set(y.data.tolist()) == {0, 1.25}
    assert (y.data == 0).mean() == pytest.approx(0.2, abs=0.01)
    np.testing.assert_array_equal(x.grad, y.data)


def test_dropout_follows_the_seed_and_the_mode():
    link, x = L.Dropout(), np.ones(100)
    lk.seed(1)
    first, second = link(x).data, link(x).data
    lk.seed(1)
    assert (link(x).data == first).all()
    assert (second != first).any()
    assert (link.eval()(x).data == x).all()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: L.Dropout(1.5), "from 0 to 1"),
        (lambda: F.dropout(np.ones(2), math.nan), "from 0 to 1"),
        (lambda: L.GELU("sigmoid"), '"none" or "tanh"'),
        (lambda: L.Softmax(None), "one integer"),
        (lambda: F.softmax(np.ones(2), 1), "axis 1"),
        (lambda: F.sigmoid(np.ones(2, np.uint8)), "convert it to float"),
    ],
)
def test_bad_arguments_are_named(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()
