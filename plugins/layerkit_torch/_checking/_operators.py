"""What a custom operator tells the compiler, checked by ``torch.library.opcheck``."""

from typing import Any

import numpy as np
import torch

import layerkit as lk
from layerkit.backends import Problem

from ._layer import TorchLayer
from ._randomness import seeded

__tracebackhide__ = True  # a report shows the layer's own lines


def schema(layer: Any, rng: np.random.Generator) -> Problem | None:
    """Each operator writes into, and returns, only those arguments that its schema names."""
    message = (
        "the schema of {name} does not say what it does\n"
        "Fix: list each argument that it writes into in mutates_args, and return no view of one."
    )
    return _opcheck(layer, "test_schema", "kernel", message)


def fake_kernel(layer: Any, rng: np.random.Generator) -> Problem | None:
    """Each fake kernel gives the shapes, dtypes and strides that the real one does."""
    message = (
        "the fake kernel of {name} does not describe its real outputs\n"
        "torch.compile relies on it. Fix: return the real shapes, dtypes and strides."
    )
    return _opcheck(layer, "test_faketensor", "fake kernel", message)


def _opcheck(layer: TorchLayer, test: str, part: str, message: str) -> Problem | None:
    """Run one of opcheck's tests on a call of each operator that has this ``part``."""
    calls = {call.rule.name: call for call in layer.rule_calls() if part in call.rule.others}
    if not calls:
        raise lk.SkipCheck(f"no custom operator has a {part}")
    for name, call in calls.items():
        example = call.as_example()
        with seeded(layer.seed):
            results: Any = torch.library.opcheck(
                example.layer,
                example.inputs,
                example.kwargs,
                test_utils=test,
                raise_exception=False,
            )
        if isinstance(error := results[test], Exception):
            error = error.with_traceback(None)  # its frames are all PyTorch's
            return Problem(message.format(name=name), call.rule, error, part=part)
    return None
