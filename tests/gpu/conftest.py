import sys

import pytest

from tests.gpu import stand_in


@pytest.fixture(params=["stand-in", pytest.param("gpu", marks=pytest.mark.gpu)])
def cupy(request, monkeypatch):
    """Run the test twice: on the stand-in for CuPy and, where there is one, on a GPU."""
    if request.param == "stand-in":
        monkeypatch.setitem(sys.modules, "cupy", stand_in)
        return stand_in
    real = pytest.importorskip("cupy")
    if not real.is_available():
        pytest.skip("CuPy finds no GPU")
    return real
