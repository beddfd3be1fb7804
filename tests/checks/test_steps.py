"""``time_limit=``, on a clock that a layer's calls advance."""

import types

import numpy as np
import pytest

import layerkit as lk
from layerkit import links as L
from layerkit.checks.layer import monitor
from tests.checks.twins import function

X = np.random.default_rng(0).standard_normal((4, 3))


@pytest.fixture
def clock(monkeypatch):
    clock = types.SimpleNamespace(now=0)
    monkeypatch.setattr(monitor, "time", types.SimpleNamespace(monotonic=lambda: clock.now))
    return clock


def doubling(clock, is_slow, is_wrong=lambda x: False, forward=lambda x: 2 * x):
    """Return a layer that takes a second at the inputs that are chosen."""

    def timed(_, x):
        clock.now += bool(is_slow(x))
        return forward(x)

    return function(timed, lambda _, x, gy: (2 + is_wrong(x)) * gy, "x: batch n")


@pytest.mark.parametrize("check", [lk.check_gradients, lk.check_layer])
def test_no_call_is_made_after_the_limit(check, clock):
    report = check(doubling(clock, lambda x: True), X, time_limit=3.5, raises=False)
    assert (report.verdict, clock.now) == ("inconclusive", 4)
    assert "time limit of 3.5 s" in report.findings[0].message
    assert [note.check for note in report.notes] == ["unchecked"]


def test_the_note_names_what_was_left(clock):
    layer = doubling(clock, lambda x: not x.size)
    report = lk.check_layer(layer, X, time_limit=0.5, raises=False)
    statuses = {outcome.check: outcome.status for outcome in report.outcomes}
    assert (statuses["gradients"], statuses["lengths"]) == ("pass", "skipped")
    assert report.notes[0].message.startswith("empty-batch, more-axes")


def test_an_earlier_failure_stands(clock):
    layer = doubling(clock, lambda x: not x.size, is_wrong=lambda x: x == 0)
    report = lk.check_layer(layer, X, time_limit=0.5, raises=False)
    assert (report.verdict, report.findings[0].check) == ("fail", "zeros")


def leaking(x):
    return 2 * x + (x.mean(axis=1, keepdims=True) if x.shape[1] * 0.01 > 1.9 else 0)


@pytest.mark.parametrize(
    ("options", "check", "words"),
    [
        ({}, "lengths", "a gradient is wrong"),
        ({"reference": lambda x: 2 * x}, "reference", "it differs from its reference"),
        ({"causal": 1}, "causal", "an output depends on a position"),
    ],
)
def test_so_does_a_fault_that_was_being_explained(options, check, words, clock):
    # Only a bisection tries these lengths. Whole numbers here would be taken for block sizes.
    layer = doubling(clock, lambda x: 1.4 < x.shape[1] * 0.01 < 2.5, forward=leaking)
    report = lk.check_layer(layer, X, time_limit=0.5, raises=False, **options)
    (finding,) = report.findings
    assert (report.verdict, finding.check) == ("fail", check)
    assert finding.message.startswith(words)
    assert "it passed the time limit" in finding.message


def test_the_layer_is_left_as_it_was(clock):
    class Slow(L.Linear):
        def forward(self, x):
            clock.now += 1
            return super().forward(x)

    link = Slow(3, 2)
    weight = link.weight.data.copy()
    lk.check_layer(link, X.astype(np.float32), time_limit=5, raises=False)
    np.testing.assert_array_equal(link.weight.data, weight, strict=True)


@pytest.mark.parametrize("limit", [0, -1, float("nan"), "1"])
def test_a_limit_is_a_number_above_zero(limit):
    with pytest.raises(lk.errors.InputError, match="A time limit is"):
        lk.check_layer("tanh", time_limit=limit)
