import numpy as np

from layerkit.checks.forward.allowance import Rounding, Truth, compare

Y = np.array([1.0, -2.0, 0.5, 3.0])
FLOAT32 = Rounding("float32")


def wrong(got, truth):
    return np.flatnonzero(compare(got, truth, FLOAT32).is_wrong).tolist()


def test_the_references_own_error_widens_the_allowance():
    assert wrong(Y + 1e-3, Truth(Y, 2.0)) == [0, 1, 2, 3]
    assert wrong(Y + 1e-3, Truth(Y, 2.0, noisy=[Y + 1e-5])) == []


def test_a_jump_excuses_only_its_own_element():
    step = np.array([1.0, 0, 0, 0])
    assert wrong(Y + step + step[::-1], Truth(Y, 2.0, nearby=[Y + step])) == [3]


def test_a_masks_constant_does_not_hide_the_other_elements():
    masked = np.append(Y, -1e9)
    assert wrong(masked + 1e-2, Truth(masked, 2.0)) == [0, 1, 2, 3]


def test_nan_is_wrong_only_where_the_reference_is_finite_in_both_floats():
    got = np.where(Y < 1, np.nan, Y)
    assert wrong(got, Truth(Y, 2.0)) == [1, 2]
    assert wrong(got, Truth(Y, 2.0, noisy=[np.where(Y < 0, np.inf, Y)])) == [2]
