"""Running one check of forward alone, on layers that need no backward."""

import numpy as np

import layerkit as lk
from tests.checks.twins import only


def outcome(check, layer, *inputs, **options):
    (found,) = only(check, layer, *inputs, **options).outcomes
    return found


def words(found):
    return "\n".join([found.summary, *found.lines])


def forward(function, signature=None):
    """Return a Function that has only this forward."""
    methods = {"forward": lambda self, inputs: function(*inputs), "signature": signature}
    return type("Layer", (lk.Function,), methods)()


def normal(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)
