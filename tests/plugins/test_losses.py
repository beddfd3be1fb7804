import numpy as np
import pytest

import layerkit as lk
from layerkit import functions as F


def test_cross_entropy_is_stable_for_logits_of_1e4():
    logits = lk.Variable(np.array([[1e4, -1e4], [1e4, -1e4]], np.float32))
    loss = F.cross_entropy(logits, [0, 1])
    loss.backward()
    assert (loss.item(), loss.dtype) == (1e4, np.float32)
    assert logits.grad.tolist() == [[0, 0], [0.5, -0.5]]


@pytest.mark.parametrize("weight", [None, np.ones(4)])
@pytest.mark.parametrize("batch", [3, 0])
def test_cross_entropy_with_every_label_ignored_is_zero(batch, weight):
    logits = lk.Variable(np.ones((batch, 4)))
    loss = F.cross_entropy(logits, np.full(batch, -100), weight)
    loss.backward()
    assert loss.item() == 0
    np.testing.assert_array_equal(logits.grad, np.zeros((batch, 4)), strict=True)


def test_a_class_masked_by_minus_infinity_costs_nothing():
    logits = lk.Variable(np.array([[-np.inf, 0, 0], [-np.inf, 0, 0]]))
    loss = F.cross_entropy(logits, [1, -100])
    loss.backward()
    assert loss.item() == pytest.approx(np.log(2))
    assert logits.grad.tolist() == [[0, -0.5, 0.5], [0, 0, 0]]


def test_a_float16_mean_over_many_samples_does_not_overflow():
    loss = F.cross_entropy(np.zeros((100_000, 3), np.float16), np.zeros(100_000, np.uint8))
    assert loss.dtype == np.float16
    assert loss.item() == pytest.approx(np.log(3), rel=1e-3)


@pytest.mark.parametrize("function", [F.cross_entropy, F.accuracy])
@pytest.mark.parametrize(
    ("shape", "labels", "message"),
    [
        ((2, 3), [0, 3], "label 3 is out of range for 3 classes"),
        ((2, 3), [-1, 0], "label -1 is out of range"),
        ((2, 3), [0.0, 1.0], "convert it to int"),
        ((2, 3), [[0], [1]], r"labels of shape \(2,\), not \(2, 1\)"),
        ((1, 2, 3), [[0, 1]], "If the classes are last"),
        ((2, 0), [0, 0], "at least one class"),
        ((), 0, r"\(batch, classes, ...\)"),
    ],
)
def test_labels_that_do_not_fit_are_an_error(function, shape, labels, message):
    with pytest.raises(lk.InputError, match=message):
        function(np.zeros(shape), labels)


def test_bad_settings_are_named():
    with pytest.raises(lk.InputError, match="2 values for 3 classes"):
        F.cross_entropy(np.zeros((1, 3)), [0], np.ones(2))
    with pytest.raises(ValueError, match="not 'avg'"):
        F.mse_loss(np.ones(2), np.ones(2), reduction="avg")


def test_mse_loss_does_not_broadcast():
    with pytest.raises(lk.InputError, match=r"\(3,\).*\(3, 1\)"):
        F.mse_loss(np.ones((3, 1)), np.ones(3))


def test_mse_loss_takes_integer_targets_and_no_samples():
    loss = F.mse_loss(np.zeros(2, np.float32), [1, 3])
    assert (loss.item(), loss.dtype) == (5, np.float32)
    assert F.mse_loss(np.zeros(0), np.zeros(0)).item() == 0


def test_accuracy_counts_neither_ignored_samples_nor_nan_as_right():
    logits = np.array([[1, 0], [0, 1], [np.nan, np.nan], [0, 1], [1, 0]])
    assert F.accuracy(logits, [0, 1, 0, 0, -100]).item() == 0.5
    assert F.accuracy(logits, [-100] * 5).item() == 0


def test_binary_cross_entropy_keeps_a_tiny_loss_and_takes_booleans():
    x = lk.Variable(np.float32([30, -30, 1e30]))
    loss = F.binary_cross_entropy_with_logits(x, np.array([True, False, False]), reduction="none")
    loss.sum().backward()
    tiny = np.exp(-30)
    np.testing.assert_allclose(loss.data, np.float32([tiny, tiny, 1e30]), 1e-6, strict=True)
    np.testing.assert_allclose(x.grad, [-tiny, tiny, 1], 1e-6)


def test_binary_cross_entropy_does_not_broadcast_its_logits():
    logits = np.zeros((3, 1))
    with pytest.raises(lk.InputError, match="target"):
        F.binary_cross_entropy_with_logits(logits, np.zeros(3))
    with pytest.raises(lk.InputError, match="pos_weight of shape"):
        F.binary_cross_entropy_with_logits(logits, logits, pos_weight=np.ones(3))


def test_label_smoothing_passes_over_an_ignored_sample_whatever_it_holds():
    logits = np.array([[0, 0], [0, -np.inf]])
    assert F.cross_entropy(logits, [1, -100], label_smoothing=0.3).item() == pytest.approx(
        np.log(2)
    )
    with pytest.raises(ValueError, match="from 0 to 1"):
        F.cross_entropy(logits, [1, 0], label_smoothing=10)
