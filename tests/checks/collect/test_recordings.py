"""``--save`` keeps a failure's calls, and ``layerkit check`` replays them without the program."""

import shlex
from pathlib import Path

import pytest

from tests.checks.collect.files import SINE, USE, WRONG, check, layers_in, run_program, write
from tests.environments import layerkit

TRAINS = "Path('ran').touch()\nuse(Sine)\nuse(Wrong)\n"


def saved_and_reproduce():
    """Run train.py with --save, and return the arguments of its Reproduce line."""
    output = run_program("--json", "--save", "my calls", "train.py", status=1).stdout
    Path("ran").unlink()
    (finding,) = layers_in(output)["Wrong"]["findings"]
    return shlex.split(finding["reproduce"])[1:]


def mend(file):
    Path(file).write_text(Path(file).read_text().replace("return -super()", "return super()"))


@pytest.mark.slow
@pytest.mark.parametrize("home", ["train.py", pytest.param("layers.py", marks=pytest.mark.slow)])
def test_the_reproduce_line_needs_no_run_and_follows_the_source(home):
    write(home, SINE, WRONG, USE, TRAINS if home == "train.py" else "")
    if home != "train.py":
        write("train.py", "from layers import *\n", TRAINS)
    arguments = [*saved_and_reproduce(), "-k", "gradients"]
    assert [file.name for file in Path("my calls").iterdir()] == ["Wrong.calls"]
    assert "FAIL  Wrong: wrong gradient" in layerkit(*arguments, status=1).stdout
    mend(home)
    assert "Wrong  pass" in layerkit(*arguments).stdout
    assert not Path("ran").exists()


@pytest.mark.slow
def test_a_layer_that_cannot_be_stored_is_still_checked():
    source = "import threading\nWrong.lock = threading.local()\n"
    write("train.py", SINE, WRONG, USE, source, TRAINS)
    output = run_program("--save", "saved", "train.py", status=1).stdout
    assert "FAIL  Wrong: wrong gradient" in output
    assert "The calls of Wrong could not be saved" in output
    assert "Reproduce: layerkit run " in output


@pytest.mark.slow
def test_two_layers_of_one_name_get_their_full_names():
    write("a.py", SINE, USE)
    write("b.py", SINE)
    write("train.py", "import a, b\na.use(a.Sine), a.use(b.Sine)\n")
    assert list(layers_in(run_program("--json", "train.py").stdout)) == ["a.Sine", "b.Sine"]


@pytest.mark.slow
def test_another_file_is_refused():
    write("x.calls", "no zip")
    assert "is no file of `layerkit run --save`" in check("x.calls", status=2).stderr
