"""Outputs, gradients and buffers against PyTorch's, for every case in the table."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given, note
from hypothesis import strategies as st

import layerkit as lk
from layerkit import functions as F
from layerkit import links as L
from tests.plugins.cases import CASES, KEYWORDS, Constant, Draw

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")


class Ours:
    def __init__(self, dtype):
        self.dtype = dtype

    def function(self, name):
        return getattr(F, name)

    def link(self, name, call):
        return getattr(L, name)(*call.args, **call.kwargs).astype(self.dtype)

    def keywords(self, kwargs):
        return kwargs

    def wrap(self, array, requires_grad=False):
        return lk.Variable(array) if requires_grad else array

    def read(self, value):
        return np.array(value)


class Theirs(Ours):
    def function(self, name):
        if CASES[name].reference:
            return partial(CASES[name].reference, torch)
        return getattr(torch.nn.functional, name, None) or getattr(torch, name)

    def link(self, name, call):
        dtype = getattr(torch, self.dtype)
        return getattr(torch.nn, name)(*call.args, **self.keywords(call.kwargs)).to(dtype)

    def keywords(self, kwargs):
        return {KEYWORDS.get(word, word): value for word, value in kwargs.items()}

    def wrap(self, array, requires_grad=False):
        return torch.from_numpy(array).requires_grad_(requires_grad)

    def read(self, value):
        return value.detach().numpy().copy()


def run(side, layer, call, step=0):
    """Call and differentiate ``layer``, and return all that can be seen afterwards, by name."""
    leaves, constants = {}, {}

    def convert(value):
        if isinstance(value, Constant):
            made = constants[f"constant {len(constants)}"] = side.wrap(value[0].astype(side.dtype))
        elif isinstance(value, tuple | list):
            made = type(value)(map(convert, value))
        elif isinstance(value, np.ndarray) and value.dtype.kind == "f":
            array = np.array(value * (1 + step), side.dtype)
            made = leaves[f"input {len(leaves)}"] = side.wrap(array, requires_grad=True)
        else:
            made = side.wrap(value) if isinstance(value, np.ndarray) else value
        return made

    args, kwargs = convert(call.args), {key: convert(value) for key, value in call.kwargs.items()}
    result = layer(*args, **side.keywords(kwargs))
    outputs = [y for y in (result if isinstance(result, tuple) else (result,)) if y is not None]
    rng = np.random.default_rng(step)
    terms = [
        (y * side.wrap(np.array(rng.standard_normal(tuple(y.shape)), side.dtype))).sum()
        for y in outputs
        if y.requires_grad
    ]
    if terms:
        sum(terms).backward()
    if hasattr(layer, "state_dict"):
        leaves |= dict(layer.named_parameters())
        constants |= layer.state_dict()
    seen = {f"output {i}": side.read(y) for i, y in enumerate(outputs)}
    seen |= {name: side.read(value) for name, value in constants.items()}
    for name, leaf in leaves.items():
        absent = leaf.grad is None
        seen[f"{name}'s gradient"] = (
            np.zeros_like(side.read(leaf)) if absent else side.read(leaf.grad)
        )
    return seen


def observe(side, name, drawn):
    if not isinstance(drawn, tuple):
        return run(side, side.function(name), drawn)
    constructor, call = drawn
    link, rng = side.link(name, constructor), np.random.default_rng(0)
    state = {}
    for key, value in link.state_dict().items():
        if key != "num_batches_tracked":
            values = rng.uniform(0.5 if key == "running_var" else -1, 1, tuple(value.shape))
            value = side.wrap(values.astype(side.dtype))
        state[key] = value
    link.load_state_dict(state)
    seen = {}
    for step, training in enumerate([True, True, False]):
        link.train(training)
        seen |= {f"{key}, step {step}": a for key, a in run(side, link, call, step).items()}
    return seen


def largest(array):
    return np.abs(array).max(initial=0)


@pytest.mark.parametrize("name", CASES)
@given(data=st.data())
def test_matches_pytorch(name, data):
    drawn = CASES[name].draw(Draw(data.draw))
    note(repr(drawn))
    exact = observe(Theirs("float64"), name, drawn)
    rounded = observe(Theirs("float32"), name, drawn)
    for dtype, expected in [("float64", exact), ("float32", rounded)]:
        got = observe(Ours(dtype), name, drawn)
        assert list(got) == list(expected)
        for key, array in expected.items():
            scale = max(1, largest(array))
            tolerance = 1e-9 * scale
            if dtype == "float32":  # where the problem magnifies rounding, PyTorch's own shows it
                tolerance = 1e-5 * scale + 4 * largest(array - exact[key])
            np.testing.assert_allclose(
                got[key], array, 0, tolerance, equal_nan=False, err_msg=key, strict=True
            )


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("BatchNorm1d", (3,)),
        ("BatchNorm2d", (3,)),
        ("LayerNorm", ((2, 3),)),
        ("RMSNorm", (3,)),
        ("Embedding", (200, 100, 7)),
        ("LSTMCell", (20, 500)),
        ("Conv1d", (8, 2000, 3)),
        ("Conv2d", (8, 2000, 3)),
        ("MultiheadAttention", (64, 4)),
        ("MultiheadAttention", (1500, 4, 0.0, True, True, False, 8, 9)),
    ],
)
def test_starts_and_resets_as_pytorch_does(name, args):
    torch.manual_seed(0)
    link, expected = getattr(L, name)(*args), getattr(torch.nn, name)(*args).state_dict()
    for _ in range(2):
        for key, array in link.state_dict().items():
            theirs = expected[key].numpy()
            assert (array.shape, array.dtype) == (theirs.shape, theirs.dtype)
            shares = [0.05, 0.25, 0.5, 0.75, 0.95]
            gaps = np.quantile(array, shares) - np.quantile(theirs, shares)
            assert largest(gaps) <= 0.15 * theirs.std(), key
        link.load_state_dict({key: array + 1 for key, array in link.state_dict().items()})
        link.reset_parameters()
