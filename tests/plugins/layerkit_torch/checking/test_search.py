"""The parts of the search that go through PyTorch's backend."""

import pytest

import layerkit as lk
from tests.checks.twins import only

torch = pytest.importorskip("torch")

X = torch.randn(3, 4, generator=torch.Generator().manual_seed(0))


def bias_with(total):
    class AddBias(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, bias):
            return x + bias

        @staticmethod
        def backward(ctx, gy):
            return gy, total(gy)

    return AddBias


def test_a_long_sum_in_bfloat16_is_noted():
    (note,) = only("half-precision", bias_with(sum), X, X[0]).notes
    assert "an element is 256 where float64 gives 1024" in note.message
    assert only("half-precision", bias_with(lambda gy: gy.sum(0)), X, X[0]).notes == []


def test_pytorchs_own_sums_are_not_noted():
    assert only("half-precision", torch.nn.LayerNorm(4), X).notes == []


@pytest.mark.parametrize("allocate", [lambda g: torch.empty(4), lambda g: g.new_empty(4)])
def test_memory_that_is_never_written_is_named(allocate):
    layer = bias_with(lambda gy: allocate(gy).add_(gy.sum(0)))
    (finding,) = lk.check_gradients(layer, X, X[0], raises=False).findings
    assert (finding.cause, finding.wrong) == ("uninitialized-memory", 1)
    assert "new_empty" not in vars(torch.Tensor)


def test_one_tensor_is_given_for_two_inputs():
    def product(a, b):
        return a * a.data if a is b else a * b

    assert only("shared-input", product, X, -X.flip(0)).wrong == [0]


def test_an_edit_in_place_rules_that_out():
    assert only("shared-input", lambda a, b: a.mul_(b), X, -X.flip(0)).findings == []


def test_a_long_sum_in_forward_is_noted_whatever_the_examples_signs():
    assert len(only("half-precision", lambda x: sum(x), (X - X.mean(0)).bfloat16()).notes) == 1


def test_scores_that_are_lost_beside_a_masks_constant_are_no_failure():
    def attend(x, mask):
        return (x + (1 - mask) * torch.finfo(x.dtype).min).softmax(-1)

    assert only("masks", attend, X, torch.tensor([[1, 1, 0, 0]] * 3)).verdict == "pass"


class ClipWithoutMask(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clamp(-50, 50)

    @staticmethod
    def backward(ctx, gy):
        return gy


class ClippedLinear(torch.nn.Linear):
    def forward(self, x):
        return super().forward(ClipWithoutMask.apply(x))


def test_a_float32_module_with_a_matrix_fails_at_a_derived_input():
    """To judge the fault, the example is opened again while the parameters are in float64."""
    assert only("large-inputs", ClippedLinear(4, 2), X).wrong == [0]
