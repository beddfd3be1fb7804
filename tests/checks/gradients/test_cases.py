"""The verdict, the blame and the cause on every case."""

from collections import Counter

import pytest

from tests.checks.gradients.judged import causes, is_judged_well, report_on
from tests.gradient_cases import COMPARED, DEVELOPMENT, HELD_OUT

CASES = DEVELOPMENT + HELD_OUT
BY_NAME = {case.name: case for case in CASES}
QUICK = {case.name for case in COMPARED if not case.name.startswith("large_")}
SEEDS = [0, pytest.param(1, marks=pytest.mark.slow)]
#: Where the checker falls short: the reason, and its (verdict, blamed inputs, causes) on each seed.
#: Any other outcome fails, so a limit that is mended must be removed from here.
KNOWN_LIMITS = {
    "arccos_near_one_guarded": (
        "too few floats lie between the point and the edge",
        {0: ("pass", set(), set()), 1: ("pass", set(), set())},
    ),
    "selective_scan_exploding_last_step_skipped": (
        "the error is below the outputs' rounding",
        {0: ("pass", set(), set()), 1: ("pass", set(), set())},
    ),
    "triplet_on_margin_pulls_negative": (
        "an input that is wrong beside the kink is blamed too",
        {0: ("fail", {0, 1, 2}, {"missing"}), 1: ("fail", {0, 2}, {"missing"})},
    ),
    "top_eigenvalue_both_vectors": (
        "it fails, but no cause is named",
        {0: ("fail", {0}, set()), 1: ("fail", {0}, set())},
    ),
}
CAUSES = {
    *("sign", "scale", "transposed", "swapped", "missing", "nan", "shape"),
    *("ignores-grad-output", "overwrite-not-accumulate", "not-linear", "invalid-subgradient"),
}
#: Mistakes that none of the causes describes.
NAMELESS = {"missing-term", "wrong-axis", "wrong-index", "unflipped", "dropped-output", "spurious"}


def test_names_are_unique():
    counts = Counter(case.name for case in CASES)
    assert [name for name, count in counts.items() if count > 1] == []


def test_the_sets_with_published_scores_keep_their_sizes():
    assert (len(COMPARED), len(HELD_OUT)) == (141, 120)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[] if name in QUICK else [pytest.mark.slow])
        for name in BY_NAME
        if name not in KNOWN_LIMITS
    ],
)
def test_a_case_is_judged_well(name, seed):
    case = BY_NAME[name]
    report = report_on(case, seed)
    assert is_judged_well(case, report), str(report)
    if case.wrong and case.kind in CAUSES:
        assert causes(report) == {case.kind}, str(report)
    elif case.kind in NAMELESS:
        assert not causes(report), str(report)
    assert len(str(report).splitlines()) <= 15 * max(1, len(case.wrong))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("name", KNOWN_LIMITS)
def test_a_known_limit_gives_its_expected_result(name, seed):
    reason, expected = KNOWN_LIMITS[name]
    report = report_on(BY_NAME[name], seed)
    found = report.verdict, set(report.wrong), causes(report)
    assert found == expected[seed], f"known limit: {reason}\n{report}"
