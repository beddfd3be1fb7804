import pickle

import numpy as np
import pytest

import layerkit as lk
from layerkit import functions as F
from layerkit import links as L

attend = F.scaled_dot_product_attention


def variables(*shapes):
    return [lk.Variable(lk.rng().standard_normal(shape, dtype=np.float32)) for shape in shapes]


def test_repeated_indices_accumulate():
    link = L.Embedding(3, 1)
    link([[2, 0], [2, 2]]).sum().backward()
    assert link.weight.grad.tolist() == [[1], [0], [3]]


@pytest.mark.parametrize("index", [-1, 3])
def test_an_index_outside_the_table_is_an_error(index):
    with pytest.raises(lk.InputError, match=f"holds {index}, out of range"):
        L.Embedding(3, 2)([0, index])


def test_the_padding_row_starts_at_zero_and_is_read_but_not_trained():
    link = pickle.loads(pickle.dumps(L.Embedding(3, 1, padding_idx=-1)))
    link.reset_parameters()
    assert (link.weight.data == 0).ravel().tolist() == [False, False, True]
    link.weight.assign([[1], [2], [3]])
    y = link([2, 1])
    y.sum().backward()
    assert y.data.tolist() == [[3], [2]]
    assert link.weight.grad.tolist() == [[0], [1], [0]]


@pytest.mark.parametrize(("looks", "masked"), [(True, False), (0.0, -np.inf)])
def test_a_fully_masked_row_gives_zeros_and_no_gradient(looks, masked):
    query, key, value = variables((2, 4), (3, 4), (3, 5))
    y = attend(query, key, value, np.array([[looks] * 3, [masked] * 3]))
    assert y.dtype == np.float32
    assert y.data[0].all()
    assert not y.data[1].any()
    y[1].sum().backward()
    for variable in (query, key, value):
        np.testing.assert_array_equal(variable.grad, 0)


def test_a_mask_and_causality_combine():
    inputs, mask = variables((3, 2), (3, 2), (3, 2)), np.array([False, True, True])
    both = attend(*inputs, mask & np.tri(3, dtype=bool))
    np.testing.assert_array_equal(attend(*inputs, mask, is_causal=True).data, both.data)


def test_attention_to_no_keys_gives_zeros():
    assert attend(*variables((1, 4), (0, 4), (0, 2))).data.tolist() == [[0, 0]]


def test_attention_dropout_drops_weights_and_scales_the_rest():
    weights = attend(np.zeros((1000, 1)), np.zeros((8, 1)), np.eye(8), dropout_p=0.2).data
    assert set(weights.ravel().tolist()) == {0, 1.25 / 8}
    assert (weights == 0).mean() == pytest.approx(0.2, abs=0.02)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: L.Embedding(3, 2, padding_idx=3), "one of the 3 rows"),
        (lambda: L.Embedding(3, 2)([0.0]), "convert it to int"),
        (lambda: L.Embedding(None, 2), "both its sizes"),
        (lambda: L.LSTMCell(None, 2), "two sizes"),
        (lambda: L.LSTMCell(3, 2)(*variables((2, 3), (2, 2))), "state as a pair"),
        (lambda: L.LSTMCell(3, 2)(np.ones((1, 4))), "axis 'in'"),
        (lambda: F.lstm_cell(*variables(3, 2, 2, (4, 3), (4, 2))), "need 8"),
        (lambda: attend(*variables((2, 4), (3, 5), (3, 5))), r"not \(2, 4\), \(3, 5\)"),
        (lambda: attend(*variables((2, 1, 1), (3, 1, 1), (3, 1, 1))), "broadcast"),
        (lambda: attend(*variables((2, 4), (3, 4), (3, 5), (3, 2))), r"S\) = \(2, 3\)"),
        (lambda: attend(*variables((2, 4), (3, 4), (3, 5)), [0, 1, 1]), "Pass booleans"),
        (lambda: attend(*variables((2, 4), (3, 4), (3, 5)), dropout_p=2), "from 0 to 1"),
    ],
)
def test_bad_arguments_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()
