"""Nothing that a layer or a plugin prints or does gets into the command's own output."""

import json
from pathlib import Path

import pytest

from tests.checks.collect.files import SINE, WRONG, check, write
from tests.registry.installed import Site, offering

pytestmark = pytest.mark.slow

NOISY = """
import atexit, ctypes
ctypes.CDLL(None).printf(b"from C\\n")
atexit.register(print, "at exit")
"""


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("jobs", ["-j0", "-j2"])
def test_json_stands_alone_beside_printf_and_atexit(jobs):
    result = check(write("a.py", SINE, NOISY, WRONG), "-k", "gradients", "--json", jobs, status=1)
    assert len(json.loads(result.stdout)["layers"]) == 2
    assert result.stderr.count("from C") == 1
    assert "at exit" in result.stderr


@pytest.mark.parametrize("command", [["list"], ["plugins"], ["info", "Noisy"]])
def test_so_does_that_of_the_other_commands(command, tmp_path):
    site = Site(tmp_path / "site")
    site.install("noisy", NOISY + offering("Noisy"))
    result = site.layerkit(*command, "--json")
    assert json.loads(result.stdout)["schema_version"] == 1
    assert "from C" in result.stderr


@pytest.mark.parametrize("jobs", ["-j0", "-j1"])
def test_a_change_of_folder_moves_neither_the_page_nor_a_later_target(jobs):
    moves = """
    os.chdir("elsewhere")

    class Moves(Wrong):
        def forward(self, inputs):
            os.chdir("/")
            return super().forward(inputs)
    """
    Path("elsewhere").mkdir()
    targets = [write("a.py", SINE, WRONG, moves), write("b.py", SINE)]
    text = check(*targets, "-k", "gradients", "--html", "page.html", jobs, status=1).stdout
    assert "4 layers: 2 failed, 2 passed" in text
    assert text.count("backward at a.py:") == 2
    assert Path("page.html").exists()


@pytest.mark.parametrize("place", ["import", "forward"])
def test_escape_codes_in_a_message_are_spelled_out(place):
    statement = r'raise ValueError("\x1b[2J\x9b\x07\rhidden")'
    in_forward = f"class Raises(Sine):\n    def forward(self, inputs): {statement}"
    source, status = (statement, 2) if place == "import" else (in_forward, 3)
    result = check(write("a.py", SINE, source), "-k", "gradients", status=status)
    assert r"ValueError: \x1b[2J\x9b\x07" in result.stdout + result.stderr
    assert {"\x1b", "\x9b", "\x07"}.isdisjoint(result.stdout + result.stderr)
