"""What the stand-in claims about CuPy. On a GPU, the same claims are put to the real one."""

import numpy as np
import pytest

from tests.gpu import stand_in

HOST = np.ones(3)


@pytest.mark.parametrize(
    "misuse",
    [
        pytest.param(lambda cp, x: np.asarray(x), id="conversion"),
        pytest.param(lambda cp, x: x + HOST, id="right-operand"),
        pytest.param(lambda cp, x: HOST * x, id="left-operand"),
        pytest.param(lambda cp, x: HOST[x > 0], id="index-into-host"),
        pytest.param(lambda cp, x: cp.where(HOST > 0, x, 0), id="argument"),
        pytest.param(lambda cp, x: cp.concatenate([x, HOST]), id="in-a-list"),
        pytest.param(lambda cp, x: x.__setitem__(..., HOST), id="assignment"),
        pytest.param(lambda cp, x: x.max(initial=0), id="initial"),
        pytest.param(lambda cp, x: cp.exp(x, where=x > 0), id="where"),
        pytest.param(lambda cp, x: x.setflags(write=False), id="setflags"),
        pytest.param(lambda cp, x: x.flags.writeable, id="writeable"),
        pytest.param(lambda cp, x: cp.errstate(all="ignore"), id="errstate"),
    ],
)
def test_refuses(cupy, misuse):
    with pytest.raises((AttributeError, TypeError, ValueError)):
        misuse(cupy, cupy.ones(3))


def test_reductions_and_elements_stay_on_the_device(cupy):
    x = cupy.arange(3.0)
    assert type(x.sum()) is type(x[1]) is type(np.exp(x)) is cupy.ndarray
    assert x[1:][1:].base is x


def test_offers_only_names_that_cupy_has(cupy):
    for name in stand_in.SHARED + stand_in.UFUNCS + stand_in.CREATORS + stand_in.FUNCTIONS:
        assert hasattr(cupy, name)
    for name in stand_in.METHODS + stand_in.ATTRIBUTES:
        assert hasattr(cupy.ones((1, 1)), name)
