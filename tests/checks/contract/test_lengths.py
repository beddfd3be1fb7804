import time

import numpy as np
import pytest

import layerkit as lk
from tests.checks.twins import function, only

normal = np.random.default_rng(0).standard_normal


def doubling(is_wrong, signature="x: batch steps"):
    """Return a layer whose gradient is wrong at the lengths of its last axis that are chosen."""
    return function(
        lambda _, x: 2 * x, lambda _, x, gy: (3 if is_wrong(x.shape[-1]) else 2) * gy, signature
    )


@pytest.mark.parametrize(
    ("is_wrong", "boundary"),
    [
        (lambda n: n > 64, "right up to 64, wrong from 65"),
        (lambda n: n > 30 * 100, "right up to 3000, wrong from 3001"),
        (lambda n: n == 1, "wrong at 1; right at 2"),
        (lambda n: n % 2, "wrong at 1, 3"),
        (lambda n: n % 96 == 0, "right up to 95, wrong at 96"),
    ],
)
def test_a_failure_gives_its_boundary(is_wrong, boundary, monkeypatch):
    monkeypatch.setattr("layerkit.checks.contract.lengths._BUDGET", 60)
    (finding,) = only("lengths", doubling(is_wrong), normal((2, 4))).findings
    assert f"Along axis steps: {boundary}" in finding.message
    assert len(finding.inputs[0]) == 1


def test_a_fault_that_another_check_has_found_only_adds_its_boundary():
    report = lk.check_layer(doubling(lambda n: n != 4), normal((2, 4)), raises=False)
    assert "lengths" not in [finding.check for finding in report.findings]
    assert "Along axis steps: wrong at 1, 2, 3" in report.findings[0].message


def test_axes_that_must_move_together_are_found_without_a_signature():
    layer = function(lambda _, a, b: a @ b, lambda _, a, b, gy: (gy @ b.T, a.T @ gy))
    (outcome,) = only("lengths", layer, normal((3, 4)), normal((4, 5))).outcomes
    names = [part.partition(" from")[0] for part in outcome.summary.split(", ")]
    assert names == ["axis 0 of input 0", "axis 1 of input 0", "axis 1 of input 1"]


def test_a_later_block_may_hold_the_maximum():
    def backward(_, x, gy):
        return gy[:, None] * (np.arange(x.shape[1]) == x.argmax(1).astype(np.uint8)[:, None])

    assert only("lengths", function(lambda _, x: x.max(1), backward), normal((6, 5))).wrong == [0]


def test_a_length_that_forward_refuses_gives_way_to_a_multiple():
    layer = function(
        lambda _, x: x.reshape(len(x), -1, 4).sum(-1),
        lambda _, x, gy: np.repeat(gy, 4, axis=1) * (np.arange(x.shape[1]) < 2**6),
    )
    (finding,) = only("lengths", layer, normal((2, 8))).findings
    assert finding.inputs[0].shape == (1, 68)


def picks_labels():
    """Forward takes more rows than labels, which means nothing."""

    def backward(_, x, labels, gy):
        gx = np.exp(x) * gy
        gx[np.arange(len(labels)), labels] -= gy
        return gx, None

    def forward(_, x, labels):
        rows = x[: len(labels)]
        return np.exp(rows).sum() - rows[np.arange(len(labels)), labels].sum()

    return function(forward, backward), normal((3, 3)), np.array([2, 0, 0])


def reads_x_and_y():
    layer = function(
        lambda _, p: p[:, 0] * p[:, 1], lambda _, p, gy: np.stack([gy * p[:, 1], gy * p[:, 0]], 1)
    )
    return layer, normal((5, 2))


def gates_one_half():
    """At a length of 3, the halves broadcast."""

    def forward(_, x):
        a, b = np.array_split(x, 2, axis=1)
        return a * b

    def backward(_, x, gy):
        a, b = np.array_split(x, 2, axis=1)
        return np.concatenate([gy * b, gy * a], axis=1)

    return function(forward, backward), normal((5, 4))


def convolves():
    """NumPy swaps the two if the kernel is the longer."""
    layer = function(
        lambda _, x, k: np.convolve(x, k, "valid"),
        lambda _, x, k, gy: (np.convolve(gy, k[::-1]), np.correlate(x, gy, "valid")[::-1]),
    )
    return layer, normal(8), normal(3)


@pytest.mark.parametrize("make", [picks_labels, reads_x_and_y, gates_one_half, convolves])
def test_a_shape_that_forward_takes_by_accident_is_no_failure(make):
    report = only("lengths", *make())
    assert report.verdict == "pass", report


def test_backward_that_raises_at_some_lengths_fails():
    layer = function(
        lambda _, x: x[:, : x.shape[1] // 2 * 2 : 2],
        lambda _, x, gy: np.stack([gy, 0 * gy], -1).reshape(x.shape),
    )
    assert "backward raised ValueError" in str(only("lengths", layer, normal((3, 4))))


def test_a_waiver_of_the_batch_of_one_holds_here_too():
    layer = doubling(lambda n: n == 1, "x: n")
    assert only("lengths", layer, normal(4), waive={"batch-of-one": "never"}).verdict == "pass"


@pytest.mark.parametrize("limits", [["_MOST_WORK"], ["_MOST_SECONDS", "_SLOWDOWN"]])
def test_a_forward_that_is_too_slow_by_its_work_or_by_the_clock_gets_a_note(limits, monkeypatch):
    for limit in limits:
        monkeypatch.setattr(f"layerkit.checks.contract.reach.{limit}", 1e-3)
    layer = function(lambda _, x: time.sleep(1e-3) or x, lambda _, x, gy: gy)
    (note,) = only("lengths", layer, normal(4)).notes
    assert note.check == "unchecked"
    assert "beyond a length of 5 went unchecked: forward is too slow" in note.message


def test_so_do_further_lengths_that_the_clock_cuts_short(monkeypatch):
    monkeypatch.setattr("layerkit.checks.contract.length_choice._MOST_SECONDS", -1)
    (note,) = only("lengths", doubling(lambda n: False), normal((2, 4))).notes
    assert "some further lengths went unchecked" in note.message


def recurrence(reach):
    """Return h = tanh(h w + x), whose backward goes back through at most ``reach`` steps."""

    class Recurrence(lk.Function):
        signature = "x: t n, w: n n"

        def forward(self, inputs):
            x, w = inputs
            self.h = np.zeros((len(x) + 1, len(w)), x.dtype)
            for t in range(len(x)):
                self.h[t + 1] = np.tanh(self.h[t] @ w + x[t])
            return self.h[1:].copy()

        def backward(self, inputs, grad_outputs):
            x, w = inputs
            gx, gh = np.zeros_like(x), 0
            for t in reversed(range(len(x))):
                gx[t] = (gh + grad_outputs[0][t]) * (1 - self.h[t + 1] ** 2)
                gh = gx[t] @ w.T if t % reach else 0
            return gx, self.h[:-1].T @ gx

    return Recurrence()


@pytest.mark.slow
@pytest.mark.parametrize(("reach", "verdict"), [(np.inf, "pass"), (16, "fail")])
def test_lengths_at_which_a_recurrence_is_chaotic_are_passed_over(reach, verdict):
    rng = np.random.default_rng(0)
    x, w = rng.standard_normal((5, 16)), rng.standard_normal((16, 16))
    assert only("lengths", recurrence(reach), x, w).verdict == verdict
