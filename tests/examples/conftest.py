import importlib
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"


@pytest.fixture
def example(monkeypatch):
    """Import a script of docs/examples by name."""
    monkeypatch.syspath_prepend(EXAMPLES)
    return importlib.import_module
