import threading
import time

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import layerkit as lk
from layerkit.errors import GraphError
from tests.concurrency import in_child, in_threads, needs_fork
from tests.model.helpers import each_clone


def slow_normal(array):
    time.sleep(0.01)  # lets the other threads arrive
    array[...] = lk.rng().standard_normal(array.shape)


def test_backward_from_four_threads_loses_no_gradient():
    p = lk.Parameter(np.zeros(20_000))  # large enough for NumPy to release the GIL

    def work():
        for _ in range(100):
            p.sum().backward()

    in_threads(work)
    assert_array_equal(p.grad, 400)


def test_a_graph_that_another_thread_frees_meanwhile_is_an_error():
    class Interrupted(lk.Function):
        def forward(self, inputs):
            self.others = [threading.Thread(target=lambda: y.backward())]
            return inputs[0]

        def backward(self, inputs, grad_outputs):
            if self.others:
                other = self.others.pop()
                other.start()
                other.join()
            return grad_outputs

    p = lk.Parameter(1.0)
    y = Interrupted()(p)
    with pytest.raises(GraphError, match="freed"):
        y.backward(retain_graph=True)
    assert p.grad == 1


def test_threads_initialize_a_lazy_parameter_once():
    p = lk.Parameter.lazy((None,), np.float64, init=slow_normal)
    lk.rng()  # made now, so that a second draw would give other values

    def first_call():
        p.materialize(3)
        return p.data.copy()

    assert_array_equal(in_threads(first_call), [np.random.default_rng(0).standard_normal(3)] * 4)


def test_an_initializer_may_wait_for_a_thread_that_initializes_another_parameter():
    def init(array):
        array[...] = in_threads(lambda: lk.Parameter.lazy(2, init=7).data, count=1)[0]

    assert_array_equal(lk.Parameter.lazy(2, init=init).data, [7, 7])


def test_threads_make_the_shared_generator_once(monkeypatch):
    default_rng = np.random.default_rng
    monkeypatch.setattr(np.random, "default_rng", lambda n: time.sleep(0.01) or default_rng(n))
    assert len(set(in_threads(lambda: lk.rng().random()))) == 4


@each_clone
def test_a_parameter_that_was_locked_can_be_copied(clone):
    p = lk.Parameter.lazy((None,), init=2)
    p.materialize(1)
    p.sum().backward()
    twin = clone(p)
    twin.sum().backward()
    assert (p.grad, twin.grad) == (1, 2)


def test_a_lock_goes_with_its_owner():
    from layerkit.core.locks import _locks

    p = lk.Parameter.lazy(1)
    key = id(p)
    assert key in _locks
    del p
    assert key not in _locks


@needs_fork
def test_a_child_does_not_wait_for_the_locks_of_its_parents_threads():
    from layerkit.core.locks import lock_of

    p = lk.Parameter.lazy((None,), init=1)
    held, done = threading.Event(), threading.Event()

    def hold():
        with lock_of(p), lock_of(lk.Variable):
            held.set()
            done.wait()

    def train():
        p.materialize(2)
        p.sum().backward()
        return p.grad.tolist()

    thread = threading.Thread(target=hold)
    thread.start()
    held.wait()
    try:
        assert in_child(train) == [1, 1]
    finally:
        done.set()
        thread.join()
