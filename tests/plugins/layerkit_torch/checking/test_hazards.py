"""The notes ``autocast``, ``checkpoint`` and ``saved-tensors``."""

import pytest

from tests.checks.twins import only
from tests.plugins.layerkit_torch.checking.layers import nn, torch

from tests.field_cases.known import frameworks as cases  # isort: skip


def notes_of(check, layer, *inputs):
    report = only(check, layer, *inputs)
    assert report.verdict == "pass"
    return "\n".join(note.message for note in report.notes)


class DecoratedLinear(torch.autograd.Function):
    forward = staticmethod(torch.amp.custom_fwd(cases.Linear.forward, device_type="cpu"))
    backward = staticmethod(torch.amp.custom_bwd(cases.UncastLinear.backward, device_type="cpu"))


def test_a_backward_that_breaks_under_autocast_is_noted_and_the_fix_helps():
    assert "custom_fwd" in notes_of("autocast", cases.UncastLinear, *cases.factors())
    assert not notes_of("autocast", DecoratedLinear, *cases.factors())


class ReadsTwice(cases.Tanh):
    @staticmethod
    def backward(ctx, gy):
        return gy * (1 - ctx.saved_tensors[0] * ctx.saved_tensors[0])


class OwnNoise(nn.Module):
    def __init__(self):
        super().__init__()
        self.generator = torch.Generator().manual_seed(0)

    def forward(self, x):
        return x * torch.rand(x.shape, generator=self.generator)


@pytest.mark.parametrize(
    ("layer", "words"),
    [
        (ReadsTwice, "backward raises under checkpoint(use_reentrant=False)"),
        (OwnNoise(), "the gradients change under checkpoint"),
    ],
    ids=["reads twice", "own generator"],
)
def test_what_breaks_under_checkpointing_is_noted(layer, words):
    assert words in notes_of("checkpoint", layer, torch.randn(3, 4))


@pytest.mark.parametrize("layer", [cases.Tanh, nn.Dropout(), nn.BatchNorm1d(4)], ids=str)
def test_right_layers_get_no_note_for_checkpointing(layer):
    assert not notes_of("checkpoint", layer, torch.randn(3, 4))


def keeping(kept):
    """Return x², which keeps ``kept(x)`` as an attribute of ctx."""

    class Square(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.kept = kept(x)
            return x * x

        @staticmethod
        def backward(ctx, gy):
            return 2 * gy * ctx.kept[0]

    return Square


def test_an_input_or_an_output_on_ctx_is_noted_and_an_intermediate_is_not():
    x = torch.randn(3, 4)
    assert "keeps an output as ctx.y" in notes_of("saved-tensors", cases.LeakyTanh, x)
    assert "keeps an input as ctx.kept" in notes_of("saved-tensors", keeping(lambda x: [x]), x)
    assert not notes_of("saved-tensors", keeping(lambda x: [x.clone()]), x)
    assert not notes_of("saved-tensors", cases.Tanh, x)
