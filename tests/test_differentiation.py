"""``lk.grad`` with ``create_graph=True``."""

import subprocess
import sys

import numpy as np
import pytest

import layerkit as lk
from layerkit import functions as F
from layerkit import links as L
from layerkit.checks.examples import build
from layerkit.errors import GraphError
from tests.plugins.cases import bundled

ENTRIES = bundled()


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


def test_derivatives_of_any_order():
    x = lk.Variable(normal(5))
    y = F.exp(2 * x) + x**4
    for order, polynomial in enumerate([4 * x.data**3, 12 * x.data**2, 24 * x.data, 24, 0], 1):
        (y,) = lk.grad(y.sum(), x, create_graph=True)
        np.testing.assert_allclose(y.data, 2**order * np.exp(2 * x.data) + polynomial)
    assert x.grad is None


OPERATORS = {
    "arithmetic": lambda a, b: (a + b) * (a - b) / -b,
    "power": lambda a, b: (a * a + 1) ** b + a**3,
    "matmul": lambda a, b: (a @ b) * (a @ a.T @ a @ b),
    "shapes": lambda a, b: (a.reshape(3, 2).transpose() * b) ** 2,
    "reductions": lambda a, b: (a * a).sum(0) * (a * b).mean() * a.mean(0, keepdims=True),
    "index": lambda a, b: a[[0, 0, 1]] ** 2 * b[::-1].astype(np.float64) ** 2,
}


@pytest.mark.parametrize("name", OPERATORS)
def test_the_operators_have_second_derivatives(name):
    lk.check_gradients(OPERATORS[name], normal(2, 3), normal(3, seed=1), order=2)


@pytest.mark.slow
@pytest.mark.parametrize("name", ENTRIES)
def test_every_bundled_layer_has_second_derivatives(name):
    for example in build(ENTRIES[name].layer, ENTRIES[name].examples, 0, 0):
        lk.check_gradients(example, order=2)


def test_a_single_variable_and_a_scalar_need_no_lists():
    x = lk.Variable(normal(2, 3))
    (gx,) = lk.grad((x**2).sum(), x)
    np.testing.assert_allclose(gx, 2 * x.data)
    for upstream in (np.full((2, 3), 2.0), [np.full((2, 3), 2.0)], [[2, 2, 2], [2, 2, 2]]):
        np.testing.assert_allclose(lk.grad(x**2, x, upstream)[0], 4 * x.data)


def test_a_computed_variable_is_an_input_and_its_sources_get_the_penalty():
    w = lk.Variable(normal(3))
    hidden = 2 * w
    (slope,) = lk.grad((hidden**3).sum(), hidden, create_graph=True)
    slope.sum().backward()
    np.testing.assert_allclose(w.grad, 24 * w.data)


def test_the_upstream_gradient_is_differentiated_too():
    x, u = lk.Variable(normal(3)), lk.Variable(normal(3, seed=1))
    (gx,) = lk.grad(F.tanh(x), x, u, create_graph=True)
    gx.sum().backward()
    np.testing.assert_allclose(u.grad, 1 - np.tanh(x.data) ** 2)


def test_an_input_that_nothing_reaches_gets_none():
    x, other = lk.Variable(normal(3)), lk.Variable(normal(3))
    assert lk.grad((x * x).sum(), [x, other], create_graph=True)[1] is None


def test_float32_stays_float32():
    x = lk.Variable(normal(2, 3).astype(np.float32))
    (gx,) = lk.grad(F.gelu(x).sum(), x, create_graph=True)
    (second,) = lk.grad(gx.sum(), x, create_graph=True)
    assert gx.dtype == second.dtype == np.float32


def test_the_errors_point_to_the_flag():
    x = lk.Variable(normal(3))
    y = (x**2).sum()
    (gx,) = lk.grad(y, x)
    with pytest.raises(GraphError, match="create_graph=True"):
        y.backward()
    with pytest.raises(GraphError, match="freed"):
        lk.grad(y, x, create_graph=True)
    with pytest.raises(GraphError, match="create_graph=True"):
        lk.grad([gx.sum()], [x])


def test_a_step_between_the_two_backward_passes_is_refused():
    layer, x = L.Linear(3, 1), lk.Variable(normal(2, 3).astype(np.float32))
    (gx,) = lk.grad(layer(x).sum(), x, create_graph=True)
    layer.weight.assign(np.zeros((1, 3)))
    with pytest.raises(GraphError, match="changed by"):
        gx.sum().backward()


def test_the_tracer_is_loaded_only_when_it_is_used():
    program = (
        "import sys, layerkit as lk\n"
        "x = lk.Variable([1.0, 2.0])\n"
        "lk.grad((x * x).sum(), x)\n"
        "assert 'layerkit.tracing' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_gradient_penalty_gives_pytorchs_parameter_gradients():
    torch = pytest.importorskip("torch")
    nn = torch.nn
    critic = lk.Sequential(
        *(L.Conv2d(2, 3, 3, padding=1), L.ReLU(), L.AvgPool2d(2), L.Flatten()),
        *(L.Linear(12, 6), L.LayerNorm(6), L.GELU(), L.Linear(6, 1)),
    ).astype(np.float64)
    twin = nn.Sequential(
        *(nn.Conv2d(2, 3, 3, padding=1), nn.ReLU(), nn.AvgPool2d(2), nn.Flatten()),
        *(nn.Linear(12, 6), nn.LayerNorm(6), nn.GELU(), nn.Linear(6, 1)),
    ).double()
    twin.load_state_dict({k: torch.tensor(v) for k, v in critic.state_dict().items()})
    images = normal(4, 2, 4, 4)

    x = lk.Variable(images)
    (slope,) = lk.grad(critic(x).sum(), x, create_graph=True)
    penalty = ((F.sqrt((slope**2).sum((1, 2, 3))) - 1) ** 2).mean()
    (critic(x).mean() + 10 * penalty).backward()

    x = torch.tensor(images, requires_grad=True)
    (slope,) = torch.autograd.grad(twin(x).sum(), x, create_graph=True)
    penalty = ((slope.flatten(1).norm(dim=1) - 1) ** 2).mean()
    (twin(x).mean() + 10 * penalty).backward()

    for name, parameter in critic.named_parameters():
        wanted = twin.get_parameter(name).grad.numpy()
        np.testing.assert_allclose(parameter.grad, wanted, rtol=1e-9, atol=1e-11)
