import copy
import gc
import pickle
import weakref

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import layerkit as lk
from layerkit.errors import FunctionError, GraphError
from tests.core.helpers import Gain, leaf


@pytest.fixture
def no_cycle_collector():
    gc.disable()
    yield
    gc.enable()


class Pass(lk.Function):
    def forward(self, inputs):
        return inputs[0]

    def backward(self, inputs, grad_outputs):
        return grad_outputs[0]


class Saving(lk.Function):
    """Doubles x, and tells `saved` about an array that only the call holds."""

    def __init__(self):
        self.saved = []

    def forward(self, inputs):
        self.two = np.full(inputs[0].shape, 2.0)
        self.saved.append(weakref.ref(self.two))
        return inputs[0] * self.two

    def backward(self, inputs, grad_outputs):
        return grad_outputs[0] * self.two


def test_a_diamond_runs_its_top_once_with_the_whole_gradient():
    seen = []

    class Top(Pass):
        def backward(self, inputs, grad_outputs):
            seen.append(grad_outputs[0].item())
            return grad_outputs

    x = leaf(3)
    top = Top()(x)
    (top * 2 + ((top * top) * 1) * 1).backward()
    assert seen == [8]
    assert x.grad == 8


def test_one_variable_given_twice():
    x = leaf([2, 3])
    Gain()(x, x).sum().backward()
    assert_array_equal(x.grad, [4, 6])


def test_one_instance_used_twice_keeps_each_calls_state():
    class Square(lk.Function):
        def forward(self, inputs):
            self.slope = 2 * inputs[0]
            return inputs[0] ** 2

        def backward(self, inputs, grad_outputs):
            return grad_outputs[0] * self.slope

    square, x = Square(), leaf(2)
    square(square(x)).backward()
    assert x.grad == 32
    assert not vars(square)


def test_unused_and_integer_outputs_get_zeros():
    seen = []

    class Three(lk.Function):
        def forward(self, inputs):
            x, n = inputs
            return x * 2, x * n, n + 1

        def backward(self, inputs, grad_outputs):
            seen.extend([self.needs_grad, *grad_outputs])
            return grad_outputs[0] * 2 + grad_outputs[1] * inputs[1], None

    x, n = leaf([1, 1], np.float32), lk.Variable(np.array([3, 4]))
    _, y, count = Three()(x, n)
    y.sum().backward()
    needs, unused, _, integer = seen
    assert needs == (True, False)
    assert_array_equal(unused, np.zeros(2, np.float32), strict=True)
    assert_array_equal(integer, np.zeros(2, int), strict=True)
    assert_array_equal(x.grad, [3, 4])
    assert (n.grad, count.requires_grad) == (None, False)


def test_numpy_scalars_become_arrays():
    x = leaf(3, np.float32)
    y = x * x + x
    y.backward()
    (x * 1).backward()
    assert type(y.data) is type(x.grad) is np.ndarray
    assert_array_equal(x.grad, np.array(8, np.float32), strict=True)


def test_empty_arrays():
    x, gain = leaf(np.zeros((0, 3))), leaf([1, 2, 3])
    Gain()(x, gain).sum().backward()
    assert x.grad.shape == (0, 3)
    assert_array_equal(gain.grad, [0, 0, 0])


@pytest.mark.slow
@pytest.mark.parametrize("run_backward", [True, False])
def test_a_long_chain_needs_no_recursion(run_backward, no_cycle_collector):
    step, x = Pass(), leaf([1])
    y = step(x)
    first = weakref.ref(y)
    for _ in range(100_000):
        y = step(y)
    if run_backward:
        y.backward()
        assert_array_equal(x.grad, [1])
    del y
    assert first() is None


def test_what_was_saved_goes_with_the_graph_or_with_backward(no_cycle_collector):
    double, x = Saving(), leaf([1])
    y = double(x)
    y.backward(retain_graph=True)
    assert double.saved[0]() is not None
    del y
    assert double.saved[0]() is None
    y = double(x)
    y.backward()
    assert double.saved[1]() is None
    assert_array_equal(x.grad, [4])
    with pytest.raises(GraphError, match="retain_graph=True"):
        y.backward()


def test_no_grad_keeps_nothing(no_cycle_collector):
    double, x = Saving(), leaf([1])
    with lk.no_grad():
        y = double(x)
    source = weakref.ref(x)
    del x
    assert (double.saved[0](), source()) == (None, None)
    with pytest.raises(GraphError, match="no_grad"):
        y.backward()


