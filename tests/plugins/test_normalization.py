import numpy as np
import pytest

import layerkit as lk
from layerkit import functions as F
from layerkit import links as L


def normal(*shape):
    return lk.rng().standard_normal(shape, dtype=np.float32)


@pytest.mark.parametrize("momentum", [0.1, None])
@pytest.mark.parametrize("shape", [(0, 3), (2, 3, 0)])
def test_an_empty_batch_leaves_the_running_statistics_untouched(shape, momentum):
    link = L.BatchNorm1d(3, momentum=momentum)
    link(normal(4, 3))
    before = link.state_dict()
    y = link(lk.Variable(normal(*shape)))
    y.sum().backward()
    assert y.shape == shape
    np.testing.assert_equal(link.state_dict(), before)
    assert link.weight.grad.tolist() == link.bias.grad.tolist() == [0, 0, 0]


@pytest.mark.parametrize(
    ("name", "shape"), [("BatchNorm1d", (1, 3)), ("BatchNorm2d", (1, 3, 1, 1))]
)
def test_a_batch_of_one_is_an_error_in_training_only(name, shape):
    link = lk.get(name)(3)
    before = link.state_dict()
    with pytest.raises(lk.InputError, match=r"more than one value per channel.*eval\(\)"):
        link(normal(*shape))
    np.testing.assert_equal(link.state_dict(), before)
    assert link.eval()(normal(*shape)).shape == shape


@pytest.mark.parametrize("batch", [8, 100_000])
def test_a_mean_of_1e4_in_float32_keeps_its_variance(batch):
    x = normal(batch, 3) + 1e4
    exact = x.astype(float)
    expected = (exact - exact.mean(axis=0)) / np.sqrt(exact.var(axis=0) + 1e-5)
    link = L.BatchNorm1d(3, momentum=1)
    np.testing.assert_allclose(link(x).data, expected, atol=1e-5)
    np.testing.assert_allclose(link.running_var, exact.var(axis=0, ddof=1), rtol=1e-5)
    np.testing.assert_allclose(F.layer_norm(x.T, batch).data, expected.T, atol=1e-5)


@pytest.mark.parametrize("name", ["BatchNorm1d", "LayerNorm", "RMSNorm"])
def test_float16_squares_do_not_overflow(name):
    x = np.array([[-300, 300], [300, -300]], np.float16)
    y = lk.get(name)(2, dtype=np.float16)(x)
    np.testing.assert_array_equal(y.data, np.sign(x), strict=True)


def test_later_training_does_not_change_an_earlier_gradient():
    link, x = L.BatchNorm1d(2, eps=0), normal(4, 2)
    y = link.eval()(x)
    link.train()(10 + 5 * x)
    y.sum().backward()
    np.testing.assert_allclose(link.weight.grad, x.sum(axis=0), rtol=1e-5)


def test_buffers_keep_their_dtype_and_stop_once_tracking_is_off():
    link = L.BatchNorm1d(2)
    link(normal(4, 2).astype(float))
    before = link.state_dict()
    assert [array.dtype for array in link.buffers()] == [np.float32, np.float32, np.int64]
    link.track_running_stats = False
    link(normal(4, 2))
    np.testing.assert_equal(link.state_dict(), before)


def test_a_refused_update_changes_neither_statistic():
    mean = np.zeros(2)
    with pytest.raises(lk.InputError, match=r"2 channels.*\(3,\)"):
        F.batch_norm(normal(4, 2), mean, np.ones(3), training=True)
    assert not mean.any()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: L.BatchNorm2d(3)(normal(2, 3)), r"takes \(batch, channels, height, width\)"),
        (lambda: L.BatchNorm1d(3)(normal(2, 4)), r"3 channels, but x has shape \(2, 4\)"),
        (lambda: L.BatchNorm1d(None), "number of channels"),
        (lambda: L.BatchNorm1d(3, momentum=2), "from 0 to 1"),
        (lambda: L.BatchNorm1d(3, eps=-1), "eps is"),
        (lambda: F.batch_norm(normal(2, 1), None, None), "mean is missing"),
        (lambda: F.batch_norm(normal(2, 1), [0.0], [1.0], training=True), "in place"),
        (lambda: L.LayerNorm(3)(normal(3, 2)), "does not end in it"),
        (lambda: L.LayerNorm(()), "normalized_shape is"),
        (lambda: F.layer_norm(normal(2, 3), normal(3)), "normalized_shape is"),
        (lambda: F.rms_norm(normal(2, 3), 3, normal(1)), r"weight has shape \(1,\)"),
    ],
)
def test_bad_arguments_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()
