import itertools
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import layerkit as lk
from layerkit import functions as F
from layerkit import links as L
from layerkit_convolution import Conv2dFunction


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


def by_definition(x, weight, gy, stride, padding, dilation, groups):
    """Return y, gx and gweight, one pixel and one place in the kernel at a time."""
    y, gx, gweight = np.zeros_like(gy), np.zeros_like(x), np.zeros_like(weight)
    out, depth, *kernel = weight.shape
    for o, i, j, u, v in np.ndindex(out, *gy.shape[2:], *kernel):
        row = i * stride[0] + u * dilation[0] - padding[0]
        column = j * stride[1] + v * dilation[1] - padding[1]
        if 0 <= row < x.shape[2] and 0 <= column < x.shape[3]:
            first = o // (out // groups) * depth
            pixel = ..., slice(first, first + depth), row, column
            y[:, o, i, j] += x[pixel] @ weight[o, :, u, v]
            gx[pixel] += np.outer(gy[:, o, i, j], weight[o, :, u, v])
            gweight[o, :, u, v] += gy[:, o, i, j] @ x[pixel]
    return y, gx, gweight


def assert_follows_the_definition(x_shape, weight_shape, *settings):
    normal = np.random.default_rng(0).standard_normal
    x, weight = lk.Variable(normal(x_shape)), lk.Variable(normal(weight_shape))
    y = F.conv2d(x, weight, None, *settings)
    gy = normal(y.shape)
    y.backward(gy)
    expected = by_definition(x.data, weight.data, gy, *settings)
    for ours, theirs in zip((y.data, x.grad, weight.grad), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-10, atol=1e-10)


@pytest.mark.parametrize("strides", [st.just((1, 1)), pairs(1, 3)], ids=["dense", "strided"])
@given(st.data(), pairs(1, 3), pairs(0, 2), pairs(1, 2), pairs(1, 4), st.integers(1, 2))
def test_follows_the_definition(strides, data, kernel, padding, dilation, channels, groups):
    x_shape, weight_shape = (2, channels[0] * groups, 5, 6), (channels[1] * groups, channels[0])
    settings = data.draw(strides), padding, dilation, groups
    assert_follows_the_definition(x_shape, weight_shape + kernel, *settings)


@given(pairs(1, 2), pairs(1, 2), pairs(1, 3), st.integers(1, 2))
def test_follows_the_definition_where_it_keeps_the_size(radius, dilation, channels, groups):
    kernel, padding = 2 * np.array(radius) + 1, np.multiply(radius, dilation).tolist()
    shapes = (2, channels[0] * groups, 3, 4), (channels[1] * groups, channels[0], *kernel)
    assert_follows_the_definition(*shapes, (1, 1), padding, dilation, groups)


@pytest.mark.parametrize("stride", [(1, 1), (2, 1)])
def test_a_batch_of_several_blocks_and_a_rest(stride):
    assert_follows_the_definition((701, 8, 6, 5), (4, 4, 3, 3), stride, (1, 1), (1, 1), 2)


def test_never_unfolds_the_whole_batch():
    x, link = lk.Variable(np.ones((64, 8, 28, 28), np.float32)), L.Conv2d(8, 8, 5, padding=2)
    tracemalloc.start()
    link(x).sum().backward()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 8 * x.data.nbytes  # all its windows would take 25 times


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("needs", list(itertools.product([False, True], repeat=3))[1:])
def test_computes_only_the_gradients_that_are_needed(stride, needs):
    function = Conv2dFunction(stride, padding=1)
    inputs = np.ones((1, 2, 5, 5)), np.ones((3, 2, 3, 3)), np.ones(3)
    function.needs_grad = needs
    grads = function.backward(inputs, (function.forward(inputs),))
    assert tuple(grad is not None for grad in grads) == needs


@pytest.mark.parametrize("stride", [1, 2])
def test_an_empty_batch_has_zero_gradients(stride):
    link, x = L.Conv2d(2, 3, 3, stride, 1), lk.Variable(np.ones((0, 2, 5, 5)))
    link(x).sum().backward()
    assert x.grad.shape == x.shape
    assert not link.weight.grad.any()
    assert not link.bias.grad.any()


def test_the_batch_axis_may_be_left_out():
    link, x = L.Conv2d(2, 3, 3), np.random.default_rng(0).standard_normal((2, 5, 4))
    np.testing.assert_array_equal(link(x).data, link(x[None]).data[0])


def test_same_padding_puts_the_odd_pixel_last():
    x, weight = lk.Variable([[[1.0, 2, 3]]]), lk.Variable([[[[1.0, 10]]]])
    y = F.conv2d(x, weight, padding="same")
    y.sum().backward()
    assert y.data.tolist() == [[[21, 32, 3]]]
    assert (x.grad.tolist(), weight.grad.tolist()) == ([[[1, 11, 11]]], [[[[6, 5]]]])
    assert F.conv2d(x, weight, padding="valid").data.tolist() == [[[21, 32]]]


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        ("zeros", [0, 0, 1, 2, 3, 0, 0]),
        ("reflect", [3, 2, 1, 2, 3, 2, 1]),
        ("replicate", [1, 1, 1, 2, 3, 3, 3]),
        ("circular", [2, 3, 1, 2, 3, 1, 2]),
    ],
)
def test_padding_modes(mode, expected):
    link = L.Conv2d(1, 1, 1, padding=(0, 2), bias=False, padding_mode=mode)
    link.weight.assign(1)
    assert link([[[1, 2, 3]]]).data.tolist() == [[expected]]


