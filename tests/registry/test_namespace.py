import re

import pytest

import layerkit as lk
from layerkit import functions as F
from layerkit import links as L
from layerkit.registry.equivalents import _EQUIVALENTS


def test_a_failed_import_gives_the_same_advice_as_a_failed_attribute():
    with pytest.raises(AttributeError, match="Did you mean Linear") as by_attribute:
        _ = L.Linaer
    with pytest.raises(ImportError) as by_import:
        from layerkit.links import Linaer  # noqa: F401
    assert str(by_import.value) == str(by_attribute.value)


@pytest.mark.parametrize(
    ("home", "name", "advice"),
    [
        (F, "cat", "Use F.concatenate("),
        (F, "matmul", "a @ b"),
        (F, "gather", "Use F.take_along_axis("),
        (F, "reshape", "x.reshape("),
        (L, "ModuleList", "Use lk.LinkList"),
        (L, "MSELoss", "F.mse_loss"),
        (L, "BCEWithLogitsLoss", "F.binary_cross_entropy_with_logits("),
        (L, "MultiHeadAttention", "Did you mean MultiheadAttention"),
    ],
)
def test_another_frameworks_name_gets_its_equivalent(home, name, advice):
    with pytest.raises(AttributeError, match=re.escape(advice)):
        getattr(home, name)


def test_the_equivalents_name_what_exists_in_place_of_what_does_not():
    homes = {"F": F, "L": L, "lk": lk, "x": lk.Variable}
    for names, advice in _EQUIVALENTS.items():
        assert not set(names.split()) & set(dir(F))
        for home, name in re.findall(r"\b(F|L|lk|x)\.(\w+)", advice):
            assert hasattr(homes[home], name)
