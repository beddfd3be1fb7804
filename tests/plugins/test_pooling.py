import numpy as np
import pytest

import layerkit as lk
from layerkit import functions as F
from layerkit import links as L


def pooled(layer, rows):
    """Return the output for one image of one channel, and the gradient of its sum."""
    x = lk.Variable(np.array([rows], float))
    y = layer(x)
    y.backward(np.ones(y.shape))
    return y.data[0].tolist(), x.grad[0].tolist()


def test_pixels_beyond_the_last_whole_window_get_no_gradient():
    row = [[1, 2, 3, 4, 9]]
    assert pooled(L.MaxPool2d((1, 2)), row) == ([[2, 4]], [[0, 1, 0, 1, 0]])
    assert pooled(L.AvgPool2d((1, 2)), row) == ([[1.5, 3.5]], [[0.5, 0.5, 0.5, 0.5, 0]])


def test_an_overhanging_window_sees_only_real_pixels():
    row = [[-1, -2, -6]]
    assert pooled(L.MaxPool2d((1, 2), ceil_mode=True), row) == ([[-1, -6]], [[1, 0, 1]])
    assert pooled(L.AvgPool2d((1, 2), ceil_mode=True), row) == ([[-1.5, -6]], [[0.5, 0.5, 1]])


@pytest.mark.parametrize("pool", [F.max_pool2d, F.avg_pool2d])
def test_no_window_starts_beyond_the_image(pool):
    assert pool(np.ones((1, 3, 3)), 2, padding=1, ceil_mode=True).shape == (1, 2, 2)
    assert pool(np.ones((1, 4, 4)), 1, stride=2, ceil_mode=True).shape == (1, 2, 2)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, [8, 12, 6]),
        ({"count_include_pad": False}, [12, 12, 12]),
        ({"divisor_override": 4}, [6, 9, 3]),
    ],
)
def test_padding_may_count_but_an_overhang_never_does(settings, expected):
    layer = L.AvgPool2d((1, 3), (1, 2), (0, 1), ceil_mode=True, **settings)
    assert pooled(layer, [[12, 12, 12, 12]])[0] == [expected]


def test_the_first_of_tied_maxima_gets_the_whole_gradient():
    assert pooled(L.MaxPool2d(2), [[0, 7], [7, 7]]) == ([[7]], [[0, 1], [0, 0]])


def test_a_pixel_that_wins_several_windows_gets_each_gradient():
    assert pooled(L.MaxPool2d((1, 2), 1), [[0, 7, 0]]) == ([[7, 7]], [[0, 2, 0]])


@pytest.mark.parametrize("value", [-3, -np.inf])
def test_padding_never_wins(value):
    image = [[value, value], [value, value]]
    assert pooled(L.MaxPool2d(2, padding=1), image) == (image, [[1, 1], [1, 1]])


def test_a_nan_wins():
    y, gx = pooled(L.MaxPool2d((1, 3)), [[1, np.nan, 2]])
    assert np.isnan(y).all()
    assert gx == [[0, 1, 0]]


@pytest.mark.parametrize("layer", [L.MaxPool2d(1), L.AvgPool2d(1), L.AdaptiveAvgPool2d(None)])
def test_an_infinity_stays_in_its_own_window(layer):
    assert pooled(layer, [[1, np.inf], [2, 3]])[0] == [[1, np.inf], [2, 3]]


def test_indices_count_pixels_of_the_unpadded_image():
    x = np.random.default_rng(0).standard_normal((2, 3, 7, 6))
    y, indices = L.MaxPool2d(3, 2, 1, dilation=2, return_indices=True)(x)
    picked = np.take_along_axis(x.reshape(2, 3, -1), indices.data.reshape(2, 3, -1), axis=-1)
    np.testing.assert_array_equal(picked.reshape(y.shape), y.data)


def test_a_kernel_of_more_than_256_places():
    x = np.arange(400.0).reshape(1, 20, 20)
    assert F.max_pool2d(x, 20, return_indices=True)[1].item() == 399


def test_adaptive_bins_overlap_where_the_size_does_not_divide():
    assert pooled(L.AdaptiveAvgPool2d((None, 2)), [[2, 4, 8]]) == ([[3, 6]], [[0.5, 1, 0.5]])


@pytest.mark.parametrize("layer", [L.AvgPool2d(8), L.AdaptiveAvgPool2d(1)])
def test_a_float16_mean_does_not_overflow(layer):
    y = layer(np.full((1, 8, 8), 60000, np.float16))
    assert (y.dtype, y.item()) == (np.float16, 60000)


@pytest.mark.parametrize("layer", [L.MaxPool2d(2), L.AvgPool2d(2), L.AdaptiveAvgPool2d(2)])
def test_an_empty_batch(layer):
    x = lk.Variable(np.ones((0, 3, 4, 4)))
    y = layer(x)
    y.sum().backward()
    assert (y.shape, x.grad.shape) == ((0, 3, 2, 2), x.shape)


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda: L.MaxPool2d(0), "kernel_size is an integer of 1"),
        (lambda: L.MaxPool2d(3, padding=2), "more than half"),
        (lambda: L.AvgPool2d(3, padding="same"), "padding is an integer"),
        (lambda: L.AvgPool2d(2, divisor_override=0), "divisor_override"),
        (lambda: L.AdaptiveAvgPool2d((1, 2, 3)), "output_size"),
        (lambda: F.max_pool2d(np.ones((1, 2, 2)), 3), "does not fit"),
        (lambda: F.max_pool2d(np.ones((1, 2, 2)), 2, 1, 1, 3), "only padding"),
        (lambda: F.avg_pool2d(np.ones((1, 1, 1, 2, 2)), 2), "channels, height, width"),
        (lambda: F.avg_pool2d(np.ones((1, 2, 2), np.uint8), 2), "convert it to float"),
        (lambda: F.adaptive_avg_pool2d(np.ones((1, 0, 2)), 1), "at least one pixel"),
    ],
)
def test_names_the_mistake(mistake, advice):
    with pytest.raises(lk.InputError, match=advice):
        mistake()