@pytest.mark.parametrize("in_channels", [8, None])
def test_starts_uniform_within_one_over_the_root_of_fan_in(in_channels):
    link = L.Conv2d(in_channels, 400, (2, 8), groups=2)
    link(np.ones((8, 2, 8), np.float32))
    assert (link.in_channels, link.weight.shape) == (8, (400, 4, 2, 8))
    for parameter in link.parameters():
        assert parameter.dtype == np.float32
        assert 0.95 / 8 < abs(parameter.data).max() <= 1 / 8


def test_a_checkpoint_sizes_a_lazy_link():
    trained, lazy, x = L.Conv2d(2, 3, 3), L.Conv2d(None, 3, 3), np.ones((2, 4, 4))
    lazy.load_state_dict(trained.state_dict())
    np.testing.assert_array_equal(lazy(x).data, trained(x).data)


def test_repr_shows_what_differs_from_the_defaults():
    link = L.Conv2d(2, 3, 3, stride=2, bias=False)
    assert repr(link) == "Conv2d(2, 3, kernel_size=(3, 3), stride=(2, 2), bias=False)"


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda: L.Conv2d(3, 4, 3, groups=2), "in_channels is 3.*groups=2"),
        (lambda: L.Conv2d(4, 3, 3, groups=2), "out_channels is 3.*groups=2"),
        (lambda: L.Conv2d(2, 2, 3, groups=0), "groups is an integer"),
        (lambda: L.Conv2d(2, 2, (3, 3, 3)), "kernel_size is an integer"),
        (lambda: L.Conv2d(2, 2, 3, stride=1.5), "stride is an integer"),
        (lambda: L.Conv2d(2, 2, 3, padding=-1), "padding is an integer of 0"),
        (lambda: L.Conv2d(2, 2, 3, padding="full"), '"same", "valid"'),
        (lambda: L.Conv2d(2, 2, 3, 2, "same"), "stride of 1"),
        (lambda: L.Conv2d(2, 2, 3, padding_mode="wrap"), "circular"),
        (lambda: L.Conv2d(1, 1, 1, 1, 2, padding_mode="reflect")(np.ones((1, 2, 2))), "at most 1"),
        (lambda: L.Conv2d(3, 2, 3)(np.ones((1, 8, 8, 3))), "8 channels.*Move the channels"),
        (lambda: L.Conv2d(1, 2, 3)(np.ones((8, 8))), "channels, height, width"),
        (lambda: L.Conv2d(1, 2, 3, dilation=2)(np.ones((1, 4, 8))), "5×5 does not fit.*4×8"),
        (lambda: L.Conv2d(None, 2, 1, groups=2)(np.ones((3, 4, 4))), "channels in x is 3"),
        (lambda: F.conv2d(np.ones((2, 4, 4)), np.ones((3, 1, 1, 1)), groups=2), "groups=2 divides"),
        (lambda: F.flatten(np.ones((2, 3)), 1, 0), "in this order"),
        (lambda: L.Flatten()(np.ones(3)), "start_axis=1"),
    ],
)
def test_names_the_mistake(mistake, advice):
    with pytest.raises(lk.InputError, match=advice):
        mistake()


@pytest.mark.parametrize("setting", [{"device": "cpu"}, {"bias": 0}])
def test_refuses_a_setting_that_it_would_not_follow(setting):
    with pytest.raises(TypeError, match=next(iter(setting))):
        L.Conv2d(1, 1, 1, **setting)


def test_only_the_link_keeps_the_batch_axis_when_flattening():
    assert F.flatten(np.ones((2, 3, 4))).shape == (24,)
    assert F.flatten(np.ones(())).shape == (1,)
    assert L.Flatten()(np.ones((2, 3, 4))).shape == (2, 12)
    assert L.Flatten()(np.ones((0, 3, 4))).shape == (0, 12)


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda: L.Conv1d(2, 3, (3, 3)), "kernel_size is one integer"),
        (lambda: L.Conv1d(2, 3, 3, 2, "same"), "stride of 1"),
        (lambda: L.Conv1d(2, 3, 3)(np.ones((1, 5, 2))), "channels before the length"),
        (lambda: L.Conv1d(2, 3, 3)(np.ones((1, 2, 2))), "window of 3 does not fit a sequence"),
        (lambda: L.Conv1d(2, 3, 3)(np.ones((1, 2, 5, 5))), "Conv1d takes"),
    ],
)
def test_conv1d_speaks_of_sequences(use, message):
    with pytest.raises(lk.InputError, match=message):
        use()
