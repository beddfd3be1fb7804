import numpy as np
import pytest
from safetensors.numpy import load_file

from tests.examples.digits import write_digits


@pytest.fixture
def train(example, tmp_path, capsys):
    """Run the script on a small set, and return its rows without the seconds."""
    data = write_digits(tmp_path / "mes données")

    def run(*args):
        example("mnist").main(["--data", str(data), *map(str, args)])
        rows = [line.split() for line in capsys.readouterr().out.splitlines()]
        return [[float(cell) for cell in row[:-1]] for row in rows if row[0].isdigit()]

    return run


@pytest.mark.parametrize(("model", "epochs"), [("mlp", 3), ("cnn", 5)])
def test_learns(train, model, epochs):
    first, *_, last = train("--model", model, "--epochs", epochs)
    assert (first[0], last[0]) == (1, epochs)
    assert last[1] < first[1] / 2
    assert last[4] > 0.9


def test_a_resumed_run_is_bit_identical(train, tmp_path):
    whole, parts = tmp_path / "whole.safetensors", tmp_path / "parts.safetensors"
    expected = train("--epochs", 2, "--seed", 5, "--checkpoint", whole)
    rows = train("--epochs", 1, "--seed", 5, "--checkpoint", parts)
    rows += train("--epochs", 2, "--resume", "--checkpoint", parts)
    assert rows == expected
    np.testing.assert_equal(load_file(parts), load_file(whole))
    assert train("--epochs", 1, "--seed", 6) != expected[:1]


def test_never_overwrites_another_run(train, tmp_path, capsys):
    checkpoint = tmp_path / "run.safetensors"
    checkpoint.write_text("precious")
    with pytest.raises(SystemExit, match="2"):
        train("--checkpoint", checkpoint)
    assert "Add --resume" in capsys.readouterr().err
    with pytest.raises(SystemExit, match=r"Error: .*run\.safetensors"):
        train("--checkpoint", checkpoint, "--resume")
    assert checkpoint.read_text() == "precious"


@pytest.mark.parametrize(
    ("args", "advice"),
    [
        (["--resume"], "needs --checkpoint"),
        (["--epochs", 0], "1 or more"),
        (["--checkpoint", "nowhere/run.safetensors"], "no folder nowhere"),
    ],
)
def test_a_wrong_call_is_refused_before_training(train, capsys, args, advice):
    with pytest.raises(SystemExit, match="2"):
        train(*args)
    assert advice in capsys.readouterr().err


def test_shows_a_progress_bar_on_a_terminal(example, monkeypatch, capsys):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    data = np.zeros((250, 28, 28), np.uint8), np.zeros(250, np.uint8)
    batches = example("mnist").batches(data, np.arange(250), "cpu", "training")
    assert [len(x) for x, _ in batches] == [100, 100, 50]
    assert "100%" in capsys.readouterr().err
