import pytest

from layerkit import links as L


def test_a_failed_import_gives_the_same_advice_as_a_failed_attribute():
    with pytest.raises(AttributeError, match="Did you mean Linear") as by_attribute:
        _ = L.Linaer
    with pytest.raises(ImportError) as by_import:
        from layerkit.links import Linaer  # noqa: F401
    assert str(by_import.value) == str(by_attribute.value)
