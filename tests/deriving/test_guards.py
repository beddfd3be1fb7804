"""At a rank or a length that forward takes by chance, backward raises and is not silently wrong."""

import numpy as np
import pytest

import layerkit as lk
from tests.deriving.test_api import completed, normal
from tests.deriving.test_settings import layer_of
from tests.paper_layers.sixth.normalisation import ReversibleInstanceNorm


@pytest.mark.slow
def test_a_vector_in_place_of_a_weight_matrix_is_an_error():
    _, derived = completed(ReversibleInstanceNorm)
    y = derived()(lk.Variable(normal(5, 3)), normal(3), normal(3), normal(5))
    with pytest.raises(ValueError, match="projection must have at least 2 axes"):
        y.sum().backward()


def weighted(x, a=1.0, b=1.0):
    return a * np.tanh(b * x)


@pytest.mark.parametrize("given", [(), (2.0,)])
def test_more_arguments_than_the_example_passes_on_are_an_error(given):
    cls = layer_of(lambda self, x: weighted(x, *self.option))
    _, derived = completed(cls, cls(given), normal(2))
    with pytest.raises(ValueError, match=r"not derived for this length of self\.option"):
        derived((2.0, 3.0))(lk.Variable(normal(2))).sum().backward()
