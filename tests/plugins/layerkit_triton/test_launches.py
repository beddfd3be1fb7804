"""Real kernels, in the interpreter. It is chosen as Triton is imported, so each needs a command."""

import importlib.util
import shutil
import sys
from pathlib import Path

import pytest

from tests.checks.collect.files import checked, layers_in, run_program, verdicts, write
from tests.environments import run

if not importlib.util.find_spec("triton"):
    pytest.skip("needs Triton", allow_module_level=True)

pytestmark = pytest.mark.slow

KERNELS = Path(__file__).with_name("kernels.py")
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}


@pytest.fixture(autouse=True)
def _beside_the_kernels(tmp_path, monkeypatch):
    shutil.copy(KERNELS, tmp_path)
    monkeypatch.chdir(tmp_path)


def messages(layer):
    return "\n".join(finding["message"] for finding in layer["findings"])


def line_of(text):
    lines = KERNELS.read_text().splitlines()
    return next(number for number, line in enumerate(lines, 1) if line.endswith(text))


def test_each_kernel_gets_its_verdict():
    layers = checked("kernels.py", "-k", "gradients", status=1, env=NO_GPU)
    assert verdicts(layers) == {
        **dict.fromkeys(["LayerNorm", "Double", "WithLibdevice", "ReusesUpstream"], "pass"),
        **dict.fromkeys(["LoadsTooMuch", "StoresTooMuch"], "pass"),  # at this one length
        **dict.fromkeys(["WithBessel", "InBfloat16"], "inconclusive"),
        "Wrong": "fail",
    }
    assert "lacks libdevice.j0" in messages(layers["WithBessel"])
    assert "bfloat16" in messages(layers["InBfloat16"])


@pytest.mark.parametrize(
    ("name", "access", "line"),
    [
        ("LoadsTooMuch", "reads past the end of x_ptr", "tl.load(x_ptr + offsets), offsets < n)"),
        ("StoresTooMuch", "writes past the end of y_ptr", "(x_ptr + offsets, offsets < n))"),
    ],
)
def test_an_access_outside_the_arguments_fails_with_its_line_and_length(name, access, line):
    layer = checked(f"kernels.py:{name}", "-k", "lengths", status=1, env=NO_GPU)[name]
    assert f"{access}, which has 3 elements" in messages(layer)
    assert f"kernels.py:{line_of(line)} " in messages(layer)


def test_a_waived_write_leaves_the_gradients_checked():
    options = ["-k", "no-writes", "-k", "gradients"]
    (layer,) = checked("kernels.py:ReusesUpstream", *options, status=1, env=NO_GPU).values()
    assert [finding["check"] for finding in layer["findings"]] == ["no-writes"]

    table = '[tool.layerkit.layers."kernels.{}"]\nwaive.no-writes = "it saves memory"\n'
    write("pyproject.toml", table.format("ReusesUpstream"), table.format("Wrong"))
    targets = ["kernels.py:ReusesUpstream", "kernels.py:Wrong"]
    layers = checked(*targets, *options, status=1, env=NO_GPU)
    assert verdicts(layers) == {"ReusesUpstream": "pass", "Wrong": "fail"}


def test_a_layer_norm_passes_the_whole_contract():
    (layer,) = checked("kernels.py:LayerNorm", env=NO_GPU).values()
    assert (layer["verdict"], layer["notes"]) == ("pass", [])


@pytest.mark.parametrize(
    ("name", "length", "verb"),
    [("StoresTooMuch", 5, "writes"), ("LoadsTooMuch", 5, "reads"), ("LoadsTooMuch", 1000, "reads")],
    ids=["backward", "forward", "forward-large"],
)
def test_a_program_with_an_overrun_reaches_its_end_and_its_layer_fails(name, length, verb):
    source = f"{name}.apply(torch.randn({length}, requires_grad=True)).sum().backward()\n"
    write("train.py", "from kernels import *\n", source, "print('done')\n")
    result = run_program("--json", "-k", "full-size", "train.py", status=1, env=NO_GPU)
    assert "done" in result.stderr.split()
    assert f"{verb} past the end" in messages(layers_in(result.stdout)[name])


def test_a_lock_outside_the_arguments_is_dropped_in_the_program_and_fails_its_layer():
    source = """
    @triton.jit
    def lock(locks_ptr, index):
        tl.atomic_cas(locks_ptr + index, 0, 1)

    class Locks(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            lock[(1,)](torch.zeros(2, dtype=torch.int32), 2)
            return 2 * x

        backward = staticmethod(lambda ctx, gy: 2 * gy)

    locks = torch.zeros(2, dtype=torch.int32)
    lock[(1,)](locks, 1)
    lock[(1,)](locks, 2**40)
    print(locks.tolist())
    Locks.apply(torch.randn(5, requires_grad=True)).sum().backward()
    """
    write("train.py", "from kernels import *\n", source)
    result = run_program("--json", "train.py", status=1, env=NO_GPU)
    assert "[0, 1]" in result.stderr
    message = messages(layers_in(result.stdout)["Locks"])
    assert "writes past the end of locks_ptr, which has 2 elements" in message


def test_in_python_a_kernel_that_was_defined_for_a_gpu_is_inconclusive():
    source = "print(lk.check_gradients(Double, torch.randn(8), raises=False))\n"
    write("test.py", "from kernels import *\n", source)
    assert "Set TRITON_INTERPRET=1" in run(sys.executable, "test.py", env=NO_GPU).stdout
    interpreted = run(sys.executable, "test.py", env=NO_GPU | {"TRITON_INTERPRET": "1"})
    assert "pass" in interpreted.stdout.lower()


@pytest.mark.gpu
def test_with_a_gpu_the_kernels_run_on_it():
    if not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("PyTorch finds no GPU")
    targets = [f"kernels.py:{name}" for name in ("LayerNorm", "InBfloat16", "Wrong")]
    layers = checked(*targets, "-k", "gradients", status=1)
    assert verdicts(layers) == {"LayerNorm": "pass", "InBfloat16": "pass", "Wrong": "fail"}
