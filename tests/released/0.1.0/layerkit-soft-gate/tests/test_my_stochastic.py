"""The checks come from layerkit, so they improve with it. Add tests of forward's values here."""

from collections.abc import Callable

import layerkit as lk
from layerkit.testing import parametrize_layers

import layerkit_soft_gate as plugin

LAYERS = {
    "my_stochastic": plugin.MyStochasticFunction,
    "MyStochastic": plugin.MyStochastic,
}


@parametrize_layers(*LAYERS.values())
def test_contract(layer_check: Callable[[], object]) -> None:
    layer_check()


def test_layers_are_registered() -> None:
    registry = lk.Registry({"under_test": plugin}, discover=False)
    for name, layer in LAYERS.items():
        assert registry.get(name) is layer
