import numpy as np
import pytest

import layerkit as lk
from layerkit.checks.contract import CONTRACT, MODULE_CONTRACT
from tests.checks.twins import NOTES, TWINS

each_pair = pytest.mark.parametrize(("make", "checks"), TWINS, ids=[m.__name__ for m, _ in TWINS])


@each_pair
def test_the_broken_layer_fails_its_own_check_only(make, checks):
    example = make(True, np.random.default_rng(0))
    report = lk.check_layer(example, strict=checks[0] in NOTES, raises=False)
    assert report.verdict == "fail"
    assert {checks[0]} <= {finding.check for finding in report.findings} <= set(checks), report


@pytest.mark.slow
@each_pair
def test_its_honest_twin_passes_that_check(make, checks):
    report = lk.check_layer(make(False, np.random.default_rng(0)))
    assert {o.check: o.status for o in report.outcomes}[checks[0]] == "pass"
    assert checks[0] not in [note.check for note in report.notes]


def test_every_check_has_a_pair():
    assert {checks[0] for _, checks in TWINS} == {*CONTRACT, *MODULE_CONTRACT}
