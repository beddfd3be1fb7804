import numpy as np
import pytest

import layerkit as lk
from layerkit import functions as F

X = np.ones((2, 3), np.float32)


def test_ties_share_the_gradient():
    x = lk.Variable(np.array([1.0, 3, 3]))
    (F.max(x) + F.maximum(x, 1).sum()).backward()
    assert x.grad.tolist() == [0.5, 1.5, 1.5]


def test_the_ends_of_a_clip_belong_to_x():
    x = lk.Variable(np.array([-1.0, 0, 1, 2]))
    F.clip(x, min=0, max=1).sum().backward()
    assert x.grad.tolist() == [0, 1, 1, 0]


def test_a_clip_to_a_single_value_does_not_depend_on_x():
    x, bound = lk.Variable(np.array([-1.0, 0, 1])), lk.Variable(np.array(0.0))
    F.clip(x, bound, bound).sum().backward()
    assert (x.grad.tolist(), bound.grad.item()) == ([0, 0, 0], 3)


def test_plain_numbers_leave_float32_alone():
    results = F.clip(X, 0, 0.5), F.maximum(0, X), F.where(X > 0, X, -np.inf), F.where(X > 0, 1, X)
    assert {y.dtype for y in results} == {X.dtype}


def test_what_was_not_chosen_gets_no_gradient_even_from_an_infinite_one():
    x = lk.Variable(np.array([-1.0]))
    for y in (F.clip(x, 0), F.maximum(x, 0), F.where(x > 0, x, 0)):
        y.backward([np.inf])
    assert x.grad.tolist() == [0]


def test_split_gives_a_tuple_even_of_one_and_unused_pieces_get_zeros():
    x = lk.Variable(np.ones(3))
    (whole,) = F.split(x, 5)
    F.split(whole, [1, 2])[1].sum().backward()
    assert x.grad.tolist() == [0, 1, 1]


def test_a_variable_may_be_joined_to_itself_and_to_arrays():
    x = lk.Variable(X)
    (F.concatenate([x, X, x], axis=1).sum() + F.stack((x, x)).sum()).backward()
    np.testing.assert_array_equal(x.grad, 4 * X)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: F.clip(X), "needs a bound"),
        (lambda: F.maximum(X, X.T), r"\(2, 3\), \(3, 2\) do not broadcast"),
        (lambda: F.where(X, X, X), "convert it to bool"),
        (lambda: F.max(X, X), "use F.maximum"),
        (lambda: F.stack(X, X), r"F.stack\(\[a, b\]\)"),
        (lambda: F.stack([]), "one array or more"),
        (lambda: F.stack([X, None]), "is None"),
        (lambda: F.stack([X, X.T]), "must be equal"),
        (lambda: F.concatenate([X, X.T]), "only axis 0 may differ"),
        (lambda: F.concatenate([X, X], 2), "no axis 2"),
        (lambda: F.split(X, [1], 1), "add up to 3"),
        (lambda: F.split(X, [4, -1], 1), "add up to 3"),
        (lambda: F.split(X, 0), "add up to 2"),
    ],
)
def test_bad_arguments_are_named(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()
