"""Every code block of the README and the docs runs; tests/pages.py says how."""

import re

import pytest

from tests import pages
from tests.environments import ROOT, activated, copy_checkout, overlay, run

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def code_of(page):
    """Return all that the page runs."""
    code = []
    for block in pages.blocks(page):
        if block.language == "python":
            code.append(block.code)
        elif block.language == "console":
            code += pages.commands(page, block)
    return "\n".join(code)


def run_page(page, tmp_path, status=0):
    folder = tmp_path / "page"
    folder.mkdir()
    if page == ROOT / "README.md":
        copy_checkout(folder)
    env = activated(overlay(tmp_path / "venv"))
    return run("python", pages.__file__, page, cwd=folder, env=env, status=status)


@pytest.mark.slow
@pytest.mark.parametrize("page", list(filter(code_of, PAGES)), ids=lambda page: page.name)
def test_the_blocks_of_a_page_run(page, tmp_path):
    for framework in ("torch", "jax"):
        if re.search(rf"(import|from) (layerkit_)?{framework}\b", code_of(page)):
            pytest.importorskip(framework)
    run_page(page, tmp_path)


def test_no_code_escapes_under_another_label():
    labels = {"", "bash", "py", "pycon", "python3", "sh", "shell", "shell-session"}
    found = [(page.name, block) for page in PAGES for block in pages.blocks(page)]
    assert not [(name, block.line) for name, block in found if block.language in labels]


@pytest.mark.parametrize(
    ("last_block", "message"),
    [
        ("python\nassert x == 2", "line 17"),
        ("console\n$ false\n$ true", "exited 1, not 0"),
        ("console\n$ true  # exits 1", "exited 0, not 1"),
        ("console\n$ echo one; echo two\none", "but the output is\none\ntwo"),
        ("console\n$ echo 0.25\n0.5", "the page shows\n0.5"),
        ("python\nprint(x)\n```\n\n```text\n2", "but the output is\n1"),
    ],
)
def test_a_wrong_block_fails_its_page(tmp_path, last_block, message):
    page = tmp_path / "page.md"
    right = [
        "python\nx = 1",
        "python\n# file: a.py\nexit(3)",
        "console\n$ python a.py # exits 3\n$ seq 4; echo by 1e-12\n1\n...\n4\n... 3e-11",
    ]
    page.write_text("".join(f"```{block}\n```\n" for block in [*right, last_block]))
    assert message in run_page(page, tmp_path, status=1).stderr


@pytest.mark.slow
def test_the_site_builds_with_every_layer_in_its_catalogue(tmp_path):
    from layerkit.registry import Registry

    run("sphinx-build", "-W", ROOT / "docs", tmp_path, env=activated())
    catalogue = (tmp_path / "layers.html").read_text("utf-8")
    for plugin in Registry().plugins(bundled_only=True):
        for entry in plugin.entries.values():
            assert f'id="{"L" if entry.kind == "link" else "F"}.{entry.name}"' in catalogue
