import json

import pytest

import layerkit as lk
from layerkit.errors import UnknownLayerError
from layerkit.registry import editable
from tests.registry.installed import offering

TABLE = '[project]\nname = "mine"\n[project.entry-points.layerkit]\n'
INSTALLED = 'mine = "plugin_mine"\n'
ADDED = TABLE + INSTALLED + 'later = "plugin_later"\n'


@pytest.fixture
def record(site, project):
    """The metadata that `pip install -e` left for a project with one entry point."""
    record = site.install("mine", offering("Mine"))
    origin = {"url": project.as_uri(), "dir_info": {"editable": True}}
    (record / "direct_url.json").write_text(json.dumps(origin))
    return record


@pytest.fixture
def project(tmp_path):
    (tmp_path / "my pröject").mkdir()
    return tmp_path / "my pröject"


def error_of(look_up):
    with pytest.raises(UnknownLayerError) as caught:
        look_up("later")
    return str(caught.value)


@pytest.mark.parametrize(
    ("file", "text", "change"),
    [
        ("pyproject.toml", ADDED, "'later' was added"),
        ("pyproject.toml", "\ufeff" + ADDED.replace("\n", "\r\n"), "'later' was added"),
        ("pyproject.toml", TABLE + 'mine = "other"', "'mine' was changed"),
        ("pyproject.toml", TABLE + 'new = "plugin_mine"', "'mine' was removed, 'new' was added"),
        ("pyproject.toml", '[project]\nname = "mine"', "'mine' was removed"),
        ("pyproject.toml", f'[tool.poetry.plugins.layerkit]\n{INSTALLED}b = "b"', "'b' was added"),
        (
            "setup.cfg",
            "[options.entry_points]\nlayerkit =\n mine=plugin_mine\n b=b",
            "'b' was added",
        ),
    ],
)
def test_a_failed_look_up_says_to_reinstall(record, project, file, text, change):
    (project / file).write_bytes(text.encode())
    registry = lk.Registry()
    for look_up in (registry.get, registry.require_plugin):
        message = error_of(look_up)
        assert f"({change})" in message
        assert f'pip install -e "{project}"' in message


def test_the_projects_first_entry_point_is_noticed(record, project):
    (record / "entry_points.txt").unlink()
    (record / "INSTALLER").write_text("uv\n")
    (project / "pyproject.toml").write_text(TABLE + INSTALLED)
    assert f'uv pip install -e "{project}"' in error_of(lk.Registry().get)


@pytest.mark.parametrize(
    "text",
    [
        TABLE + INSTALLED,
        TABLE + 'mine = " plugin_mine "',
        '[project]\nname = "mine"\ndynamic = ["entry-points"]',
        "[build-system]",
        "[project",
        "project = 3",
        TABLE + "mine = 3",
        None,
    ],
)
def test_there_is_no_advice_unless_a_change_is_certain(record, project, text):
    if text is not None:
        (project / "pyproject.toml").write_text(text)
    assert str(project) not in error_of(lk.Registry().get)


@pytest.mark.parametrize("origin", ["{", "[]", '{"url": "URL", "dir_info": {}}'])
def test_only_an_editable_install_is_compared(record, project, origin):
    (project / "pyproject.toml").write_text(ADDED)
    (record / "direct_url.json").write_text(origin.replace("URL", project.as_uri()))
    assert str(project) not in error_of(lk.Registry().get)


def test_a_look_up_that_succeeds_or_is_private_reads_no_project(record, monkeypatch):
    monkeypatch.delattr(editable, "installs")
    registry = lk.Registry()
    assert [registry.entry(name).plugin for name in ("Mine", "Linear")] == ["mine", "linear"]
    assert registry.require_plugin("mine") in registry.plugins()
    assert "install -e" not in error_of(lk.Registry(discover=False).get)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "status"),
    [("plugins --json", 0), ("list --json", 0), ("list later", 2), ("check Later", 2)],
)
def test_the_commands_say_to_reinstall(site, record, project, command, status):
    (project / "pyproject.toml").write_text(ADDED)
    result = site.layerkit(*command.split(), status=status)
    assert result.stderr.count("'later' was added") == 1
    if "--json" in command:
        assert json.loads(result.stdout)["schema_version"] == 1
