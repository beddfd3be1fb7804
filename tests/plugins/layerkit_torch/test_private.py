"""Each test fails if PyTorch drops, or changes, a private name that the bridge uses."""

import pytest

torch = pytest.importorskip("torch")

from layerkit_torch import _private  # noqa: E402


def test_backward_knows_whether_the_graph_is_retained():
    seen = []
    y = torch.ones((), requires_grad=True) * 2
    y.register_hook(lambda _: seen.append(_private.backward_retains_graph()))
    y.backward(retain_graph=True)
    y.backward()
    assert seen == [True, False]


@pytest.mark.parametrize(
    "convert",
    [
        lambda module: module.double(),
        lambda module: module.to(torch.float64),
        lambda module: torch.nn.Sequential(module).double()[0],
    ],
    ids=["double", "to", "parent"],
)
def test_a_module_is_told_after_a_conversion(convert):
    seen = []

    class Following(_private.CustomizableModule):
        def _after_conversion(self):
            seen.append(self.weight.dtype)

    module = Following()
    module.weight = torch.nn.Parameter(torch.ones(2))
    assert convert(module) is module
    assert seen == [torch.float64]


def test_a_module_chooses_its_name_in_repr():
    class Renamed(_private.CustomizableModule):
        def _display_name(self):
            return "Chosen"

    assert repr(Renamed()) == "Chosen()"
