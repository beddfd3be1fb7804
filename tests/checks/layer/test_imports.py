import importlib
import sys
from contextlib import contextmanager

import pytest

from layerkit.backends import on_import


@pytest.fixture
def events(tmp_path, monkeypatch):
    """Make the module ``framework``, which notes its import in the list that is returned."""
    (tmp_path / "framework.py").write_text("import sys\nsys.events.append('imported')\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "events", [], raising=False)
    yield sys.events
    sys.modules.pop("framework", None)


@contextmanager
def noted():
    sys.events.append("entered")
    yield
    sys.events.append("left")


@pytest.mark.parametrize(
    ("before", "order"), [(False, ["imported", "entered"]), (True, ["entered", "imported"])]
)
def test_the_context_is_entered_at_the_import(events, before, order):
    with on_import("framework", noted, before=before):
        assert events == []
        module = importlib.import_module("framework")
        assert events == order
    assert events == [*order, "left"]
    assert type(module.__loader__).__name__ == "SourceFileLoader"


def test_it_is_entered_at_once_if_the_module_is_imported(events):
    importlib.import_module("framework")
    with on_import("framework", noted):
        assert events == ["imported", "entered"]


def test_nothing_happens_after_the_block(events):
    finders = list(sys.meta_path)
    with on_import("framework", noted):
        pass
    importlib.import_module("framework")
    assert (events, sys.meta_path) == (["imported"], finders)
