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
        (lambda model, x: torch.fx.symbolic_trace(model), "torch.fx cannot"),
    ],
)
def test_a_tracer_gets_an_error_and_the_model_still_runs(trace, message, is_link):
    layer = layerkit_torch.to_torch(lk.links.Tanh() if is_link else lk.functions.tanh)

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = layer

        def forward(self, x):
            return self.layer(x) + 1

    x = torch.linspace(-1, 1, 4)
    torch.compiler.reset()
    with pytest.raises(lk.errors.GraphError, match=message):
        trace(Model(), x)
    torch.testing.assert_close(torch.compile(Model(), backend="eager")(x), x.tanh() + 1)


def training_step(layer, x):
    x = x.clone().requires_grad_()
    layer(x).sum().backward()
    return x.grad


@pytest.mark.slow
@pytest.mark.filterwarnings("error:Dynamo does not know")
@pytest.mark.parametrize(
    "use",
    [
        training_step,
        lambda layer, x: torch.vmap(layer)(x),
        lambda layer, x: torch.vmap(torch.func.grad(layer))(x),
        lambda layer, x: torch.func.jvp(layer, (x,), (x,))[1],
    ],
    ids=["backward", "vmap", "vmap-grad", "jvp"],
)
def test_the_compiler_stays_out_of_backward_and_of_transforms(use):
    is_compiled = []

    class Square(lk.Function):
        def forward(self, inputs):
            is_compiled.append(torch.compiler.is_dynamo_compiling())
            return inputs[0] ** 2

        def backward(self, inputs, grad_outputs):
            is_compiled.append(torch.compiler.is_dynamo_compiling())
            return 2 * inputs[0] * grad_outputs[0]

    x = torch.linspace(-1, 1, 4)
    torch.compiler.reset()
    found = torch.compile(use, backend="aot_eager")(layerkit_torch.to_torch(Square), x)
    torch.testing.assert_close(found, use(torch.square, x))
    assert set(is_compiled) == {False}


def test_a_write_into_an_input_names_the_fix():
    batch_norm = layerkit_torch.to_torch(lk.functions.batch_norm)
    with pytest.raises(ValueError, match="in a link's buffers"):
        batch_norm(torch.ones(2, 3), torch.zeros(3), torch.ones(3), training=True)
