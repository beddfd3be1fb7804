import sys

import pytest

from tests.environments import run
from tests.registry.installed import Site, offering

pytestmark = pytest.mark.slow

DOCUMENTED = '''
class Documented(lk.Link):
    """Computes ``y = 2x`` <b>.

    Args:
        size: The number of features.
    """

    def __init__(self, size=3): ...

@lk.hookimpl
def layerkit_register(registry):
    registry.add(Documented)
    registry.add(link("Bare"))
'''


def build(tmp_path, page, status=0):
    site = Site(tmp_path / "site")
    site.install("mine", DOCUMENTED)
    site.install("other", offering("Other"))
    site.install("broken", "1 / 0")
    (tmp_path / "conf.py").write_text('extensions = ["layerkit.sphinxext"]')
    (tmp_path / "index.rst").write_text(f"Title\n=====\n\n{page}\n")
    command = (sys.executable, "-m", "sphinx", "-W", "-n", ".", "out")
    return run(*command, cwd=tmp_path, env={"PYTHONPATH": site.folder}, status=status)


def test_the_reference_is_written_from_the_registry(tmp_path):
    build(tmp_path, "See :py:class:`L.Documented`.\n\n.. layerkit-layers:: mine, other")
    page = (tmp_path / "out" / "index.html").read_text("utf-8")
    for part in ('href="#L.Documented"', 'id="L.Bare"', "<h2>other", "&lt;b&gt;", "Parameters"):
        assert part in page
    assert "L.Linear" not in page


def test_a_plugin_that_is_unknown_or_broken_fails_the_build(tmp_path):
    page = ".. layerkit-layers:: mien\n\n.. layerkit-layers:: broken"
    errors = build(tmp_path, page, status=1).stderr
    assert "Did you mean mine?" in errors
    assert "ZeroDivisionError" in errors
