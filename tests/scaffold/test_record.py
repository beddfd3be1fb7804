import codecs
import shutil
import tomllib

import pytest

import layerkit as lk
from layerkit.scaffold import add_layer, new_file, new_project
from tests.environments import ROOT


def records(project):
    tools = tomllib.loads((project / "pyproject.toml").read_text("utf-8-sig"))["tool"]
    return tools["layerkit"]["generated"]


def record(template):
    return {"template": template, "version": lk.__version__}


@pytest.mark.parametrize(
    "edit",
    [
        lambda text: text,
        bytes.rstrip,
        lambda text: codecs.BOM_UTF8 + text.replace(b"\n", b"\r\n"),
        lambda text: text + '\n# café\n[tool.layerkit.layers."a.B"]\norder = 2\n'.encode(),
    ],
    ids=["untouched", "no last newline", "windows", "other settings"],
)
def test_a_project_records_each_layers_template_and_version(tmp_path, edit):
    project = new_project("first", tmp_path, "fused").target
    pyproject = project / "pyproject.toml"
    pyproject.write_bytes(before := edit(pyproject.read_bytes()))
    add_layer("second", project, "loss")

    assert records(project) == {"first": record("fused"), "second": record("loss")}
    after = pyproject.read_bytes()
    assert after.startswith(before)
    assert after.count(b"\r\n") == (after.count(b"\n") if b"\r\n" in before else 0)
    assert not list(project.rglob(".*.old"))


def test_a_project_without_a_record_gets_only_the_new_layers(tmp_path):
    project = shutil.copytree(ROOT / "tests/released/0.1.0/layerkit-soft-gate", tmp_path / "old")
    add_layer("second", project, "loss")
    assert records(project) == {"second": record("loss")}


def test_a_layer_that_is_deleted_and_added_again_has_one_record(tmp_path):
    project = new_project("first", tmp_path).target
    init = project / "layerkit_first" / "__init__.py"
    before = init.read_bytes()
    add_layer("second", project, "loss")
    init.write_bytes(before)
    shutil.rmtree(init.parent / "second")
    (project / "tests" / "test_second.py").unlink()
    add_layer("second", project, "activation")
    assert records(project) == {"first": record("connection"), "second": record("activation")}


def test_an_inline_table_is_left_valid_and_the_record_is_a_comment(tmp_path):
    project = new_project("first", tmp_path).target
    pyproject = project / "pyproject.toml"
    start = pyproject.read_text().partition("[tool.layerkit.")[0]
    pyproject.write_text(start + "[tool.layerkit]\ngenerated = {}\n")
    add_layer("second", project, "loss")
    assert records(project) == {}
    assert pyproject.read_text().endswith('from the template "loss". (second)\n')


def test_a_single_file_records_them_in_a_comment(tmp_path):
    lines = new_file("trial", tmp_path, "loss").target.read_text("utf-8").splitlines()
    assert f'# Written by layerkit {lk.__version__} from the template "loss".' in lines
