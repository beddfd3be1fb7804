"""``--write`` adds the backward and its imports, and keeps every other byte."""

import os

import pytest

from layerkit.checks.collect.sources import imported
from layerkit.deriving.writing import ClassFile
from layerkit.errors import DeriveError

SOURCE = """\
def backward(self, inputs, grad_outputs):
    if inputs:
        return np.cos(inputs[0]) * grad_outputs[0]
"""
METHOD = """
    def backward(self, inputs, grad_outputs):
        if inputs:
            return np.cos(inputs[0]) * grad_outputs[0]
"""
HEAD = '''"""Größe."""
import layerkit as lk
import numpy as np

class Sine(lk.Function):   # odd   spacing
    def forward(self, inputs):
        return np.sin(inputs[0])
        # still forward's
'''
TAIL = """
    # about other
    def other(self): pass
"""


@pytest.fixture
def write(tmp_path):
    path = tmp_path / "mön ami" / "a layer.py"
    path.parent.mkdir()

    def write(content, source=SOURCE, force=False):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        with imported(path) as module:
            line = ClassFile(module.Sine, may_replace=force).write(source)
        result = path.read_bytes()
        assert b"def backward" in result.splitlines()[line - 1]
        return result.decode() if isinstance(content, str) else result

    write.path = path
    return write


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.encode(),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: text.replace("    ", "\t").encode(),
        lambda text: text.replace("    ", "  ").encode(),
        lambda text: f"# coding: latin-1\n{text}".encode("latin-1"),
        lambda text: f"\f\n{text}".encode(),
    ],
    ids=["plain", "BOM", "CRLF", "CR", "tabs", "two spaces", "Latin-1", "form feed"],
)
def test_the_backward_follows_forward_in_the_files_own_style(write, saved):
    assert write(saved(HEAD + TAIL)) == saved(HEAD + METHOD + TAIL)


def test_a_file_may_end_without_a_line_end(write):
    assert write(HEAD.rstrip()) == HEAD + METHOD


@pytest.mark.parametrize(
    "old",
    [
        "\n    @staticmethod\n    def backward(a, b):\n        return None\n        # old\n",
        "\n    backward = print\n",
    ],
)
def test_a_backward_is_replaced_only_by_force(write, old):
    with pytest.raises(DeriveError, match=r"Sine has a backward.*--force"):
        write(HEAD + old + TAIL)
    assert write.path.read_text("utf-8") == HEAD + old + TAIL
    assert write(HEAD + old + TAIL, force=True) == HEAD + METHOD + TAIL


def test_an_inherited_backward_is_overridden_only_by_force(write):
    base = "class Base(lk.Function):\n    backward = print\nclass Sine(Base)"
    with pytest.raises(DeriveError, match="inherits a backward"):
        write(HEAD.replace("class Sine(lk.Function)", base))


def test_of_two_namesakes_the_one_in_use_is_written_to(write):
    assert write(HEAD + HEAD) == HEAD + HEAD + METHOD


CLASS = "\nclass Sine(Function):\n    def forward(self, inputs): ...\n"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (
            "from layerkit import Function\n",
            "import math\n\nimport layerkit as lk\nimport numpy as np\n"
            "from layerkit import Function\n",
        ),
        (
            "from __future__ import annotations\nimport os\n\nimport layerkit as lk\n"
            "from layerkit import Function\n",
            "from __future__ import annotations\nimport math\nimport os\n\nimport layerkit as lk\n"
            "import numpy as np\nfrom layerkit import Function\n",
        ),
    ],
)
def test_missing_imports_are_added_in_order(write, before, after):
    source = "def backward(self, inputs, grad_outputs):\n    return np, math, lk\n"
    assert write(before + CLASS, source).startswith(after + CLASS)


def test_a_byte_order_mark_stays_first_when_an_import_goes_above_all(write):
    content = ("from layerkit import Function\n" + CLASS).encode("utf-8-sig")
    assert write(content).startswith("import numpy as np\nfrom layerkit".encode("utf-8-sig"))


def test_a_name_that_means_something_else_is_refused(write):
    with pytest.raises(DeriveError, match="`np`, which is something else"):
        write("from layerkit import Function\nnp = 3\n" + CLASS)


def test_an_annotated_class_gets_an_annotated_backward(write):
    written = write(HEAD.replace("inputs):", "inputs: lk.Arrays) -> lk.Outputs:"))
    assert "grad_outputs: lk.Arrays) -> lk.Gradients:\n        if inputs:" in written


def test_an_edit_that_was_made_meanwhile_is_not_lost(write):
    write.path.write_text(HEAD, "utf-8")
    with imported(write.path) as module:
        file = ClassFile(module.Sine, may_replace=False)
    write.path.write_text(HEAD + TAIL, "utf-8")
    with pytest.raises(DeriveError, match="has changed"):
        file.write(SOURCE)
    assert write.path.read_text("utf-8") == HEAD + TAIL


def test_the_files_permissions_are_kept(write):
    write.path.touch(0o750)
    mode = os.stat(write.path).st_mode
    write(HEAD)
    assert os.stat(write.path).st_mode == mode
