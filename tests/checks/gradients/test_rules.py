"""Each rule of the method has a case that is misjudged without it."""

import numpy as np
import pytest

from layerkit.checks.gradients import (
    all_gradients,
    differences,
    disagreement,
    float_formats,
    kinks,
    neighborhood,
    stairs,
    subgradients,
    thresholds,
)
from tests.checks.gradients.judged import is_judged_well, report_on
from tests.checks.gradients.test_cases import CASES

BY_NAME = {case.name: case for case in CASES}


def never(*args, **kwargs):
    return False


def no_change(*args):
    return {}


def nowhere(rises, slopes):
    return np.zeros(rises.shape[-1], bool)


RULES = [
    ("jitter", kinks, "_spans", never, "median_41"),
    ("agreement", thresholds, "STEP_AGREEMENT", np.inf, "ripple"),
    ("infinite slopes", differences, "_diverges", nowhere, "sqrt"),
    ("stairs", stairs, "_bisect_jump", never, "tanh_float16_inside"),
    ("decimal grid", float_formats, "is_on_grid", never, "round_6_huge"),
    ("short floats", float_formats, "uses_short_floats", never, "cast_in_float16_inside_zero"),
    (
        "simple kinks",
        subgradients,
        "find_at_simple_kink",
        lambda *args: None,
        "relu_among_many_1.3",
    ),
    ("convex kinks", all_gradients, "_check_convex_kinks", no_change, "maximum_of_double_both"),
    (
        "ties across inputs",
        all_gradients,
        "_check_ties_across_leaves",
        no_change,
        "maximum_large_both",
    ),
    ("a point nearby", all_gradients, "_check_nearby", no_change, "relu_only_zero_leaks"),
    ("the dtype given", all_gradients, "_check_given_dtype", no_change, "tanh_float32_only"),
    ("wide upstream scales", thresholds, "WIDE_UPSTREAM_SCALE", 1.0, "view_clipped"),
    ("backward's rounding", disagreement, "_backward_rounding", never, "shift_rounded_backward"),
    (
        "smooth outputs",
        neighborhood.Neighborhood,
        "smooth_outputs",
        False,
        "cumprod_divides_guarded",
    ),
    ("many jitters", thresholds, "MOST_PAIRS", 1, "relu_of_tied_minimum"),
    ("blur", kinks, "is_within_step", never, "abs_sum_3000_float32"),
]


@pytest.mark.slow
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


@pytest.mark.slow
def test_jitters_that_land_on_a_tie_clear_nothing():
    case = BY_NAME["tied_median_unshared"]
    assert {report_on(case, seed).verdict for seed in range(20)} == {"fail"}
