import json
import re

import pytest
from click.testing import CliRunner

from layerkit.cli import main
from layerkit.scaffold import new_project
from layerkit.scaffold.source import url_from_record
from tests.environments import files_in

COMMIT = "0a1b2c3d4e" * 4


@pytest.mark.parametrize(
    ("record", "url"),
    [
        ({"url": "file:///a%20b/$c", "dir_info": {"editable": True}}, "file:///a%20b/%24c"),
        ({"url": "https://me:token@example.org/l.whl"}, "https://example.org/l.whl"),
        (
            {
                "url": "ssh://git@example.org/l.git",
                "vcs_info": {"vcs": "git", "commit_id": "abc"},
                "subdirectory": "kit",
            },
            "git+ssh://git@example.org/l.git@abc#subdirectory=kit",
        ),
    ],
)
def test_the_url_that_pip_recorded(record, url):
    assert url_from_record(record) == url


@pytest.mark.parametrize(
    ("url", "public"),
    [
        ("https://secret@h/l.whl", "https://h/l.whl"),
        ("https://git:se@cret@h:8443/l.whl", "https://h:8443/l.whl"),
        ("https://h/l.whl?private_token=secret&ref=a@b", "https://h/l.whl"),
        ("https://h/l.whl#secret", "https://h/l.whl"),
        ("https://h/l.whl#token=secret&sha256=ab12", "https://h/l.whl#sha256=ab12"),
        ("https://h/a;key=secret/l.whl;jsessionid=secret", "https://h/a/l.whl"),
        ("https://h/t/secret/l.whl", "https://h/t/TOKEN/l.whl"),
        ("https://h/aB3dE5gH7jK9mN1p/l.whl", "https://h/TOKEN/l.whl"),
        ("https://h/xQzTbKwPmRvLsNdF/l.whl", "https://h/TOKEN/l.whl"),
        (f"https://h/glpat-{'x' * 20}/l.whl", "https://h/TOKEN/l.whl"),
        ("https://h/123e4567-e89b-12d3-a456-426614174000/l.whl", "https://h/TOKEN/l.whl"),
        (f"https://h/{COMMIT}/l.whl", "https://h/TOKEN/l.whl"),
    ],
)
def test_no_part_of_the_url_keeps_a_secret(url, public):
    assert url_from_record({"url": url}) == public


@pytest.mark.parametrize(
    "url",
    [
        f"https://h/me/layerkit/archive/{COMMIT}.zip",
        "https://h/MyResearchGroup2024/layerkit-0.1.0-py3-none-any.whl",
        "https://h/t/layerkit.git",
        "https://[::1]:8080/l.whl",
        "file:///tmp/aB3dE5gH7jK9mN1p/layerkit",
    ],
)
def test_a_url_without_a_secret_stays(url):
    assert url_from_record({"url": url}) == url


def test_the_commit_follows_the_path_where_there_was_a_query():
    record = {"url": "https://h/l.git?token=secret", "vcs_info": {"vcs": "git", "commit_id": "abc"}}
    assert url_from_record(record) == "git+https://h/l.git@abc"


@pytest.mark.parametrize("query", ["?token=hunter2", ""])
def test_the_user_is_told_when_the_url_was_changed(tmp_path, monkeypatch, query):
    record = tmp_path / "layerkit-0.dist-info" / "direct_url.json"
    record.parent.mkdir()
    record.write_text(json.dumps({"url": f"https://example.org/l.whl{query}"}))
    monkeypatch.syspath_prepend(tmp_path)
    result = CliRunner().invoke(main, ["new", "odd", "--dir", str(tmp_path)])

    files = files_in(tmp_path / "layerkit-odd")
    assert "hunter2" not in f"{files} {result.output}"
    assert ("without its query, so it may need credentials" in result.stderr) == bool(query)
    for path in ("README.md", ".github/workflows/ci.yml"):
        assert b'https://example.org/l.whl"' in files[path]
        assert (b"may need credentials" in files[path]) == bool(query)


def test_the_workflows_actions_run_on_node_24(tmp_path):
    workflow = (new_project("odd", tmp_path).target / ".github/workflows/ci.yml").read_text()
    assert re.findall("uses: (.*)", workflow) == ["actions/checkout@v7", "actions/setup-python@v7"]
