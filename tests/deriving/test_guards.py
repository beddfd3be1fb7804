"""At a rank that forward takes by chance, backward raises and is not silently wrong."""

import pytest

import layerkit as lk
from tests.deriving.test_api import completed, normal
from tests.paper_layers.sixth.normalisation import ReversibleInstanceNorm


@pytest.mark.slow
def test_a_vector_in_place_of_a_weight_matrix_is_an_error():
    _, derived = completed(ReversibleInstanceNorm)
    y = derived()(lk.Variable(normal(5, 3)), normal(3), normal(3), normal(5))
    with pytest.raises(ValueError, match="projection must have at least 2 axes"):
        y.sum().backward()
