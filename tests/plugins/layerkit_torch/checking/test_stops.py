import numpy as np
import pytest

import layerkit as lk

torch = pytest.importorskip("torch")

X = torch.randn(3, 4, generator=torch.Generator().manual_seed(0))


class Scale(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, scale):
        ctx.scale = scale
        return x * scale

    @staticmethod
    def backward(ctx, gy):
        return gy * ctx.scale, None


class HalfDone(torch.autograd.Function):
    """What forward detaches is no excuse for a term that backward leaves out."""

    @staticmethod
    def forward(ctx, x):
        return x + x.detach().sin()

    @staticmethod
    def backward(ctx, gy):
        return gy


def with_a_scale_from_no_grad(x):
    with torch.no_grad():
        scale = torch.ones((), dtype=x.dtype).mul_(x.abs().max())
    return Scale.apply(x, scale)


@pytest.mark.parametrize(
    "layer",
    [
        lambda x: x + (x.round() - x).detach(),
        lambda x: (x.sign() - x).detach().add_(x),
        lambda x: x * torch.detach(x).T.sum(1),
        lambda x: x / x.detach().std().item(),
        lambda x: x * x.detach() * (x >= x.detach().median()),
        lambda x: torch.nn.functional.gumbel_softmax(x, hard=True),
        lambda x: torch.nn.functional.embedding(torch.tensor([0, 2]), x, padding_idx=0),
        lambda x: x * x.clone().detach_(),
        lambda x: x * x.detach().requires_grad_(),
        with_a_scale_from_no_grad,
    ],
)
def test_a_deliberate_stop_passes_with_a_note(layer):
    detach = vars(torch.Tensor)["detach"]
    assert [note.check for note in lk.check_gradients(layer, X).notes] == ["stop-gradient"]
    assert vars(torch.Tensor)["detach"] is detach


@pytest.mark.parametrize(
    "layer",
    [
        lambda x: x * x.data,
        lambda x: x * x.sum().item(),
        lambda x: x * torch.from_numpy(np.exp(x.detach().cpu().numpy())),
        lambda x: x.detach() * 2,
        lambda x: HalfDone.apply(x) * x.detach(),
    ],
)
def test_any_other_cut_still_fails(layer):
    assert lk.check_gradients(layer, X, raises=False).wrong == [0]
