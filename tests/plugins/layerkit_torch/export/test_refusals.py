import pytest

import layerkit as lk
import layerkit_torch

torch = pytest.importorskip("torch")


def full_graph(model, x):
    torch.compile(model, fullgraph=True, backend="eager")(x)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("is_link", [True, False])
@pytest.mark.parametrize(
    ("trace", "message"),
    [
        (full_graph, "Leave out fullgraph=True"),
        (lambda model, x: torch.export.export(model, (x,), strict=True), "torch.export cannot"),
        (lambda model, x: torch.export.export(model, (x,), strict=False), "torch.export cannot"),
        (lambda model, x: torch.jit.trace(model, x), "torch.jit.trace cannot"),
        (lambda model, x: torch.func.linearize(model, x), "linearize cannot"),
    ],
)
def test_a_tracer_gets_an_error_and_the_model_still_runs(trace, message, is_link):
    layer = layerkit_torch.to_torch(lk.links.Tanh() if is_link else lk.functions.tanh)

    class Model(torch.nn.Module):
        def forward(self, x):
            return layer(x) + 1

    x = torch.linspace(-1, 1, 4)
    torch.compiler.reset()
    with pytest.raises(lk.errors.GraphError, match=message):
        trace(Model(), x)
    torch.testing.assert_close(torch.compile(Model(), backend="eager")(x), x.tanh() + 1)
