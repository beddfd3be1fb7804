import io

import numpy as np
import pytest

import layerkit as lk
from layerkit.checks.report import status


class Terminal(io.StringIO):
    def isatty(self):
        return True


def progress_on(stream, monkeypatch, delay):
    monkeypatch.setattr("sys.stderr", stream)
    monkeypatch.setattr(status, "_DELAY", delay)
    monkeypatch.setattr(status, "_INTERVAL", 0)
    lk.check_layer("tanh", np.arange(3.0))
    return stream.getvalue()


def test_a_long_check_shows_where_it_stands_and_then_erases_that(monkeypatch):
    written = progress_on(Terminal(), monkeypatch, delay=0)
    assert "[zeros], check " in written
    *_, last, erasure, rest = written.split("\r")
    assert (erasure, rest) == (" " * len(last), "")


@pytest.mark.parametrize(("stream", "delay"), [(io.StringIO, 0), (Terminal, 1000)])
def test_a_pipe_or_a_short_check_gets_nothing(stream, delay, monkeypatch):
    assert progress_on(stream(), monkeypatch, delay) == ""
