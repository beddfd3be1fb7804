"""A link as ``(apply, params)``."""

import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose

import layerkit as lk
import layerkit_jax
from layerkit import functions as F
from layerkit import links as L

jax = pytest.importorskip("jax")

to_jax = layerkit_jax.to_jax
X = np.random.default_rng(0).standard_normal((6, 4), np.float32)


def gradients(apply, params, *inputs):
    return jax.jit(jax.grad(lambda params: (apply(params, *inputs) ** 2).sum()))(params)


def assert_own_gradients(found, link, *inputs):
    link.zero_grad()
    (link(*inputs) ** 2).sum().backward()
    expected = {name: p.grad for name, p in link.named_parameters() if p.requires_grad}
    assert found.keys() == expected.keys()
    for name, array in expected.items():
        assert_allclose(found[name], array, 1e-4, 1e-5, strict=True)


def test_per_sample_gradients_with_integer_inputs():
    link = lk.Sequential(L.Embedding(5, 4), F.tanh, L.Linear(4, 3))
    (apply, params), tokens = to_jax(link), np.array([[0, 3], [4, 4]])
    found = jax.vmap(lambda row: gradients(apply, params, row))(tokens)
    for i, row in enumerate(tokens):
        assert_own_gradients({name: g[i] for name, g in found.items()}, link, row)


def test_a_tied_parameter_stands_once_and_a_frozen_one_not_at_all():
    link = lk.Sequential(L.Linear(4, 4), L.Linear(4, 4))
    link[1].weight = link[0].weight
    link[0].bias.requires_grad = False
    apply, params = to_jax(link)
    assert list(params) == ["0.weight", "1.bias"]
    assert_own_gradients(gradients(apply, params, X), link, X)


def test_calls_share_the_frozen_parameters():
    seen = []

    class Watched(L.Linear):
        def forward(self, x):
            seen.append(self.weight.data)
            return super().forward(x)

    link = Watched(4, 3)
    link.weight.requires_grad = False
    apply, params = to_jax(link)
    apply(params, X), apply(params, X)
    assert np.shares_memory(*seen)
    assert link.weight.data.flags.writeable


def test_apply_follows_its_params_and_not_the_link():
    link = L.Linear(4, 3, initial_weight=1)
    apply, params = to_jax(link)
    link.weight.assign(np.zeros((3, 4)))
    moved = {"weight": 2 * params["weight"], "bias": params["bias"] + 1}
    assert_allclose(apply(moved, X), 2 * X @ np.ones((4, 3)) + 1, 1e-5, 1e-6)
    link.load_state_dict(moved)
    assert_allclose(link(X).data, apply(moved, X))


def test_a_parameter_may_be_a_numpy_scalar():
    class Scale(lk.Link):
        def __init__(self):
            super().__init__()
            self.factor = lk.Parameter(np.float32(1))

        def forward(self, x):
            return self.factor * x

    assert_allclose(to_jax(Scale())[0]({"factor": np.float32(3)}, X), 3 * X)


def test_batch_norms_statistics_come_back_once_for_each_step():
    link = lk.Sequential(L.Linear(4, 3), L.BatchNorm1d(3))
    (apply, params), buffers = to_jax(link), jax.tree.map(np.array, dict(link.named_buffers()))

    def loss(params, buffers, x):
        y, buffers = apply(params, x, buffers=buffers)
        return (y**2).sum(), buffers

    step = jax.jit(jax.grad(loss, has_aux=True))
    for x in (X, 2 * X):
        found, buffers = step(params, buffers, x)
        assert_own_gradients(found, link, x)
    assert buffers["1.num_batches_tracked"] == 2
    for name, array in link.named_buffers():
        assert_allclose(buffers[name], array, 1e-5)


def test_dropped_statistics_get_a_warning_and_evaluation_mode_none(recwarn):
    link = L.BatchNorm1d(4)
    apply, params = to_jax(link)
    with pytest.warns(UserWarning, match="running_mean.*Pass buffers="):
        apply(params, X)
    assert not link.running_mean.any()
    assert_allclose(to_jax(link.eval())[0](params, X), link(X).data)
    assert not recwarn


def test_a_links_dropout_takes_a_key():
    apply, params = to_jax(L.Dropout())
    first, again, other = (apply(params, X, key=jax.random.key(seed)) for seed in (0, 0, 1))
    assert (first == again).all()
    assert (first != other).any()


def test_a_parameter_behind_a_closure_is_refused():
    inner = L.Linear(4, 3)
    link = lk.Sequential(inner, lambda y: y + inner.bias)
    apply, params = to_jax(link)
    with pytest.raises(lk.errors.LinkError, match=r"'0\.bias' through a closure"):
        apply(params, X)


def test_a_wrong_use_names_the_fix():
    link = L.Linear(4, 3)
    apply, params = to_jax(link)
    with pytest.raises(lk.InputError, match="the dict that to_jax returned"):
        apply({"weight": params["weight"].T, "bias": params["bias"]}, X)
    with pytest.raises(lk.InputError, match="named_buffers"):
        apply(params, X, buffers={"mean": X})
    with pytest.raises(lk.errors.LinkError, match="lazy"):
        to_jax(L.Linear(None, 3))
    link.lock = threading.Lock()
    with pytest.raises(lk.errors.LinkError, match="outside the link"):
        to_jax(link)
