import pytest

pytest.importorskip("torch")

from tests.field_cases import known, score


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("pair", known.PAIRS, ids=lambda pair: pair.name)
def test_the_right_layer_passes_and_the_fault_is_found(pair):
    assert not any(score.judge(pair, seed=0).values())
