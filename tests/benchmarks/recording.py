"""What recording costs a program, and how long its layers then take to check."""

import tempfile
from pathlib import Path

import layerkit as lk
from tests.benchmarks import layers
from tests.benchmarks.programs import python
from tests.benchmarks.worker import ROOT

LAYER_NORM = """
import sys, torch

class LayerNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, gain):
        ctx.save_for_backward(x, gain)
        return torch.nn.functional.layer_norm(x, gain.shape, gain)

    @staticmethod
    def backward(ctx, gy):
        x, gain = ctx.saved_tensors
        scale = (x.var(-1, correction=0, keepdim=True) + 1e-5).rsqrt()
        normed, g = (x - x.mean(-1, keepdim=True)) * scale, gy * gain
        gx = scale * (g - g.mean(-1, keepdim=True) - normed * (g * normed).mean(-1, keepdim=True))
        return gx, (gy * normed).reshape(-1, len(gain)).sum(0)

x, gain = torch.randn(8, 512, int(sys.argv[1])), torch.randn(int(sys.argv[1]))
LayerNorm.apply(x.requires_grad_(), gain.requires_grad_()).sum().backward()
"""


def recorded(step):
    def steps():
        with lk.capture():
            while True:
                yield step()

    running = steps()  # the block stays open from one step to the next
    return lambda: next(running)


def call(framework):
    return recorded(getattr(layers, f"call_in_{framework}")())


def large_call(width):
    def run():
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "train.py").write_text(LAYER_NORM)
            return python("-m", "layerkit", "run", Path(folder, "train.py"), width)

    return run


def triton_contract():
    kernels = ROOT / "tests" / "plugins" / "layerkit_triton" / "kernels.py"
    return lambda: python("-m", "layerkit", "check", f"{kernels}:LayerNorm")
