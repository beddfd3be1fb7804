import numpy as np
import pytest

import layerkit as lk
from layerkit import functions as F
from tests.checks.twins import function

normal = np.random.default_rng(0).standard_normal
X = normal((4, 3))
WRONG = function(lambda _, x: x * x, lambda _, x, gy: x * gy)


def scaled_without_a_graph(x):
    with lk.no_grad():
        scale = (x * x).sum()
    return x / scale


@pytest.mark.parametrize(
    "layer",
    [
        lambda x: x + (np.round(x.data) - x).detach(),
        lambda x: x * F.tanh(x.detach() * 2),
        lambda x: (x * x, x.sum().detach()),
        scaled_without_a_graph,
    ],
)
def test_a_deliberate_stop_passes_with_a_note(layer):
    (note,) = lk.check_layer(layer, X).notes
    assert note.check == "stop-gradient"
    assert "test_stops.py" in note.location


def test_a_stop_that_changes_no_gradient_gets_no_note():
    assert lk.check_layer(lambda x: F.softmax(x - x.sum().detach()), X).notes == []


@pytest.mark.parametrize(
    ("layer", "wrong"),
    [
        (lambda x, w: x * x.data + w, [0]),
        (lambda x, w: x * np.exp(x.detach().data) + w, [0]),
        (lambda x, w: x * w.detach(), [1]),
        (lambda x, w: x * x.detach() + WRONG(w), [1]),
    ],
)
def test_any_other_cut_and_a_mistake_beside_a_stop_still_fail(layer, wrong):
    assert lk.check_gradients(layer, X, X + 1, raises=False).wrong == wrong
