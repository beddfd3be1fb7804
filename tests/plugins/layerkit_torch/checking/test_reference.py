import pytest

import layerkit as lk
from layerkit import links as L
from tests.checks.contract.forward_only import outcome, words

torch = pytest.importorskip("torch")
nn, TF = torch.nn, torch.nn.functional


@pytest.fixture
def x():
    torch.manual_seed(0)
    return torch.randn(4, 6)


def compared(layer, reference, *inputs):
    return outcome("reference", layer, *inputs, reference=reference)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
def test_a_module_gets_the_layers_parameters_in_any_dtype(x, dtype):
    reference = nn.Linear(6, 3)
    before = reference.weight.detach().clone()
    found = compared(nn.Linear(6, 3).to(dtype), reference, x.to(dtype))
    assert (found.status, found.notes) == ("pass", []), words(found)
    assert torch.equal(reference.weight, before)
    assert reference.weight.grad is None


def test_a_link_and_a_module_can_be_each_others_reference(x):
    assert compared(L.LayerNorm(6), nn.LayerNorm(6), x.numpy()).status == "pass"
    assert compared(nn.LayerNorm(6), L.LayerNorm(6), x).status == "pass"
    assert compared(L.LayerNorm(6, eps=1e-6), nn.LayerNorm(6), x.numpy()).status == "fail"


@pytest.mark.parametrize(("power", "status"), [(1, "pass"), (2, "fail")])
def test_a_function_shares_the_layers_parameters(x, power, status):
    layer = nn.RMSNorm(6, eps=1e-5)
    found = compared(layer, lambda x: TF.rms_norm(x, (6,), layer.weight**power, 1e-5), x)
    assert found.status == status


def test_containers_are_matched_by_key_and_position(x):
    def layer(x):
        return {"top": tuple(x.topk(2)), "y": x.sin()}

    assert compared(layer, lambda x: {"y": x.sin(), "top": x.topk(2)}, x).status == "pass"
    found = compared(layer, lambda x: {"z": x.sin(), "top": x.topk(2)}, x)
    assert found.findings[0].cause == "structure"


def test_a_reference_without_a_graph_is_compared_in_its_outputs(x):
    found = compared(torch.tanh, lambda x: torch.from_numpy(x.numpy()).tanh(), x)
    assert found.summary.startswith("the outputs agree")


@pytest.mark.parametrize(("scale", "status"), [(1, "pass"), (0.7, "fail")])
def test_dropout_gets_the_same_mask(x, scale, status):
    assert compared(lambda x: scale * TF.dropout(x, 0.3), nn.Dropout(0.3), x).status == status


def half_kernel(dtype, factor):
    class Kernel(torch.autograd.Function):
        reference_forward = staticmethod(TF.silu)

        @staticmethod
        def forward(ctx, x):
            assert x.dtype == dtype
            ctx.save_for_backward(x)
            return TF.silu(x.float()).to(dtype)

        @staticmethod
        def backward(ctx, gy):
            x = ctx.saved_tensors[0].float()
            return (factor * gy * x.sigmoid() * (1 + x * (1 - x.sigmoid()))).to(dtype)

    return Kernel


@pytest.mark.parametrize(("dtype", "error"), [(torch.float16, 0.01), (torch.bfloat16, 0.05)])
def test_the_gradient_of_a_half_kernel_is_compared_with_the_references(x, dtype, error):
    assert lk.check_layer(half_kernel(dtype, 1), x.to(dtype)).verdict == "pass"
    report = lk.check_layer(half_kernel(dtype, 1 + error), x.to(dtype), raises=False)
    assert report.wrong == [0]


def test_a_transformer_layer_is_causal_only_with_its_mask():
    block = nn.TransformerEncoderLayer(8, 2, 8, batch_first=True)

    def masked(x):
        return block(x, nn.Transformer.generate_square_subsequent_mask(x.shape[1], dtype=x.dtype))

    x = torch.randn(2, 5, 8)
    assert lk.check_gradients(masked, x, causal=1, independent=0).verdict == "pass"
    assert outcome("causal", block, x, causal=1).status == "fail"
