import sys

import pytest

from tests.registry.installed import Site


@pytest.fixture
def site(tmp_path, monkeypatch):
    site = Site(tmp_path / "site")
    monkeypatch.syspath_prepend(site.folder)
    yield site
    for module in [name for name in sys.modules if name.startswith("plugin_")]:
        del sys.modules[module]
