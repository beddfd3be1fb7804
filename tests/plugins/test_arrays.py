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


def test_logsumexp_of_infinities_and_of_nothing():
    x = lk.Variable(np.float32([[-np.inf, -np.inf], [-np.inf, 1e30], [3e38, 3e38]]))
    y = F.logsumexp(x, 1)
    y.backward(np.ones(3))
    np.testing.assert_array_equal(y.data, np.float32([-np.inf, 1e30, 3e38]), strict=True)
    np.testing.assert_array_equal(x.grad, [[0, 0], [0, 1], [0.5, 0.5]])
    assert F.logsumexp(np.float32([np.inf, 100])).item() == np.inf
    assert F.logsumexp(np.ones((2, 0)), 1).data.tolist() == [-np.inf] * 2


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: F.cumsum(x, 0)[-1], 5000),
        (lambda x: F.einsum("ij->j", x), 5000),
        (lambda x: F.logsumexp(x, 0), 1 + np.log(5000)),
        (lambda x: F.var(x * np.resize([100, -100], (5000, 1)), 0, correction=0), 1e4),
    ],
)
def test_a_long_sum_in_float16(function, expected):
    x = lk.Variable(np.ones((5000, 2), np.float16))
    y = function(x)
    y.backward(np.ones(2))
    np.testing.assert_allclose(y.data, np.full(2, expected, np.float16), 1e-3, strict=True)
    assert x.grad.dtype == np.float16


def test_integers_stay_integers_and_do_not_widen_floats():
    counts, x = np.array([[1, 2], [3, 4]]), np.ones(2, np.float32)
    assert F.cumsum(counts > 1, 1).data.tolist() == [[0, 1], [1, 2]]
    assert F.pad(counts, (1, 0), value=-100).data.tolist() == [[-100, 1, 2], [-100, 3, 4]]
    assert F.einsum("ii", counts).dtype == counts.dtype
    assert F.einsum("ij,j", counts, x).dtype == np.float32


def test_a_large_einsum_that_broadcasts_is_planned_and_right():
    rng = np.random.default_rng(0)
    a, b = (lk.Variable(rng.standard_normal(s)) for s in [(4, 1, 30, 20), (3, 20, 10)])
    planned, plain = F.einsum("...ij,...jk", a, b), a @ b
    np.testing.assert_allclose(planned.data, plain.data, atol=1e-12)
    gradients = (lk.grad((y * y).sum(), [a, b]) for y in (planned, plain))
    for got, expected in zip(*gradients, strict=True):
        np.testing.assert_allclose(got, expected, atol=1e-9)


def test_a_negative_index_counts_from_the_end():
    x = lk.Variable(np.array([[1.0, 2, 3]]))
    F.take_along_axis(x, [[-1, 2, 0]], 1).sum().backward()
    assert x.grad.tolist() == [[1, 0, 2]]


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda x: F.pad(x, ((1, 1), (0, 0))), "flat sequence"),
        (lambda x: F.pad(x, 1), "flat sequence"),
        (lambda x: F.pad(x, (1,) * 6), "more axes"),
        (lambda x: F.pad(x, (-2, -2)), "leaves nothing"),
        (lambda x: F.pad(x, (3, 0), "reflect"), "at most 2"),
        (lambda x: F.pad(x, (1, 0), "edge"), "replicate"),
        (lambda x: F.pad(x, (1, 0), "circular", 2), "no use"),
        (lambda x: F.var(x[:1], 0), "lower the correction"),
        (lambda x: F.var(x, False), "correction=0"),
        (lambda x: F.logsumexp(x, (1, -1)), "named twice"),
        (lambda x: F.cumsum(x, 2), "no axis 2"),
        (lambda x: F.take_along_axis(x, [0, 1], 1), r"indices\[..., None\]"),
        (lambda x: F.take_along_axis(x, [[3]], 1), "3 is out of range"),
        (lambda x: F.einsum(x, "ij"), "equation first"),
        (lambda x: F.einsum("ij,jk", x), "2 term"),
        (lambda x: F.einsum("i", x), "2 axes"),
        (lambda x: F.einsum("ij->k", x), "result's k"),
        (lambda x: F.einsum("i1", x), "one letter"),
        (lambda x: F.einsum("ij,jk", x, x), "lengths of j"),
        (lambda x: F.einsum("ii", x[:1]), "lengths of i"),
    ],
)
def test_a_wrong_setting_is_named(use, message):
    with pytest.raises((lk.InputError, TypeError), match=message):
        use(np.ones((2, 3)))
