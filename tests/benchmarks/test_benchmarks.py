"""The benchmark runs, and the two sides of a row do the same work. No time is judged here."""

import numpy as np
import pytest

import layerkit as lk
from tests.benchmarks import __main__ as command
from tests.benchmarks import worker
from tests.benchmarks.rows import ROWS, Row
from tests.examples.digits import write_digits


@pytest.mark.parametrize(
    "peer", ["in_numpy", "in_layerkit fused", "in_torch", "in_torch fused", "in_torch mixed"]
)
def test_every_training_step_takes_the_same_path(peer):
    if peer == "in_layerkit fused":
        pytest.importorskip("numba")
    if "torch" in peer:
        pytest.importorskip("torch")
    steps = [worker.prepare(f"training.{name}") for name in ("in_layerkit", peer)]
    np.testing.assert_allclose(*([step() for _ in range(4)] for step in steps), rtol=1e-3)


@pytest.mark.parametrize("name", ["call", "conv", "to-jax-4"])
def test_both_sides_of_a_layer_give_the_same_gradient(name):
    pytest.importorskip("jax" if "jax" in name else "torch")
    (row,) = (row for row in ROWS if row.name == name)
    np.testing.assert_allclose(worker.prepare(row.ours)(), worker.prepare(row.peer)(), atol=1e-2)


@pytest.mark.parametrize("framework", ["layerkit", "torch", "jax"])
def test_a_recorded_call_gives_the_same_gradient(framework):
    pytest.importorskip(framework)
    wanted = worker.prepare(f"layers.call_in_{framework}")()
    np.testing.assert_array_equal(worker.prepare(f"recording.call {framework}")(), wanted)


def test_the_sides_alternate_and_the_median_ratio_is_judged(monkeypatch, capsys):
    order, figures = [], {"a": iter([1e-3, 9e-3, 4e-3]), "b": iter([2e-3, 3e-3, 2e-3])}
    monkeypatch.setattr(command, "ROWS", [Row("toy", "a / b", "a", "b", 1.5)])
    monkeypatch.setattr(command, "run", lambda side, *_: order.append(side) or next(figures[side]))
    assert command.main([]) == 0
    assert "".join(order) == "abbaab"
    printed = " ".join(capsys.readouterr().out.split())
    assert printed.endswith("toy a / b 4 ms 2 ms 2 0.5–3 ≤ 1.5 MISSED")


def test_a_row_that_cannot_run_fails_alone(monkeypatch, capsys):
    rows = [Row("broken", "", "layers.absent", 1, 1), Row("fine", "", 1, 2, 1)]
    monkeypatch.setattr(command, "ROWS", rows)
    assert command.main([]) == 1
    *_, broken, fine = capsys.readouterr().out.splitlines()
    assert "has no attribute 'absent'" in broken
    assert fine.endswith("met")


@pytest.mark.slow
def test_every_other_workload_runs(tmp_path, monkeypatch):
    pytest.importorskip("torch")
    pytest.importorskip("jax")
    monkeypatch.setenv(worker.DATA_VARIABLE, str(write_digits(tmp_path)))
    sides = {side for row in ROWS for side in (row.ours, row.peer) if isinstance(side, str)}
    tested_elsewhere = ("models", "training", "layers", "recording.call", "recording.triton")
    for side in sorted(side for side in sides if not side.startswith(tested_elsewhere)):
        small = " ".join("3" if word.isdecimal() else word for word in side.split())
        result = worker.prepare(small)
        assert result() is not None if callable(result) else result > 0, side


@pytest.mark.slow
def test_every_model_workload_runs(monkeypatch):
    """The long checks are cut to the one call that shows that their network takes its input."""
    pytest.importorskip("torch")
    monkeypatch.setattr(lk, "check_layer", lambda module, x: module(x))
    sides = {side for row in ROWS for side in (row.ours, row.peer) if "models." in str(side)}
    for side in sorted(sides - {"models.resnet 64"}):
        small = " ".join("4" if word.isdecimal() else word for word in side.split())
        result = worker.prepare(small)
        assert result() is not None if callable(result) else result > 0, side
