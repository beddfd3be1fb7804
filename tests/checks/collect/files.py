"""Files of layers, and the commands on them in a process of their own."""

import json
import sys
import textwrap
from pathlib import Path

from tests.environments import layerkit, run

SINE = """
import atexit, ctypes, os, subprocess, sys, time
from pathlib import Path

import numpy as np
import layerkit as lk

class Sine(lk.Function):
    signature = "x: batch n"

    def forward(self, inputs):
        return np.sin(inputs[0])

    def backward(self, inputs, grad_outputs):
        return grad_outputs[0] * np.cos(inputs[0])
"""
WRONG = """
class Wrong(Sine):
    def backward(self, inputs, grad_outputs):
        return -super().backward(inputs, grad_outputs)
"""
#: After those, ``use(Sine)`` is a step of training.
USE = """
def use(layer, shape=(4, 3)):
    x = lk.Variable(np.random.default_rng(0).standard_normal(shape))
    layer()(x).sum().backward()
"""

#: The command, in a program that has a second thread. Its workers are spawned, as on Windows.
_WITH_A_THREAD = """
import threading, time
from layerkit.cli import main
threading.Thread(target=time.sleep, args=[1000], daemon=True).start()
main()
"""


def write(path, *parts):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text("".join(map(textwrap.dedent, parts)), "utf-8")
    return path


def check(*arguments, status=0, spawned=False, **options):
    if spawned:
        return run(sys.executable, "-c", _WITH_A_THREAD, "check", *arguments, status=status)
    return layerkit("check", *arguments, status=status, **options)


def layers_in(output):
    """Return the layers of a JSON report, by name."""
    return {layer["name"]: layer for layer in json.loads(output)["layers"]}


def checked(*arguments, **options):
    return layers_in(check(*arguments, "--json", **options).stdout)


def verdicts(layers):
    return {name: layer["verdict"] for name, layer in layers.items()}


def run_program(*arguments, status=0, **options):
    """Run ``layerkit run``, with just the check of the gradients at each call."""
    return layerkit("run", "-k", "gradients", *arguments, status=status, **options)
