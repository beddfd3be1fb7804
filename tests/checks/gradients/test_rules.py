"""Each rule of the method has a case that is misjudged without it."""

import numpy as np
import pytest

from layerkit.checks.gradients import (
    examination,
    inquiry,
    kinks,
    ladder,
    staircases,
    subgradients,
    trials,
)
from tests.checks.gradients.judged import is_judged_well, report_on
from tests.checks.gradients.test_cases import CASES

BY_NAME = {case.name: case for case in CASES}


def never(*args, **kwargs):
    return False


def nowhere(rises, slopes):
    return np.zeros(rises.shape[-1], bool)


RULES = [
    ("jitter", kinks, "spans", never, "median_41"),
    ("agreement", ladder, "_AGREEMENT", np.inf, "ripple"),
    ("infinite slopes", ladder, "_diverges", nowhere, "sqrt"),
    ("stairs", staircases, "_jump", never, "tanh_float16_inside"),
    ("decimal grid", staircases, "_on_grid", never, "round_6_huge"),
    ("short floats", staircases, "_uses_short_floats", never, "cast_in_float16_inside_zero"),
    ("simple kinks", subgradients, "find_overshoot", lambda *args: None, "relu_among_many_1.3"),
    ("convex kinks", examination, "_check_convex_kinks", never, "maximum_of_double_both"),
    ("ties across inputs", examination, "_check_ties_across_inputs", never, "maximum_large_both"),
    ("a point nearby", examination, "_check_nearby", never, "relu_only_zero_leaks"),
    ("the dtype given", examination, "_check_given_dtype", never, "tanh_float32_only"),
    ("wide upstream scales", trials, "_WIDE_SCALE", 1.0, "view_clipped"),
    ("backward's rounding", inquiry.Inquiry, "_rounding", never, "shift_rounded_backward"),
    ("smooth outputs", kinks, "smooth_outputs", never, "cumprod_divides_guarded"),
    ("many jitters", kinks, "MOST_PAIRS", 1, "relu_of_tied_minimum"),
    ("blur", kinks, "blur_explains", never, "abs_sum_3000_float32"),
]


@pytest.mark.parametrize(
    ("owner", "name", "without", "case"), [pytest.param(*rest, id=rule) for rule, *rest in RULES]
)
def test_a_rule_is_needed(monkeypatch, owner, name, without, case):
    case = BY_NAME[case]
    with monkeypatch.context() as patch:
        patch.setattr(owner, name, without)
        missed = (seed for seed in range(40) if not is_judged_well(case, report_on(case, seed)))
        seed = next(missed, None)
    assert seed is not None
    assert is_judged_well(case, report_on(case, seed))


def test_jitters_that_land_on_a_tie_acquit_nothing():
    case = BY_NAME["tied_median_unshared"]
    assert {report_on(case, seed).verdict for seed in range(20)} == {"fail"}
