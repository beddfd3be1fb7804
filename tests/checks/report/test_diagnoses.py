"""What a failure says about where the mistake is, and what it is."""

import numpy as np
import pytest

from tests.checks.gradients.judged import causes, check, report_on
from tests.checks.gradients.test_rules import BY_NAME
from tests.gradient_cases.common import zeroed


def doubling(shape, change):
    x = np.random.default_rng(0).standard_normal(shape)
    return check(lambda x: 2 * x, lambda x, g: change(2 * g), x)


def without_border(d):
    return np.pad(d[1:-1, 1:-1], 1)


@pytest.mark.parametrize(
    ("shape", "change", "phrases"),
    [
        ((5, 6), zeroed(2), ["6 of 30 elements", "[2, :]: one row."]),
        ((40, 30), zeroed(17), ["30 of 1200 elements", "[17, :]: one row."]),
        ((5, 6), zeroed(np.s_[:, -1]), ["[:, 5]: one column, on the border"]),
        ((12, 7), zeroed(np.s_[3:6]), ["21 of 84", "[3:6, :]: part 2 of 4 along axis 0"]),
        ((128, 50), zeroed(np.s_[64:96]), ["about 1600 of 6400", "[64:96, :]: part 3 of 4"]),
        ((5, 6), without_border, ["18 of 30", "on the border of the last two axes"]),
        ((50, 60), zeroed((31, 7)), ["1 of 3000 elements; worst input 0[31, 7]: backward 0, m"]),
    ],
)
def test_a_failure_says_where(shape, change, phrases):
    report = doubling(shape, change)
    for phrase in phrases:
        assert phrase in str(report)
    assert not causes(report)


@pytest.mark.parametrize(
    ("factor", "phrases"),
    [
        (1 / 3, ["measured × 1/3, and 3 is input 0.shape[0]", "a mean over the batch where a sum"]),
        (5, ["measured × 5, and 5 is input 0.shape[1]", "a sum where a mean"]),
        (1 / 15, ["1/15, and 15 is input 0.size"]),
        (5**-0.5, ["1/√5"]),
        (-7, ["measured × −7."]),
        (1.00123, ["measured × 1.00123."]),
    ],
)
def test_a_factor_is_named_with_the_length_that_it_matches(factor, phrases):
    text = str(doubling((3, 5), lambda d: factor * d))
    for phrase in phrases:
        assert phrase in text


def test_one_number_that_is_wrong_is_not_called_a_factor():
    report = check(np.sin, lambda x, g: g * np.sin(x), np.array(0.3))
    assert report.verdict == "fail"
    assert not causes(report)


def test_gradients_of_different_shapes_in_the_wrong_order_are_swapped():
    x, w = np.ones((2, 3)), np.ones((3, 4))
    assert causes(check(np.matmul, lambda x, w, g: (x.T @ g, g @ w.T), x, w)) == {"swapped"}


@pytest.mark.parametrize(
    ("case", "phrase"),
    [
        ("scale_shift_unsummed", "sum it over axis 0"),
        ("lstm_cell_drops_cell", "through output 1"),
        ("tanh_float32_only", "wrong only in float32"),
        ("relu_slope_1.3_", "backward 1.3, measured 0 on the left and 1 on the right"),
        ("linear_untransposed", "axes 0 and 1 of input 1"),
    ],
)
def test_a_failure_gives_the_particulars(case, phrase):
    assert phrase in str(report_on(BY_NAME[case]))
