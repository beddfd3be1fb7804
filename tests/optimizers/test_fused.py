"""``fused=True`` makes the steps that the default does, through the kernel wherever it can."""

import copy
import pickle
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import layerkit as lk
from layerkit import optimizers
from layerkit.optimizers import Adam, _fused
from tests.optimizers.helpers import SETTINGS, step

ADAMS = [
    *(pair for pair in SETTINGS if pair[0] != "SGD"),
    ("Adam", {"weight_decay": 0.1, "decoupled_weight_decay": True, "betas": (0, 0)}),
]


@pytest.fixture
def numba():
    return pytest.importorskip("numba")


@pytest.fixture
def uncompiled():
    _fused._kernel.cache_clear()
    yield
    _fused._kernel.cache_clear()


@pytest.fixture
def plain_updates(monkeypatch):
    """List the optimizer of each update that the kernel does not make."""
    seen, update = [], Adam._update
    monkeypatch.setattr(Adam, "_update", lambda self, *a: seen.append(self) or update(self, *a))
    return seen


def normal(shape, dtype="float32", seed=0):
    return np.asarray(np.random.default_rng(seed).standard_normal(shape), dtype)


def compared(make_data, make_grad, name="Adam", steps=3, **settings):
    """Train a parameter both ways, assert the same result, and return the fused optimizer."""
    results = []
    for fused in (False, True):
        p = lk.Parameter(make_data())
        p.data = make_data()  # in its own layout
        optimizer = getattr(optimizers, name)([p], fused=fused, **settings)
        for count in range(steps):
            p.grad = make_grad(count)
            optimizer.step()
            optimizer.param_groups[0]["lr"] *= 0.9
            assert_array_equal(p.grad, make_grad(count))
        results.append({"data": p.data, **optimizer.state[p]})
    assert results[0].keys() == results[1].keys()
    for key, expected in results[0].items():
        assert_array_equal(results[1][key], expected, err_msg=key, strict=True)
    return optimizer


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("name", "settings"), ADAMS)
def test_every_setting_gives_the_same_steps(numba, plain_updates, name, settings, dtype):
    shape = 7, 19  # whole vectors, and a rest
    data, grad = lambda: normal(shape, dtype), lambda i: normal(shape, dtype, i) * 0.7**i
    assert compared(data, grad, name, steps=40, **settings) not in plain_updates


def read_only(array):
    array.setflags(write=False)
    return array


def unaligned(array):
    moved = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    moved[...] = array
    return moved


@pytest.mark.parametrize(
    ("data", "grad", "is_fused"),
    [
        (lambda: normal(()), lambda i: np.float32(i), True),
        (lambda: normal((0, 3)), lambda i: normal((0, 3)), True),
        (lambda: normal((3, 4)), lambda i: normal((4, 3)).T, True),
        (lambda: normal((3, 4)), lambda i: np.broadcast_to(normal(4), (3, 4)), True),
        (lambda: normal(4), lambda i: read_only(normal(4)), True),
        (lambda: normal(4), lambda i: unaligned(normal(4)), True),
        (lambda: normal(4), lambda i: normal(4, "float64"), True),
        (lambda: normal(4), lambda i: np.arange(4), True),
        (lambda: normal(4, "float16"), lambda i: normal(4, "float16"), False),
        (lambda: normal(4, "longdouble"), lambda i: normal(4), np.longdouble().itemsize == 8),
        (lambda: normal((4, 3)).T, lambda i: normal((3, 4)), False),
        (lambda: normal(8)[::2], lambda i: normal(4), False),
        (lambda: unaligned(normal(4)), lambda i: normal(4), False),
    ],
)
def test_any_layout_and_dtype(numba, plain_updates, data, grad, is_fused):
    assert (compared(data, grad) not in plain_updates) == is_fused


