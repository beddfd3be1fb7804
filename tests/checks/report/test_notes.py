import numpy as np

import layerkit as lk
from layerkit import links as L
from tests.checks.twins import function

normal = np.random.default_rng(0).standard_normal
X = normal((4, 3))


def detaches(x):
    return x * x.detach()  # <b>on purpose</b>


def test_a_note_leaves_the_verdict_alone_and_shows_everywhere():
    report = lk.check_layer(detaches, X)
    assert report.findings == []
    assert "NOTE  detaches [stop-gradient]: it stops a gradient" in str(report)
    assert ", 1 note;" in str(report)
    assert "&lt;b&gt;on purpose" in report._repr_html_()
    (entry,) = report.to_dict()["notes"]
    assert (entry["check"], entry["verdict"]) == ("stop-gradient", "note")


def test_strict_makes_it_a_failure_in_both_calls():
    for check in (lk.check_gradients, lk.check_layer):
        report = check(detaches, X, strict=True, raises=False)
        assert report.verdict == "fail"
        assert (
            [f.check for f in report.findings]
            == [n.check for n in report.notes]
            == ["stop-gradient"]
        )
        assert str(report).count("stops a gradient") == 1
        assert "strict=True" in str(report)


def test_it_is_waived_by_name():
    example = lk.Example(detaches, X, waive={"stop-gradient": "it is a target"})
    report = lk.check_layer(example, strict=True)
    assert report.notes == []
    assert "waived stop-gradient: it is a target" in str(report)


def test_a_pass_says_so_if_no_gradient_was_checked():
    layer = function(lambda _, x: np.sign(x), lambda _, x, gy: gy)
    waive = {"gradients": "straight through"}
    report = lk.check_layer(lk.Example(layer, X, waive=waive))
    assert "PASS  Layer: no gradient was checked" in str(report)
    assert [note.check for note in report.notes] == ["unchecked"]
    quiet = lk.check_layer(lk.Example(layer, X, waive=waive | {"unchecked": "known"}))
    assert "PASS  Layer: no gradient was checked" in str(quiet)


def test_a_zero_gradient_is_noted_unless_another_input_tests_it():
    link = L.Linear(3, 2)
    link.weight.assign(np.zeros((2, 3), np.float32))
    (note,) = lk.check_gradients(link, X).notes
    assert "input x is zero on both sides" in note.message
    assert lk.check_layer(link, X).notes == []


def test_a_float64_parameter_is_noted_by_name():
    (note,) = lk.check_layer(L.Linear(3, 2, bias=False, dtype=np.float64), X).notes
    assert note.check == "dtype"
    assert "float64 parameter weight" in note.message


def test_a_value_that_float32_cannot_hold_is_no_overflow():
    assert lk.check_layer("exp", X).notes == []
