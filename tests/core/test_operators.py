import operator
from collections import deque

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as shapes
from numpy.testing import assert_allclose, assert_array_equal

import layerkit as lk
from tests.core.helpers import leaf

BINARY = [operator.add, operator.sub, operator.mul, operator.truediv, operator.pow]
UNARY = {
    "negative": operator.neg,
    "T": lambda x: x.T,
    "transpose": lambda x: x.transpose(1, -1, 0),
    "reshape": lambda x: x.reshape(-1, 2),
    "reshape to an array": lambda x: x.reshape(np.array([4, 6])),
    "sum": lambda x: x.sum(),
    "sum over two": lambda x: x.sum((0, -1)),
    "mean": lambda x: x.mean(-2),
    "mean, keepdims": lambda x: x.mean((0, 1), keepdims=True),
    "index": lambda x: x[1, ::-1, None],
    "swapaxes": lambda x: x.swapaxes(0, -2),
    "mT": lambda x: x.mT,
    "squeeze": lambda x: x[:1, :, :1].squeeze(),
    "squeeze one": lambda x: x[:1, :, :1].squeeze(-1),
    "max": lambda x: x.max(),
    "max, keepdims": lambda x: x.max((0, -1), keepdims=True),
    "max over one": lambda x: x.max(1),
}


def assert_agrees_with_numpy(function, *input_shapes):
    """Compare the result with NumPy's, and each gradient with a complex-step derivative."""
    rng = np.random.default_rng(0)
    arrays = [np.asarray(rng.uniform(0.5, 2, shape)) for shape in input_shapes]
    leaves = [lk.Variable(array) for array in arrays]
    y = function(*leaves)
    assert_array_equal(y.data, function(*arrays), strict=True)
    upstream = rng.standard_normal(y.shape)
    y.backward(upstream)
    for position, x in enumerate(leaves):
        expected = np.zeros(x.shape)
        for index in np.ndindex(x.shape):
            moved = [array.astype(complex) for array in arrays]
            moved[position][index] += 1e-30j
            expected[index] = (function(*moved) * upstream).sum().imag / 1e-30
        assert_allclose(x.grad, expected, atol=1e-12, strict=True)


@pytest.mark.parametrize("op", BINARY)
@given(shapes.mutually_broadcastable_shapes(num_shapes=2, min_side=0, max_side=3, max_dims=3))
def test_broadcasting(op, pair):
    assert_agrees_with_numpy(op, *pair.input_shapes)


@given(shapes.mutually_broadcastable_shapes(signature=np.matmul.signature, max_side=3, max_dims=2))
def test_matmul(pair):
    assert_agrees_with_numpy(operator.matmul, *pair.input_shapes)


@given(st.data(), shapes.array_shapes(max_dims=3, max_side=3))
def test_indexing(data, shape):
    index = data.draw(
        shapes.basic_indices(shape, allow_newaxis=True)
        | shapes.integer_array_indices(shape)
        | shapes.arrays(bool, shape)
    )
    assert_agrees_with_numpy(lambda x: x[index], shape)


@pytest.mark.parametrize("name", UNARY)
def test_methods(name):
    assert_agrees_with_numpy(UNARY[name], (2, 3, 4))
    assert UNARY[name](leaf(np.ones((2, 3, 4)), np.float32)).dtype == np.float32


@pytest.mark.parametrize("kind", [list, deque, np.array, lambda i: lk.Variable(np.array(i))])
def test_repeated_indices_add_up(kind):
    x = leaf([0, 0, 0])
    x[kind([2, 0, 2])].backward([1, 10, 100])
    assert_array_equal(x.grad, [10, 0, 101])


def test_an_index_refilled_before_backward():
    x, index = leaf([0, 0]), np.array([1])
    y = x[index]
    index[0] = 0
    y.backward()
    assert_array_equal(x.grad, [0, 1])


@pytest.mark.parametrize("op", BINARY)
@pytest.mark.parametrize(
    "other", [2, 2.0, np.float64(2), np.int64(2), [2.0], np.array([2]), lk.Variable(np.array(2))]
)
def test_float32_stays_float32(op, other):
    x = leaf([3], np.float32)
    for y, expected in [(op(x, other), op(3, 2)), (op(other, x), op(2, 3))]:
        assert_allclose(y.data, np.float32([expected]), strict=True)
        y.backward()
        assert x.grad.dtype == np.float32


@pytest.mark.parametrize("op", [*BINARY, operator.matmul])
def test_an_array_on_the_left(op):
    array = np.array([2.0, 3.0])
    assert_agrees_with_numpy(lambda x: op(array, x), (2,))


def test_power_at_zero():
    base, exponent = leaf([0, 0, 0]), leaf([0, 1, 2])
    (base**exponent).sum().backward()
    assert_array_equal(base.grad, [0, 1, 0])
    assert_array_equal(exponent.grad, [0, 0, 0])


def test_a_float64_input_into_a_float32_link():
    link, x = lk.links.Linear(2, 1, initial_weight=3), leaf([[1, 2]])
    link(x).astype(np.float32).backward()
    assert_array_equal(link.weight.grad, np.float32([[1, 2]]), strict=True)
    assert_array_equal(x.grad, np.float64([[3, 3]]), strict=True)


@pytest.mark.parametrize("absolute", [abs, np.abs, lk.Variable.abs])
def test_abs(absolute):
    x = leaf([-2, 0, 3], np.float32)
    y = absolute(x)
    y.backward([1, 10, 100])
    assert_array_equal(y.data, np.float32([2, 0, 3]), strict=True)
    assert_array_equal(x.grad, np.float32([-1, 0, 100]), strict=True)


def test_tied_maxima_share_the_gradient():
    x = leaf([[1, 3, 3], [2, 0, 1]], np.float32)
    x.max(1).sum().backward()
    assert_array_equal(x.grad, np.float32([[0, 0.5, 0.5], [1, 0, 0]]), strict=True)


def test_max_and_abs_keep_the_contract_to_the_second_order():
    x = np.random.default_rng(0).standard_normal((3, 4), dtype=np.float32)
    lk.check_layer(lambda x: abs(x).max(1) ** 2, x, order=2, strict=True)


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda x: x.transpose(1, 2), r"use swapaxes\(1, 2\)"),
        (lambda x: x.swapaxes(0, 3), "out of bounds"),
        (lambda x: x.squeeze(0), "size not equal to one"),
        (lambda x: x[0, 0].mT, "two axes or more"),
        (lambda x: x.max(x), "F.maximum"),
    ],
)
def test_a_wrong_axis(use, message):
    with pytest.raises((ValueError, TypeError), match=message):
        use(leaf(np.ones((2, 3, 4))))
