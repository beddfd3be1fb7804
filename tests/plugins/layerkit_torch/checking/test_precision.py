import subprocess
import sys

import pytest

pytest.importorskip("torch")

# In a process of its own, since no switch leads back to PyTorch's first state.
CHECK = """
import torch, layerkit as lk
from torch.backends import cuda, cudnn

def allows_tf32():
    return tuple(op.fp32_precision == "tf32" for op in (cudnn.conv, cudnn.rnn, cuda.matmul))

def layer(x):
    assert not any(allows_tf32())
    return x.sin()

{setting}
before = allows_tf32()
assert any(before)
lk.check_gradients(layer, torch.randn(3))
assert allows_tf32() == before
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    "setting",
    [
        "torch.set_float32_matmul_precision('medium')",
        "cuda.matmul.fp32_precision, cudnn.rnn.fp32_precision = 'tf32', 'ieee'",
        "torch.backends.disable_global_flags()",
    ],
)
def test_tf32_is_off_during_a_check_and_as_it_was_afterwards(setting):
    command = [sys.executable, "-c", CHECK.format(setting=setting)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=200)
    assert result.returncode == 0, result.stderr
