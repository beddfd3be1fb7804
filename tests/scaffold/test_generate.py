import ast
import codecs
import errno
import sys
import tomllib
from pathlib import Path

import pytest

import layerkit as lk
from layerkit.errors import ScaffoldError
from layerkit.scaffold import add_layer, generate, new_file, new_project
from tests.environments import files_in

AWKWARD = "\"\"\" ''' \\ \\N {{ 7 * 7 }} {% raw %}\r\n[tool]\t\x00\x7f\u2028 é 😀 <b>*x*</b> \\"


@pytest.fixture
def project(tmp_path):
    return new_project("first", tmp_path / "a földer").target


def registered(project, monkeypatch):
    monkeypatch.syspath_prepend(project)
    try:
        plugin = lk.Registry({"first": "layerkit_first"}, discover=False).plugin("first")
        assert plugin.state == "loaded", plugin.cause
        return list(plugin.entries)
    finally:
        for module in [name for name in sys.modules if name.startswith("layerkit_first")]:
            del sys.modules[module]


def test_the_users_text_stays_text(tmp_path):
    author = 'Zoë "Z" O\'Neil\\'
    given = {"description": AWKWARD, "author": f"{author} <z@example.org>"}
    folder = new_project("odd", tmp_path, **given).target
    metadata = tomllib.loads((folder / "pyproject.toml").read_text("utf-8"))["project"]
    assert metadata["description"] == AWKWARD
    assert metadata["authors"] == [{"name": author, "email": "z@example.org"}]
    assert r"\<b\>\*x\*\</b\>" in (folder / "README.md").read_text("utf-8")
    for path in folder.rglob("*.py"):
        ast.parse(path.read_bytes())
    single = ast.parse(new_file("odd", tmp_path, **given).target.read_bytes())
    assert AWKWARD in [node.value for node in ast.walk(single) if isinstance(node, ast.Constant)]


@pytest.mark.parametrize(
    ("metadata", "message"),
    [
        ({"description": "x" * 10_001}, "limit"),
        ({"description": "\udce9"}, "not valid text"),
        ({"author": "a\nb"}, "line break"),
    ],
)
def test_metadata_that_cannot_be_written_is_refused(tmp_path, metadata, message):
    with pytest.raises(ScaffoldError, match=message):
        new_project("odd", tmp_path, **metadata)
    assert not files_in(tmp_path)


@pytest.mark.parametrize("url", ["git+https://example.org/layerkit.git@abc", None])
def test_layerkit_is_never_installed_by_its_bare_name(tmp_path, monkeypatch, url):
    monkeypatch.setattr(generate, "layerkit_url", lambda: url)
    folder = new_project("odd", tmp_path).target
    metadata = tomllib.loads((folder / "pyproject.toml").read_text("utf-8"))["project"]
    assert "layerkit" not in str([metadata["dependencies"], metadata["optional-dependencies"]])
    for path in ("README.md", ".github/workflows/ci.yml"):
        assert (url or "${LAYERKIT_URL:?") in (folder / path).read_text("utf-8")


def test_nothing_is_overwritten(project):
    (project.parent / "single.py").write_text("mine")
    before = files_in(project.parent)
    for attempt, message in [
        (lambda: new_project("first", project.parent), "exists already"),
        (lambda: new_project("other", project.parent / "single.py"), "in the way"),
        (lambda: new_file("single", project.parent), "in the way"),
        (lambda: add_layer("first", project), "already has"),
        (lambda: add_layer("link", project), "already has"),
        (lambda: add_layer("lk", project), "already uses"),
    ]:
        with pytest.raises(ScaffoldError, match=message):
            attempt()
    assert files_in(project.parent) == before


@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "Disk full"), KeyboardInterrupt()])
@pytest.mark.parametrize("files_that_fit", range(8))
def test_a_failure_halfway_leaves_the_target_as_it_was(project, monkeypatch, error, files_that_fit):
    before, real_open = files_in(project.parent), Path.open

    def open_until_full(path, mode="r", *args, **kwargs):
        if "x" in mode and next(opened) == files_that_fit:
            raise error
        return real_open(path, mode, *args, **kwargs)

    monkeypatch.setattr(Path, "open", open_until_full)
    for write, folder in ((new_project, project.parent / "new" / "deep"), (add_layer, project)):
        opened = iter(range(100))
        with pytest.raises(ScaffoldError if isinstance(error, OSError) else KeyboardInterrupt):
            write("second", folder)
        assert files_in(project.parent) == before


EDITS = {
    "untouched": lambda text: text,
    "windows": lambda text: codecs.BOM_UTF8 + text.replace(b"\n", b"\r\n"),
    "no last newline": bytes.rstrip,
    "tabs and a return": lambda text: (text + b"    return\n").replace(b"    ", b"\t"),
    "more code": lambda text: text + "\n\n# café\x0c\ndef helper():\n    pass\n".encode(),
    "a tuple": lambda text: text.replace(b'["First", "FirstFunction"]', b'("First",)'),
}


@pytest.mark.parametrize("edit", EDITS.values(), ids=EDITS)
def test_into_registers_a_layer_and_keeps_every_line(project, monkeypatch, edit):
    init = project / "layerkit_first" / "__init__.py"
    init.write_bytes(before := edit(init.read_bytes()))
    if before.startswith(codecs.BOM_UTF8):
        (project / "pyproject.toml").write_bytes(edit((project / "pyproject.toml").read_bytes()))
    add_layer("second", project, "loss")
    add_layer("another", project)

    assert registered(project, monkeypatch) == ["first", "First", "second", "another", "Another"]
    after = init.read_bytes()
    remaining = iter(after.splitlines())
    assert all(line in remaining for line in before.splitlines())
    assert after.count(b"\r\n") == (after.count(b"\n") if b"\r\n" in before else 0)


@pytest.mark.parametrize(
    ("path", "content", "message"),
    [
        ("pyproject.toml", "[project", "cannot be read"),
        ("pyproject.toml", "[project]\nname = 'x'", "entry-points"),
        ("layerkit_first/__init__.py", "def (", "cannot be read"),
        ("layerkit_first/__init__.py", "", "no layerkit_register"),
        ("layerkit_first/__init__.py", "def layerkit_register(registry): pass", "a line"),
    ],
)
def test_into_refuses_a_project_that_it_cannot_edit(project, path, content, message):
    (project / path).write_text(content)
    before = files_in(project)
    with pytest.raises(ScaffoldError, match=message):
        add_layer("second", project)
    assert files_in(project) == before