def test_another_librarys_array_is_left_to_the_default():
    on_gpu = SimpleNamespace(dtype=np.dtype("float32"))
    factors = _fused.Factors(1, 1, 0, 0.9, 0.999, 1e-8, 0.1)
    assert not _fused.fused_update(factors, False, *[on_gpu] * 4)


def test_infinities_and_nans_spread_alike(numba):
    grad = np.array([np.inf, np.nan, 1e30, 0, 1], np.float32)
    with np.errstate(all="ignore"):
        compared(lambda: normal(5), lambda i: np.roll(grad, i), steps=2, amsgrad=True, eps=0)


def test_denormal_averages_are_zeroed(numba):
    grad = np.array([1e-39, 1e-19, 1], np.float32)
    optimizer = compared(lambda: normal(3), lambda i: grad, steps=16, amsgrad=True)
    (state,) = optimizer.state.values()
    assert state["exp_avg"].astype(bool).tolist() == [False, True, True]
    assert state["max_exp_avg_sq"].astype(bool).tolist() == [False, False, True]


@pytest.mark.parametrize("saver_is_fused", [False, True])
def test_a_checkpoint_serves_both_and_switches_neither(
    numba, plain_updates, tmp_path, saver_is_fused
):
    p = lk.Parameter(normal(5))
    saver = Adam([p], lr=0.1, fused=saver_is_fused)
    step(saver, 2)
    lk.save(saver, tmp_path / "adam.safetensors")
    q = copy.deepcopy(p)
    loader = Adam([q], fused=not saver_is_fused)
    lk.load(loader, tmp_path / "adam.safetensors")
    step(saver, -1), step(loader, -1)
    assert_array_equal(q.data, p.data)
    assert set(plain_updates) == {loader if saver_is_fused else saver}


def test_a_pickled_optimizer_stays_fused(numba, plain_updates):
    optimizer = Adam([lk.Parameter(normal(3))], fused=True)
    step(optimizer)
    step(pickle.loads(pickle.dumps(optimizer)))
    assert not plain_updates


def test_a_step_before_backward_is_noticed(numba):
    p = lk.Parameter(normal(3))
    loss = (p * p).sum()
    step(Adam([p], fused=True))
    with pytest.raises(lk.errors.GraphError, match="an optimizer step"):
        loss.backward()


@pytest.mark.filterwarnings("error")
def test_without_numba_the_default_runs(monkeypatch, uncompiled, plain_updates):
    monkeypatch.setitem(sys.modules, "numba", None)
    assert compared(lambda: normal(3), lambda i: normal(3)) in plain_updates


def test_a_broken_numba_gets_a_warning(monkeypatch, tmp_path, uncompiled, plain_updates):
    (tmp_path / "numba.py").write_text("raise ImportError('needs an older NumPy')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "numba", None)  # so that it is restored either way
    del sys.modules["numba"]
    with pytest.warns(UserWarning, match="needs an older NumPy"):
        assert compared(lambda: normal(3), lambda i: normal(3)) in plain_updates


def test_python_never_runs_the_loop(numba, monkeypatch, uncompiled, plain_updates):
    monkeypatch.setattr(numba.config, "DISABLE_JIT", 1)
    assert compared(lambda: normal(3), lambda i: normal(3)) in plain_updates


@pytest.mark.slow
def test_the_cache_is_used_but_not_needed(numba, monkeypatch, tmp_path, uncompiled, plain_updates):
    def loaded_from_cache():
        _fused._kernel.cache_clear()
        assert compared(lambda: normal(3), lambda i: normal(3)) not in plain_updates
        return bool(_fused._kernel("float32").stats.cache_hits)

    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    assert [loaded_from_cache(), loaded_from_cache()] == [False, True]
    for file in tmp_path.rglob("*.nbi"):
        file.write_bytes(b"damaged")
    assert not loaded_from_cache()

    def refuse(*args, **kwargs):
        raise PermissionError("a read-only file system")

    monkeypatch.setattr("tempfile.TemporaryFile", refuse)  # how Numba tries each folder
    assert not loaded_from_cache()
