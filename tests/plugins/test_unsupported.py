"""An argument of PyTorch's that a layer lacks is refused, by name and by position."""

import inspect

import numpy as np
import pytest

from layerkit import functions as F
from layerkit import links as L
from tests.plugins.cases import bundled

X, LABELS = np.ones((2, 2)), np.array([0, 1])

#: A layer, every argument that PyTorch has before the unsupported one, and that one.
UNSUPPORTED = [
    (F.relu, (X,), {"inplace": True}),
    (L.ReLU, (), {"inplace": True}),
    (F.dropout, (X, 0.5, True), {"inplace": True}),
    (L.Dropout, (0.5,), {"inplace": True}),
    (F.softmax, (X, 0), {"dtype": np.float32}),
    (F.cross_entropy, (X, LABELS, None), {"size_average": False}),
    (F.binary_cross_entropy_with_logits, (X, X, None), {"size_average": False}),
    (F.var, (X, 0), {"unbiased": False}),
    (F.silu, (X,), {"inplace": True}),
    (F.mse_loss, (X, X), {"size_average": False}),
    (L.BatchNorm2d, (2, 1e-5, 0.1, True, True), {"device": "cuda"}),
    (L.LayerNorm, (2, 1e-5, True, True), {"device": "cuda"}),
    (L.RMSNorm, (2, None, True), {"device": "cuda"}),
    (F.embedding, (LABELS, X, None), {"max_norm": 1.0}),
    (L.Embedding, (2, 2, None), {"max_norm": 1.0}),
    (L.LSTMCell, (2, 2, True), {"device": "cuda"}),
    (F.scaled_dot_product_attention, (X, X, X, None, 0.0, False), {"enable_gqa": True}),
]


@pytest.mark.parametrize(("layer", "before", "unsupported"), UNSUPPORTED)
def test_it_is_refused(layer, before, unsupported):
    layer(*before)
    with pytest.raises(TypeError):
        layer(*before, **unsupported)
    with pytest.raises(TypeError):
        layer(*before, *unsupported.values())


@pytest.mark.parametrize("name", [name for name, e in bundled().items() if e.kind == "link"])
def test_no_link_takes_arguments_that_it_does_not_name(name):
    kinds = {p.kind for p in inspect.signature(getattr(L, name)).parameters.values()}
    assert not kinds & {inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD}
