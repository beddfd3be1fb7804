import numpy as np
import pytest

from tests.checks.twins import function, only

normal = np.random.default_rng(0).standard_normal


def hungry(is_too_much, error=MemoryError, slope=lambda x: 2):
    def forward(_, x):
        if is_too_much(x):
            raise error
        return 2 * x

    return function(forward, lambda _, x, gy: slope(x) * gy)


@pytest.mark.parametrize("error", [MemoryError, RuntimeError("can't allocate memory: 9 bytes")])
def test_a_lack_of_memory_is_no_refusal_and_no_pass(error):
    report = only("large-inputs", hungry(lambda x: x.max() > 100, error), normal((3, 4)))
    assert report.verdict == "inconclusive"
    assert "refuses" not in str(report)
    assert [note.check for note in report.notes] == ["unchecked"]


def test_a_length_that_does_not_fit_gets_a_note():
    report = only("lengths", hungry(lambda x: x.size > 500), normal(4))
    assert report.verdict == "pass"
    assert "it ran out of memory" in report.notes[0].message


def test_a_failure_stands_if_its_diagnosis_does_not_fit(monkeypatch):
    def diagnose(*args):
        raise MemoryError

    monkeypatch.setattr("layerkit.checks.gradients.all_gradients.diagnose", diagnose)
    layer = hungry(lambda x: False, slope=lambda x: 2 * (x < 100))
    assert only("large-inputs", layer, normal((3, 4))).wrong == [0]


def test_many_lengths_that_do_not_fit_get_one_note():
    def backward(_, x, gy):
        if x.size > 8 * 8:
            raise MemoryError
        return gy

    assert len(only("lengths", function(lambda _, x: x, backward), normal(4)).notes) == 1
