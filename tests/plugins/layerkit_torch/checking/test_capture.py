import pytest

import layerkit as lk
from tests.checks.collect.files import layers_in, run_program, verdicts, write
from tests.environments import layerkit
from tests.plugins.layerkit_torch.checking.layers import Averaging, Right, point, torch

BOUND_AT_IMPORT = Averaging.apply


class NewStyle(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(x, gain):
        return x * gain

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(*inputs)

    @staticmethod
    def backward(ctx, gy):
        x, gain = ctx.saved_tensors
        return gy * gain, (gy * x).mean(0)


@torch.library.custom_op("layerkit_capture::gain", mutates_args=())
def operator(x: torch.Tensor, gain: torch.Tensor) -> torch.Tensor:
    return x * gain


operator.register_autograd(NewStyle.backward, setup_context=NewStyle.setup_context)


def checkpointed(is_reentrant):
    checkpoint = torch.utils.checkpoint.checkpoint
    return lambda *args: checkpoint(Averaging.apply, *args, use_reentrant=is_reentrant)


def under_autocast(x, gain):
    with torch.autocast("cpu"):
        return Averaging.apply(x @ torch.eye(4), gain)


def compiled(*args):
    return torch.compile(lambda x, gain: Averaging.apply(x.sin(), gain), backend="aot_eager")(*args)


def gradients(layer):
    torch.manual_seed(0)
    inputs = [tensor.requires_grad_() for tensor in point()]
    layer(*inputs).sum().backward()
    return [tensor.grad.tolist() for tensor in inputs] + [torch.rand(()).item()]


@pytest.mark.parametrize(
    "layer",
    [
        BOUND_AT_IMPORT,
        NewStyle.apply,
        operator,
        torch.ops.layerkit_capture.gain,
        checkpointed(True),
        checkpointed(False),
        under_autocast,
        compiled,
    ],
    ids=["bound", "new", "op", "packet", "reentrant", "checkpoint", "autocast", "compiled"],
)
def test_a_call_is_recorded_once_and_changes_no_result(layer):
    wanted = gradients(layer)
    with lk.capture() as examples:
        assert [gradients(layer) for _ in range(2)] == [wanted, wanted]
    (example,) = examples
    assert lk.check_gradients(example, raises=False).wrong == [1]


def test_an_input_that_needed_no_gradient_is_a_constant():
    x, gain = point()
    with lk.capture() as examples:
        Averaging.apply(x.requires_grad_(), gain)
    assert lk.check_gradients(*examples).verdict == "pass"


def test_pytorchs_own_rules_and_stand_ins_for_tensors_are_left_out():
    module = torch.nn.Linear(4, 2)
    module.register_full_backward_hook(lambda *args: None)  # that adds a Function
    x, gain = point()
    with lk.capture() as examples:
        torch.func.grad(lambda x: NewStyle.apply(x, gain).sum())(x)
        module(x.requires_grad_()).sum().backward()
        Right.apply(x.to("meta"), gain.to("meta"))
    assert examples == []


SCRIPT = """
import os, torch

@torch.library.custom_op("mine::cube", mutates_args=())
def cube(x: torch.Tensor) -> torch.Tensor:
    return x**3

cube.register_autograd(
    lambda ctx, gy: gy * 2 * ctx.saved_tensors[0] ** 2,
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
)

class Exp(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(y := x.exp())
        return y

    @staticmethod
    def backward(ctx, gy):
        return gy * ctx.saved_tensors[0]

Exp.apply(cube(torch.rand(64, 100, requires_grad=True))).sum().backward()
os._exit(0)
"""


@pytest.mark.slow
def test_a_scripts_function_and_operator_outlast_its_process(tmp_path):
    write(tmp_path / "train.py", SCRIPT)
    output = run_program("--json", "--save", ".", "train.py", cwd=tmp_path, status=1).stdout
    assert verdicts(layers_in(output)) == {"mine::cube": "fail", "Exp": "pass"}
    (saved,) = tmp_path.glob("*.calls")
    assert "× 0.6667" in layerkit("check", "-k", "gradients", saved, status=1).stdout
