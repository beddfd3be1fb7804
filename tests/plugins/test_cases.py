"""What the table of cases shows without PyTorch."""

from tests.plugins.cases import CASES, bundled


def test_the_table_has_every_bundled_layer():
    assert set(CASES) == set(bundled())
