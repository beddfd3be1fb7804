import json
from pathlib import Path

import pytest
from click.testing import CliRunner

import layerkit as lk
from layerkit.cli import main
from tests.registry.installed import Site, offering

NOISY = "import os\nprint('from Python')\nos.write(1, b'from C')\n"


def invoke(*arguments, status=0):
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


@pytest.fixture
def site(tmp_path):
    site = Site(tmp_path / "site")
    site.install("noisy", NOISY + offering("Noisy"), version="2.5")
    site.install("broken", "import absent_package")
    return site


def test_version():
    assert invoke("--version").output == f"layerkit {lk.__version__}\n"


def test_list_has_one_plain_line_a_layer():
    header, *rows = invoke("list", "linear").stdout.splitlines()
    assert header.split() == ["Layer", "Plugin", "Summary"]
    assert {("F.linear", "linear"), ("L.Linear", "linear")} <= {tuple(r.split()[:2]) for r in rows}


def test_info_shows_summary_signature_arguments_plugin_and_source():
    facts = json.loads(invoke("info", "F.linear", "--json").stdout)
    assert facts["arguments"] == ["x", "weight", "bias=None"]
    source = Path(facts["file"]).read_text("utf-8").splitlines()
    assert source[facts["line"] - 1].startswith("class LinearFunction")
    text = invoke("info", "linear:linear").stdout
    for fact in (facts["summary"], lk.get("linear").signature, facts["file"], "Plugin:    linear"):
        assert fact in text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["lst"], "Did you mean list?"),
        (["info", "Linaer"], "Did you mean Linear"),
        (["info", "Linaer", "--json"], "Did you mean Linear"),
        (["list", "linaer"], "Did you mean linear?"),
        (["check", "Linaer"], "Did you mean Linear"),
        (["check", "missing.py"], "missing.py"),
        (["new", "3d-conv"], "Try 'conv-3d'"),
        (["new", "x", "--template", "dense"], "'connection'"),
        (["new", "x", "--into", "missing"], "no pyproject.toml"),
        (["new", "x", "--into", ".", "--single-file"], "leave out"),
    ],
)
def test_a_wrong_call_gets_a_short_message(arguments, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = invoke(*arguments, status=2)
    assert message in result.stderr
    assert len(result.stderr.splitlines()) < 6
    assert not result.stdout
    assert not list(tmp_path.iterdir())


def test_json_is_alone_on_stdout(site):
    listed = site.layerkit("list", "--json")
    document = json.loads(listed.stdout)
    assert (document["schema_version"], document["failed_plugins"]) == (1, ["broken"])
    assert "Noisy" in [layer["name"] for layer in document["layers"]]
    for text in ("from Python", "from C", "'broken' failed to load"):
        assert text in listed.stderr
    assert json.loads(site.layerkit("info", "Noisy", "--json").stdout)["plugin_version"] == "2.5"


def test_plugins_says_what_is_off_and_why(site):
    document = json.loads(site.layerkit("plugins", "--json", status=1).stdout)
    plugins = {plugin["name"]: plugin for plugin in document["plugins"]}
    assert plugins["noisy"]["layers"] == ["Noisy"]
    assert plugins["broken"]["state"] == "failed"
    assert "absent_package" in plugins["broken"]["fix"]
    text = site.layerkit("plugins", LAYERKIT_DISABLE="broken").stdout
    assert "noisy 2.5  loaded  from noisy (plugin_noisy)\n  layers: Noisy" in text
    assert "broken 1.0  blocked" in text
    assert "Remove it from LAYERKIT_DISABLE" in text


@pytest.mark.slow
def test_checking_everything_reports_a_failed_plugin(tmp_path):
    site = Site(tmp_path / "site")
    site.install("broken", "import absent_package")
    site.layerkit("check", "F.relu")
    result = site.layerkit("check", "-k", "relu", status=1)
    assert "absent_package" in result.stdout + result.stderr


@pytest.mark.parametrize("encoding", ["ascii", "cp1252"])
def test_a_narrow_encoding_gets_the_maths_spelled_out(site, encoding):
    text = site.layerkit("info", "linear", PYTHONIOENCODING=encoding).stdout
    assert "x W^T + b" in text
    assert "\x1b" not in text


def test_list_and_info_show_no_markup(tmp_path):
    site = Site(tmp_path / "site")
    doc = "Like :class:`~a.Linear`, with ``b``.\n\n.. math:: y = \\alpha x"
    hook = "@lk.hookimpl\ndef layerkit_register(registry): registry.add(Marked)"
    site.install("marked", f"class Marked(lk.Link):\n    {doc!r}\n{hook}")
    assert site.layerkit("list", "marked").stdout.endswith("Like Linear, with b.\n")
    assert "Like Linear, with b.\n\n    y = α x\n" in site.layerkit("info", "Marked").stdout