@pytest.mark.parametrize("share", [lambda g: g, lambda g: g[:], lambda g: g.T.reshape(-1)])
def test_two_leaves_never_share_a_buffer(share):
    class Same(lk.Function):
        def forward(self, inputs):
            return inputs[0] + inputs[1]

        def backward(self, inputs, grad_outputs):
            fresh = grad_outputs[0] * 1
            return share(fresh), share(fresh)

    for add in (Same(), lambda a, b: a + b):
        a, b, upstream = leaf([1, 2]), leaf([3, 4]), np.ones(2)
        add(a, b).backward(upstream)
        a.grad += 1
        b.grad += 2
        assert [a.grad[0], b.grad[0], upstream[0]] == [2, 3, 1]


def test_adding_up_never_writes_into_an_array_that_backward_keeps():
    kept = np.ones(2)

    class Keeps(Pass):
        def backward(self, inputs, grad_outputs):
            return kept

    x = leaf([1, 2])
    for _ in range(2):
        (Keeps()(x) + Keeps()(x) + Keeps()(x)).sum().backward()
    assert_array_equal(x.grad, [6, 6])
    assert_array_equal(kept, [1, 1])


def test_a_leaf_gets_a_copy_of_the_array_that_backward_returns():
    kept = np.ones(2)

    class Keeps(Pass):
        def backward(self, inputs, grad_outputs):
            return kept

    x = leaf([1, 2])
    Keeps()(x).sum().backward()
    assert_array_equal(x.grad, kept)
    assert not np.shares_memory(x.grad, kept)


def test_a_sum_of_gradients_is_allocated_once_and_not_copied():
    made = []

    class Counted(np.ndarray):
        def __array_finalize__(self, source):
            made.append(self)

    gradient = np.ones(2).view(Counted)

    class Spreads(Pass):
        def forward(self, inputs):
            return inputs[0]

        def backward(self, inputs, grad_outputs):
            return [gradient] * len(inputs)

    x = leaf([1, 2])
    made.clear()
    Spreads()(x, x, x, x).sum().backward()
    assert [array is x.grad for array in made] == [True]
    assert_array_equal(x.grad, [4, 4])


def test_a_failed_pass_touches_no_leaf():
    class Broken(Pass):
        def backward(self, inputs, grad_outputs):
            return np.ones(5)

    a, b = leaf([1]), leaf([1])
    with pytest.raises(FunctionError):
        (Broken()(a) + b).backward()
    assert (a.grad, b.grad) == (None, None)


def step(link):
    link.weight.grad = np.ones((2, 2), np.float32)
    lk.optimizers.SGD(link.parameters()).step()


CHANGES = {
    "optimizer step": step,
    "load": lambda link: link.load_state_dict(link.state_dict()),
    "assign": lambda link: link.weight.assign(0),
    "initializer": lambda link: lk.initializers.Normal()(link.weight),
    "astype": lambda link: link.astype(np.float64),
}


@pytest.mark.parametrize("writer", CHANGES)
@pytest.mark.parametrize(
    "view", [lambda w: w, lambda w: w.T, lambda w: w.detach(), lambda w: w.data[::-1]]
)
def test_a_parameter_changed_before_backward_is_an_error(writer, view):
    link, x = lk.links.Linear(2, 2), leaf([1, 2])
    y = Gain()(view(link.weight), x).sum()
    CHANGES[writer](link)
    with pytest.raises(GraphError, match=rf"Gain: input 0 \(x\) was changed by .*{writer}"):
        y.backward()
    Gain()(view(link.weight), x).sum().backward()
    assert_array_equal(x.grad, np.asarray(view(link.weight), float).sum(axis=0))


def test_changing_another_parameter_is_fine():
    used, other = lk.Parameter([2.0]), lk.Parameter([1.0])
    y = used * used
    other.assign(5)
    y.backward()
    assert_array_equal(used.grad, [4])


def test_grad_leaves_the_leaves_alone():
    x, unused = leaf([1, 2]), leaf(0)
    gx, none = lk.grad([x * x], [x, unused], [np.ones(2)])
    assert_array_equal(gx, [2, 4])
    assert (none, x.grad) == (None, None)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda v: pickle.loads(pickle.dumps(v))])
def test_the_copy_of_a_computed_variable_is_a_constant(clone):
    x = leaf([1, 2])
    assert clone(x).requires_grad
    assert not clone(x * 2).requires_grad
    assert_array_equal(clone(x * 2).data, [2, 4])
