import numpy as np
import pytest
from numpy.testing import assert_equal

import layerkit as lk
from layerkit.core import gradient_free

A = np.array([[1.5, -2.25], [0.0, 3.5]], np.float32)
#: The calls that take more than one array.
CALLS = {
    "argpartition": lambda x: np.argpartition(x, 1),
    "lexsort": lambda x: np.lexsort((x[0], x[1])),
    "searchsorted": lambda x: np.searchsorted([0, 1], x),
    "digitize": lambda x: np.digitize(x, bins=x[1]),
    "full_like": lambda x: np.full_like(x, 7),
    "empty_like": lambda x: np.empty_like(x).shape,
}
OF_TWO = ("allclose", "isclose", "array_equ", "isin", "may_share", "shares")


@pytest.mark.parametrize(
    "name", sorted(f.__name__ for f in gradient_free.FUNCTIONS | gradient_free.UFUNCS)
)
def test_it_gives_what_it_gives_for_the_array(name):
    function = getattr(np, name)
    count = getattr(function, "nin", 2 if name.startswith(OF_TWO) else 1)
    call = CALLS.get(name, lambda x: function(*[x] * count))
    got, expected = call(lk.Variable(A)), call(A)
    assert type(got) is type(expected)
    assert_equal(got, expected)


def test_keywords_and_a_ufuncs_methods():
    x = lk.Variable(A)
    assert_equal(np.argmax(x, axis=1, keepdims=True), [[0], [1]])
    assert_equal(np.logical_and.reduce(x, axis=1), [True, False])
    assert_equal(np.greater(x, 0, out=np.empty((2, 2), bool)), A > 0)
    assert_equal(np.where(x, 1, 2), np.where(A, 1, 2))
    np.zeros_like(x)[0] = 1  # it can be written to


@pytest.mark.parametrize(
    "use",
    [
        lambda x: np.where(A > 0, x, 0),
        lambda x: np.full_like(x, x[0, 0]),
        lambda x: np.full_like(x, fill_value=x[0, 0]),
        np.sort,
        np.max,
    ],
)
def test_values_that_reach_the_result_are_still_refused(use):
    with pytest.raises(TypeError, match="drop the gradient"):
        use(lk.Variable(A))


def test_nothing_is_written_into_a_variable():
    x = lk.Variable(A.copy())
    for write in (lambda: np.floor(A, out=x), lambda: np.round(A, out=x), lambda: np.sign.at(x, 0)):
        with pytest.raises((TypeError, ValueError)):
            write()
    assert_equal(x.data, A)
