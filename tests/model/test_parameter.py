import numpy as np
import pytest
from numpy.testing import assert_array_equal

import layerkit as lk
from layerkit.errors import LinkError
from tests.model.helpers import Net, each_clone


def test_a_parameter_owns_its_values_and_assign_writes_in_place():
    source = np.ones(2, np.float32)
    p = lk.Parameter(source)
    data = p.data
    p.assign([2, 3])
    assert p.data is data
    assert_array_equal([source, data], np.float32([[1, 1], [2, 3]]), strict=True)
    with pytest.raises(lk.InputError, match=r"\(1,\).*\(2,\)"):
        p.assign([5])


def test_integers_cannot_be_trained():
    assert lk.Parameter(3).dtype == np.float64
    with pytest.raises(TypeError, match="register_buffer"):
        lk.Parameter(np.arange(2))


def test_materialize_checks_the_known_axes():
    p = lk.Parameter.lazy((2, None), np.float16, init=5)
    with pytest.raises(lk.InputError, match=r"\(2, None\).*\(3, 1\)"):
        p.materialize((3, 1))
    assert not p.initialized
    p.materialize((2, 1))
    assert_array_equal(p.data, np.float16([[5], [5]]), strict=True)


@pytest.mark.parametrize("use", [lambda p: p.data, lambda p: p.size, lambda p: p.T, np.asarray])
def test_a_lazy_parameter_says_that_it_has_no_values(use):
    with pytest.raises(LinkError, match="no values yet"):
        use(lk.Parameter.lazy((2, None)))


@each_clone
def test_the_copy_of_a_lazy_link_is_lazy_on_its_own(clone):
    net = Net(None)
    twin = clone(net).astype(np.float64)
    assert twin.has_uninitialized_params
    twin(np.ones(4))
    assert (twin.linear.weight.shape, twin.linear.weight.dtype) == ((2, 4), np.float64)
    assert (net.has_uninitialized_params, twin.has_uninitialized_params) == (True, False)
    assert repr(net.linear.weight) == "Parameter.lazy(shape=(2, None), dtype=float32)"


def test_an_initializer_that_fills_nothing():
    with pytest.raises(lk.InputError, match="in place"):
        lk.Parameter.lazy((2,), init=lambda array: np.ones(array.shape))


def test_a_frozen_parameter_gets_no_gradient():
    net = Net()
    net.my_bias.requires_grad = False
    net(np.ones(3)).sum().backward()
    assert [p.grad is None for p in net.parameters()] == [True, False, False]


@pytest.mark.parametrize("args", [(0, (3,)), (0, 3), (0, (1,)), (lk.initializers.Normal(),)])
def test_an_initializer_and_a_shape_point_to_lazy(args):
    with pytest.raises(TypeError, match=r"Parameter\.lazy\(shape"):
        lk.Parameter(*args)


def test_one_length_is_a_shape_and_materialize_needs_every_length():
    assert lk.Parameter.lazy(3).data.shape == (3,)
    p = lk.Parameter.lazy((None,))
    for shape in [(None,), (-1,), 2.0]:
        with pytest.raises(lk.InputError, match="integer of 0 or more"):
            p.materialize(shape)
    p.materialize(2)
    assert p.data.shape == (2,)


def test_assign_cuts_off_no_fraction():
    p = lk.Parameter(np.zeros(2, np.int8), requires_grad=False)
    p.assign([1.0, 2.0])
    for values in ([0.5, 1], [300, 1], [np.nan, 1]):
        with pytest.raises(lk.InputError, match="int8 cannot hold"):
            p.assign(values)
    assert_array_equal(p.data, [1, 2])
