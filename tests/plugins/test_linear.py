import numpy as np
import pytest

import layerkit as lk
from layerkit import functions as F
from layerkit import links as L
from layerkit_linear import Linear, LinearFunction


@pytest.mark.parametrize("layer", [LinearFunction, Linear])
def test_keeps_the_contract(layer):
    assert lk.check_layer(layer).verdict == "pass"


def test_matches_a_worked_example():
    link = L.Linear(2, 3, initial_weight=[[1, 2], [3, 4], [5, 6]], initial_bias=10)
    x = lk.Variable([[1.0, -1.0], [2.0, 0.0]])
    y = link(x)
    y.backward([[1, 0, 0], [0, 1, 2]])
    assert y.data.tolist() == [[9, 9, 9], [12, 16, 20]]
    assert x.grad.tolist() == [[1, 2], [13, 16]]
    assert link.weight.grad.tolist() == [[1, -1], [2, 0], [4, 0]]
    assert link.bias.grad.tolist() == [1, 1, 2]


@pytest.mark.parametrize("batch", [(), (0,), (5,), (2, 5)])
def test_maps_the_last_axis(batch):
    assert F.linear(np.ones((*batch, 4)), np.ones((3, 4))).shape == (*batch, 3)


def test_computes_only_the_gradients_that_are_needed():
    function = LinearFunction()
    function.needs_grad = (False, True, False)
    grads = function.backward((np.ones((5, 4)), np.ones((3, 4)), np.ones(3)), (np.ones((5, 3)),))
    assert [grad is not None for grad in grads] == [False, True, False]


def test_starts_with_a_scaled_normal_weight_and_no_offset():
    link = L.Linear(400, 100, wscale=4)
    assert link.weight.data.std() == pytest.approx(np.sqrt(4 / 400), rel=0.02)
    assert link.weight.dtype == link.bias.dtype == np.float32
    assert not link.bias.data.any()


@pytest.mark.parametrize("start", [3, np.full((1, 2), 3), lk.initializers.Constant(3)])
def test_wscale_applies_to_any_initial_weight(start):
    assert L.Linear(2, 1, initial_weight=start, wscale=4).weight.data.tolist() == [[6, 6]]


def test_takes_its_size_from_the_first_input():
    link = L.Linear(None, 3, bias=False, n_batch_axes=1)
    assert link(np.ones((5, 2, 4))).shape == (5, 3)
    assert {name: p.shape for name, p in link.named_parameters()} == {"weight": (3, 8)}


@pytest.mark.parametrize(
    ("mistake", "error", "advice"),
    [
        (lambda: L.Linear(4, 3, bias=0), TypeError, "initial_bias=0"),
        (lambda: L.Linear(4, 3, bias=False, initial_bias=1), TypeError, "bias=False"),
        (lambda: L.Linear(4, 3, initial_weight=np.ones((4, 3))), lk.InputError, r"\(3, 4\)"),
        (lambda: L.Linear(8, 3)(np.ones((5, 2, 4))), lk.InputError, "n_batch_axes=1"),
        (lambda: L.Linear(8, 3)(np.ones((5, 7))), lk.InputError, "axis 'in'"),
    ],
)
def test_names_the_mistake(mistake, error, advice):
    with pytest.raises(error, match=advice):
        mistake()
