"""A layer that casts to float32 is measured without its casts, and its own backward is judged."""

import pytest

from tests.checks.twins import only

torch = pytest.importorskip("torch")

from layerkit_torch._checking._widening import float64_for_float32  # noqa: E402

X = torch.randn(3, 4, generator=torch.Generator().manual_seed(0))


def softplus_with(slope, calls=None):
    class Softplus(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            if calls is not None:
                calls.append(None)
            ctx.save_for_backward(x)
            return torch.logaddexp(x.float(), torch.zeros((), dtype=torch.float32)).to(x.dtype)

        @staticmethod
        def backward(ctx, gy):
            return gy * slope(ctx.saved_tensors[0].float())

    return Softplus


def test_each_way_to_ask_for_float32_gives_float64():
    with float64_for_float32():
        cast = X.float(), X.to(torch.float32), X.softmax(0, dtype=torch.float32)
        same = X.half(), X.view(torch.int32).view(torch.float32)
    assert [y.dtype for y in cast] == [torch.float64] * 3
    assert [y.dtype for y in same] == [torch.float16, torch.float32]


def test_a_derived_input_needs_no_scan():
    with_ties, alone = [], []
    assert only("ties", softplus_with(torch.sigmoid, with_ties), X).verdict == "pass"
    only("gradients", softplus_with(torch.sigmoid, alone), X)
    assert len(with_ties) - len(alone) < 2 * 60  # for each of two inputs, two scans take 76


def test_a_small_error_at_a_derived_input_is_found():
    layer = softplus_with(lambda x: torch.sigmoid(x) * torch.where(x == 0, 1.01, 1))
    assert only("zeros", layer, X).wrong == [0]


def test_a_backward_that_overflows_only_in_float32_is_found():
    layer = softplus_with(lambda x: x.exp() / (1 + x.exp()))
    assert {f.cause for f in only("large-inputs", layer, X / 8).findings} == {"nan"}
