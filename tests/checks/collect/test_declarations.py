"""``[tool.layerkit.layers]`` in pyproject.toml."""

import re
import textwrap
from pathlib import Path

import pytest

from layerkit.checks.collect import declarations
from layerkit.errors import InputError
from tests.checks.collect.files import SINE, USE, WRONG, check, checked, run_program, write

ROUND = """
class Round(lk.Function):
    signature = "x: batch n"

    def forward(self, inputs):
        return np.round(inputs[0])

    def backward(self, inputs, grad_outputs):
        return grad_outputs[0]

def identity(x):
    return x
"""
TABLE = '[tool.layerkit.layers."train.Round"]\n'


@pytest.mark.slow
def test_the_lines_that_a_deliberate_failure_prints_can_be_pasted():
    write("train.py", SINE, ROUND, USE, "use(Round), use(Sine)\n")
    output = run_program("train.py", status=1).stdout
    lines = textwrap.dedent(re.search(r"pyproject.toml:\n((?: {6}.*\n)+)", output)[1])
    assert lines.startswith(TABLE)
    write("pyproject.toml", lines)
    assert "waived gradients: a straight-through" in run_program("train.py").stdout


@pytest.mark.parametrize("command", [check, pytest.param(run_program, marks=pytest.mark.slow)])
def test_both_commands_take_a_surrogate_from_a_file_with_a_bom_and_crlf(command):
    write("train.py", SINE, ROUND, USE, "use(Round)\n")
    table = f'{TABLE}surrogate = "train:identity"\n'
    Path("pyproject.toml").write_text(table, "utf-8-sig", newline="\r\n")
    assert re.search(r"Round +pass", command("-k", "gradients", "train.py").stdout)


@pytest.mark.slow
def test_a_key_applies_to_its_layer_alone():
    write("pkg/__init__.py", "from .layers import Wrong\n")
    write("pkg/layers.py", SINE, WRONG, "class Too(Wrong): pass\n")
    write("pyproject.toml", '[tool.layerkit.layers."pkg.Wrong"]\nwaive.gradients = "meant"\n')
    layers = checked("pkg/layers.py", "-k", "gradients", status=1)
    statuses = {name: layer["checks"][0]["status"] for name, layer in layers.items()}
    assert statuses == {"Sine": "pass", "Wrong": "waived", "Too": "fail"}


@pytest.mark.slow
@pytest.mark.parametrize("command", [check, run_program])
def test_a_key_that_matches_nothing_is_reported(command):
    write("train.py", SINE, USE, "use(Sine)\n")
    write("pyproject.toml", '[tool.layerkit.layers."train.Sin"]\naccuracy = 1e-3\n')
    warning = '"train.Sin"] matches no layer of this run. Did you mean "train.Sine"?'
    assert warning in command("-k", "gradients", "train.py").stderr


@pytest.mark.slow
def test_a_wrong_table_stops_the_command_before_the_program_runs():
    write("train.py", "open('ran', 'w')\n")
    write("pyproject.toml", f"{TABLE}acuracy = 1e-3\n")
    assert "Did you mean accuracy?" in run_program("train.py", status=2).stderr
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (f"{TABLE}tolerance = 1", "tolerance is no setting"),
        ("[tool.layerkit.layers.train.Round]\norder = 2", 'in quotes: "train.Round"'),
        (f'{TABLE}surrogate = "identity"', '"module:name"'),
        (f'{TABLE}waive = ["ties"]', "each waiver needs a reason"),
        (f'{TABLE}waive.ties = ""', "each waiver needs a reason"),
        (f"{TABLE}accuracy = 5", "accuracy"),
        (f"{TABLE}order = 3", "order"),
        (f'{TABLE}clips_gradient = "yes"', "true or false"),
        ("[tool.layerkit]\nlayers = 3", "write each layer as a table"),
    ],
)
def test_a_wrong_setting_is_refused_with_its_fix(table, message):
    with pytest.raises(InputError, match=re.escape(message)):
        declarations.read(Path(write("pyproject.toml", table)))


def test_a_function_that_cannot_be_imported_is_named():
    options = declarations.options_for(["a.B"], {"a.B": {"reference": "math:sine"}})
    with pytest.raises(InputError, match='reference = "math:sine"'):
        options()
