import pytest

from tests.environments import activated, run

pytestmark = pytest.mark.slow

LAYERS = """\
import numpy
from layerkit import Function

print("imported")


class Sine(Function):
    signature = "x: ..."

    def forward(self, inputs):
        (x,) = inputs
        return numpy.sin(x)


class Scan(Sine):
    signature = "x: t"

    def forward(self, inputs):
        return sum(numpy.sin(x) for x in inputs[0] if x > -9)
"""


@pytest.fixture
def layerkit(tmp_path):
    (tmp_path / "my layers.py").write_text(LAYERS)
    return lambda *arguments, status=0: run(
        "layerkit", *arguments, cwd=tmp_path, env=activated(), status=status
    )


def test_the_loop_of_check_derive_and_check(layerkit, tmp_path):
    target, file = "my layers.py:Sine", tmp_path / "my layers.py"
    assert f"layerkit derive '{target}' --write" in layerkit("check", target, status=1).stdout
    printed = layerkit("derive", target).stdout
    assert printed.startswith("def backward(")
    assert file.read_text() == LAYERS

    assert "Wrote Sine.backward at my layers.py:15" in layerkit("derive", target, "--write").stderr
    layerkit("check", target)

    file.write_text(file.read_text().replace("numpy.sin(x)\n", "numpy.tanh(x)\n"))
    report = layerkit("check", target, "-k", "gradients", status=1).stdout
    assert f"To derive a backward from forward: layerkit derive '{target}'" in report
    assert "add --force" in layerkit("derive", target, "--write", status=2).stderr
    assert "tanh" in layerkit("derive", target, "--write", "--force").stdout


def test_a_refusal_leaves_the_file_alone(layerkit, tmp_path):
    result = layerkit("derive", "my layers.py:Scan", "--write", status=1)
    assert "line 19" in result.stderr
    assert (result.stdout, (tmp_path / "my layers.py").read_text()) == ("", LAYERS)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["my layers.py:Scam"], "Did you mean Scan?"),
        (["my layers.py", "--force"], "--force goes with --write"),
        (["activations"], "has several Functions"),
        (["LayerNorm"], "takes an lk.Function"),
    ],
)
def test_a_wrong_call_names_its_fix(layerkit, arguments, message):
    assert message in layerkit("derive", *arguments, status=2).stderr
