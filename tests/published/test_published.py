"""``layerkit run`` on packages that others published, in the versions of requirements.txt."""

import json
from importlib.util import find_spec

import pytest

from tests.checks.collect.files import layers_in, verdicts, write
from tests.environments import layerkit

pytestmark = pytest.mark.slow

START = """
import torch

torch.manual_seed(0)

def normal(*shape):
    return torch.randn(shape, requires_grad=True)
"""


@pytest.fixture
def run_with(tmp_path):
    def run(package, program, *options, status=0):
        if find_spec(package) is None:
            pytest.skip(f"{package} is not installed")
        write(tmp_path / "train.py", START, program)
        arguments = ["run", "--seed", "0", *options, "train.py"]
        return layerkit(*arguments, cwd=tmp_path, status=status).stdout

    return run


def test_a_memory_saving_swish_passes_the_whole_contract(run_with):
    program = """
    from efficientnet_pytorch.utils import MemoryEfficientSwish
    MemoryEfficientSwish()(normal(2, 3, 4, 4)).sum().backward()
    """
    layers = layers_in(run_with("efficientnet_pytorch", program, "--json"))
    assert verdicts(layers) == {"SwishImplementation": "pass"}


def test_sparse_softmaxes_pass_the_whole_contract(run_with):
    program = """
    import entmax
    entmax.sparsemax(normal(3, 5))[:, 0].sum().backward()
    entmax.entmax15(normal(3, 5))[:, 0].sum().backward()
    """
    layers = layers_in(run_with("entmax", program, "--json"))
    assert verdicts(layers) == {"SparsemaxFunction": "pass", "Entmax15Function": "pass"}


def test_a_gradient_reversal_gets_the_lines_that_declare_it(run_with):
    program = """
    from pytorch_revgrad import RevGrad
    RevGrad()(normal(3, 4)).sum().backward()
    """
    output = run_with("pytorch_revgrad", program, "-k", "gradients", status=1)
    assert '[tool.layerkit.layers."pytorch_revgrad.functional.RevGrad"]' in output


def test_a_forward_that_does_not_match_its_backward_is_found(run_with):
    # Backward gives the projection w, which is the gradient of x·w − ‖w‖²/2.
    # Forward returns x·w − ‖w‖.
    program = """
    import torch_struct
    chain = torch_struct.LinearChain(torch_struct.SparseMaxSemiring)
    chain.sum(normal(2, 3, 4, 4)).sum().backward()
    """
    output = run_with("torch_struct", program, "-k", "gradients", "--json", status=1)
    assert verdicts(layers_in(output))["_SimplexProject"] == "fail"

    import torch
    from torch_struct.semirings import SparseMaxSemiring

    x = torch.tensor([0.1, 0.3, 0.2], dtype=torch.float64, requires_grad=True)
    assert not torch.autograd.gradcheck(SparseMaxSemiring.sum, x, raise_exception=False)


def test_ligers_triton_kernels_pass_without_a_gpu(run_with):
    program = """
    from liger_kernel.ops import layer_norm, rms_norm, rope, softmax, swiglu

    angles = torch.randn(1, 3, 4).repeat(1, 1, 2)
    q, k = normal(1, 2, 3, 8), normal(1, 1, 3, 8)
    rms_norm.LigerRMSNormFunction.apply(normal(2, 3, 8), normal(8), 1e-6)
    layer_norm.LigerLayerNormFunction.apply(normal(2, 3, 8), normal(8), normal(8), 1e-6)
    swiglu.LigerSiLUMulFunction.apply(normal(2, 3, 8), normal(2, 3, 8))
    rope.LigerRopeFunction.apply(q, k, angles.cos(), angles.sin())
    softmax.LigerSoftmaxFunction.apply(normal(3, 8))
    """
    report = json.loads(run_with("liger_kernel", program, "-k", "gradients", "--json"))
    assert [layer["verdict"] for layer in report["layers"]] == ["pass"] * 5
