import numpy as np
import pytest

from tests.checks.twins import function, only

normal = np.random.default_rng(0).standard_normal


def wrong_between(low, high):
    return function(lambda _, x: x * x, lambda _, x, gy: 2 * x * gy * ((x < low) | (x > high)))


@pytest.mark.parametrize("low", [-87.0, -0.021, 0.013, 5.3])
def test_the_sweep_finds_a_narrow_range_of_either_sign(low, monkeypatch):
    monkeypatch.setattr("layerkit.checks.contract.sweeps._OWN_NUMBERS", 0)
    high = low + abs(low) * 0.08
    (finding,) = only("value-range", wrong_between(low, high), 1 + np.eye(3, 4) / 3).findings
    assert low <= finding.inputs[0].item() <= high


def test_a_window_lies_around_each_number_that_the_layer_holds():
    assert only("value-range", wrong_between(700, 701.5), normal((3, 4))).wrong == [0]


def test_a_later_input_like_the_first_is_swept_too():
    layer = function(lambda _, a, b: a + b, lambda _, a, b, gy: (gy, gy * (b > -7)))
    assert only("value-range", layer, normal((3, 4)), normal((3, 4))).wrong == [1]


def test_a_waiver_of_large_inputs_holds_for_the_sweep():
    x, waive = normal((3, 4)), {"large-inputs": "they are bounded"}
    assert only("value-range", wrong_between(20, np.inf), x, waive=waive).verdict == "pass"


def lookup(dropped):
    def backward(_, table, ids, gy):
        return (np.eye(len(table))[ids] * (ids != dropped)[:, None]).T @ gy, None

    return function(lambda _, table, ids: table[ids], backward)


@pytest.mark.parametrize("dropped", [0, 5])
def test_the_first_and_the_last_label_are_found_without_a_signature(dropped):
    report = only("labels", lookup(dropped), normal((6, 4)), np.array([1, 3, 2]))
    assert dropped in report.findings[0].inputs[1]


def test_a_padding_index_is_left_alone():
    layer = lookup(0)
    layer.padding_idx = 0
    type(layer).forward = lambda self, inputs: inputs[0][inputs[1] + 0 * self.padding_idx]
    assert only("labels", layer, normal((6, 4)), np.array([1, 3, 2])).verdict == "pass"


def test_data_after_a_weight_is_swept_and_an_input_that_is_not_is_named():
    layer = function(lambda _, w, x: w * x, lambda _, w, x, gy: ((gy * x).sum(0), gy * w * (x < 9)))
    assert only("value-range", layer, normal(3), normal((4, 3))).wrong == [1]
    report = only("value-range", layer, normal(3), np.abs(normal((4, 3))))
    assert "the values of input 1 were not swept" in str(report)


def test_a_loop_that_ends_at_a_tolerance_gets_no_input_at_which_it_might_not():
    def root(_, x):
        if x.dtype == np.float16 or (x < 0).any():
            raise ValueError
        y = np.ones_like(x)
        while np.abs(y * y - x).max(initial=0) > 1e-5 * x.max(initial=0) + 1e-9:
            y = (y + x / y) / 2
        return np.sqrt(x)

    seen = []
    layer = function(
        lambda self, x: seen.append(x) or root(self, x), lambda _, x, gy: gy / (2 * np.sqrt(x))
    )
    for check in ("value-range", "overflow", "half-precision", "coverage"):
        assert only(check, layer, np.array([0.5, 2.0, 3.0])).findings == []
    assert not any(x.dtype == np.float16 or (x < 0).all() for x in seen)


def test_an_input_that_is_not_swept_is_named_beside_other_skips():
    layer = function(
        lambda _, x, s: np.log(x) * s, lambda _, x, s, gy: (gy * s / x, gy * np.log(x))
    )
    x = np.abs(normal((4, 3)))
    assert "input 1 were not swept" in str(only("value-range", layer, x, x + 1))
