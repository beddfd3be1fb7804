"""Score comparisons with a fixed tolerance: ``python -m tests.field_cases.peers second_rewrites``.

Each compares a layer's outputs with its reference's in the example's dtype, as a unit test does. It
does so at the example alone, and then also at three inputs that a careful tester would add.
"""

import copy
import importlib
import sys
import warnings
from collections import Counter

import numpy as np
import torch

import layerkit as lk

from .score import built

CHANGES = [lambda x: x, lambda x: x * 1e-3, lambda x: x * 30, lambda x: x + 1e3]


def assert_close(got, wanted):
    try:
        torch.testing.assert_close(got, wanted, equal_nan=True)
    except AssertionError:
        return False
    return True


def allclose(got, wanted):
    return got.shape == wanted.shape and torch.allclose(got, wanted, 1e-2, 1e-2, equal_nan=True)


def as_tensor(y):
    if torch.is_tensor(y):
        return y.detach()
    array = np.array(y.data if isinstance(y, lk.Variable) else y)
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.astype(np.float32)).bfloat16()
    return torch.from_numpy(array)


def outputs(function, inputs):
    torch.manual_seed(0)
    lk.seed(0)
    result = function(*inputs)
    return [as_tensor(y) for y in (result if isinstance(result, tuple | list) else [result])]


def agrees(compare, layer, reference, inputs):
    """The reference is rounded to the layer's dtype, and counts only where it is finite."""
    try:
        got, wanted = outputs(layer, inputs), outputs(reference, inputs)
    except ValueError:  # a refusal
        return True
    if not all(y.isfinite().all() for y in wanted):
        return True
    return all(compare(y, z.to(y.dtype)) for y, z in zip(got, wanted, strict=True))


def passes(compare, changes, pair, make):
    layer, (first, *others) = built(pair, make, 0)
    reference = pair.options["reference"]
    if isinstance(reference, torch.nn.Module):
        reference = copy.deepcopy(reference)
        reference.load_state_dict(layer.state_dict())
    changes = changes if as_tensor(first).is_floating_point() else changes[:1]
    return all(agrees(compare, layer, reference, [change(first), *others]) for change in changes)


def main(name):
    warnings.simplefilter("ignore")
    pairs = importlib.import_module(f"{__package__}.{name}").PAIRS
    pairs = [pair for pair in pairs if "reference" in pair.options and pair.wrong]
    for compare in (assert_close, allclose):
        for changes in (CHANGES[:1], CHANGES):
            counts = Counter()
            for pair in pairs:
                is_clean = passes(compare, changes, pair, pair.right)
                counts["right"] += is_clean
                counts["found"] += is_clean and not passes(compare, changes, pair, pair.wrong)
            print(
                f"{compare.__name__} at {len(changes)} inputs: of {len(pairs)} pairs, "
                f"{counts['found']} faults found and {counts['right']} right layers passed"
            )


if __name__ == "__main__":
    main(sys.argv[1])
