"""The verdict, the blame and the cause on every case."""

from collections import Counter

import pytest

from tests.checks.gradients.judged import causes, is_judged_well, report_on
from tests.gradient_cases import COMPARED, DEVELOPMENT, HELD_OUT

CASES = DEVELOPMENT + HELD_OUT
#: The limits that docs/method.md lists. Strict, so that mending one fails until it is removed.
KNOWN_LIMITS = {
    "arccos_near_one_guarded": "too few floats lie between the point and the edge",
    "selective_scan_exploding_last_step_skipped": "the error is below the outputs' rounding",
    "triplet_on_margin_pulls_negative": "an input that is wrong beside the kink is blamed too",
    "top_eigenvalue_both_vectors": "it fails, but no cause is named",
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


def marked(case):
    reason = KNOWN_LIMITS.get(case.name)
    marks = [pytest.mark.xfail(reason=reason, strict=True)] if reason else []
    return pytest.param(case, id=case.name, marks=marks)


@pytest.mark.parametrize("seed", [0, pytest.param(1, marks=pytest.mark.slow)])
@pytest.mark.parametrize("case", [marked(case) for case in CASES])
def test_a_case_is_judged_well(case, seed):
    report = report_on(case, seed)
    assert is_judged_well(case, report), str(report)
    if case.wrong and case.kind in CAUSES:
        assert causes(report) == {case.kind}, str(report)
    elif case.kind in NAMELESS:
        assert not causes(report), str(report)
    assert len(str(report).splitlines()) <= 15 * max(1, len(case.wrong))
