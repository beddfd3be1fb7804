"""A hand-written Function is seen as PyTorch runs it, and blamed by name and line."""

import dataclasses

import pytest

import layerkit as lk
from tests.checks.twins import only
from tests.plugins.layerkit_torch.checking.layers import (
    Averaging,
    Right,
    Writing,
    failed_checks,
    point,
    product_with,
    summary,
)

torch = pytest.importorskip("torch")
nn = torch.nn

X = torch.randn(3, 4, generator=torch.Generator().manual_seed(0))


def line_of(function):
    return f"test_rules.py:{function.__code__.co_firstlineno}"


def first_line(layer, *inputs, check=lk.check_gradients):
    return str(check(layer, *inputs, raises=False)).splitlines()[0]


@pytest.mark.parametrize("is_right", [True, False])
def test_backward_meets_none_where_it_asked_for_that(is_right):
    class TwoMultiples(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.set_materialize_grads(False)
            return 2 * x, 3 * x

        @staticmethod
        def backward(ctx, ga, gb):
            if not is_right and (ga is None or gb is None):
                return None
            return (0 if ga is None else 2 * ga) + (0 if gb is None else 3 * gb)

    assert failed_checks(TwoMultiples, X) == (set() if is_right else {"each-output"})


@pytest.mark.parametrize(("factor", "verdict"), [(2, "pass"), (1, "fail")])
def test_forward_and_backward_may_be_classmethods(factor, verdict):
    class Square(torch.autograd.Function):
        @classmethod
        def forward(cls, ctx, x):
            ctx.save_for_backward(x)
            return x * x

        @classmethod
        def backward(cls, ctx, gy):
            return factor * gy * ctx.saved_tensors[0]

    for layer in (Square, lambda x: Square.apply(x)):
        assert lk.check_gradients(layer, X, raises=False).verdict == verdict


@pytest.mark.parametrize("slope", [1, 0.5])
def test_an_estimator_that_only_training_uses_gets_its_surrogate(slope):
    class Round(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x.round())
        backward = staticmethod(lambda ctx, gy: slope * gy)
        surrogate_forward = staticmethod(lambda x: x)

    class Quantiser(nn.Module):
        def forward(self, x):
            return Round.apply(x) if self.training else x.clone()

    assert failed_checks(Quantiser().eval(), X) == (set() if slope == 1 else {"other-mode"})


def test_a_kink_between_right_calls_is_skipped_and_one_inside_a_call_is_not():
    report = lk.check_layer(lambda x: torch.relu(x) - torch.relu(-x), X)
    assert "the chain rule fails at their kinks" in str(report)

    class Abs(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x.abs()

        @staticmethod
        def backward(ctx, gy):
            (x,) = ctx.saved_tensors
            return gy * torch.where(x == 0, 3, x.sign())

    assert "zeros" in failed_checks(lambda x: 2 * Abs.apply(x), X)


def test_resizing_the_upstream_gradient_is_a_write():
    def backward(x, gain, gy):
        gradients = gy * gain, (gy * x).sum(0)
        gy.resize_(100)
        return gradients

    text = str(lk.check_gradients(product_with(backward), *point(), raises=False))
    assert "Gain.backward wrote into grad_outputs[0]" in text
    assert "storage" not in text


class Sine(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x.sin()

    @staticmethod
    def backward(ctx, gy):
        return gy * ctx.saved_tensors[0].cos()


class WrongSine(Sine):
    @staticmethod
    def backward(ctx, gy):
        return gy * ctx.saved_tensors[0].sin()


class RaisingSine(Sine):
    @staticmethod
    def backward(ctx, gy):
        raise KeyError("slope")


@pytest.mark.parametrize("culprit", [WrongSine, RaisingSine])
def test_a_composite_blames_its_wrong_rule_in_the_first_line(culprit):
    head = first_line(lambda x: Sine.apply(culprit.apply(Sine.apply(x))), X)
    assert f"{culprit.__name__}.backward at " in head
    assert head.endswith(line_of(culprit.backward))


def test_a_write_and_a_layout_are_blamed_too():
    flat = product_with(lambda x, gain, gy: (gy.view(-1).view(gy.shape) * gain, (gy * x).sum(0)))
    for function in (Writing, flat):
        layer = lambda x, gain, f=function: f.apply(x, gain).contiguous()  # noqa: E731
        assert "Gain.backward at" in first_line(layer, *point(), check=lk.check_layer)


def test_a_right_rule_is_not_blamed_for_a_cut_beside_it():
    (finding,) = lk.check_gradients(lambda x: Sine.apply(x) * x.data, X, raises=False).findings
    assert finding.location is None
    assert "Sine is right on its own: look for .data" in finding.message


@torch.library.custom_op("layerkit_tests::cube", mutates_args=())
def cube(x: torch.Tensor, *, factor: float = 1.0) -> torch.Tensor:
    return factor * x**3


def cube_backward(ctx, gy):
    return 2 * gy * ctx.saved_tensors[0] ** 2


def save_inputs(ctx, inputs, keyword_only_inputs, output):
    ctx.save_for_backward(*inputs)


cube.register_autograd(cube_backward, setup_context=save_inputs)


@torch.library.custom_op("layerkit_tests::total", mutates_args=())
def total(parts: list[torch.Tensor]) -> torch.Tensor:
    return parts[0] + parts[1]


def total_backward(ctx, gy):
    return [gy, -gy]


total.register_autograd(total_backward)


@pytest.mark.parametrize(
    ("layer", "name", "backward"),
    [
        (cube, "layerkit_tests::cube", cube_backward),
        (torch.ops.layerkit_tests.cube, "layerkit_tests::cube", cube_backward),
        (lambda x: Sine.apply(cube(x, factor=1.0)), "layerkit_tests::cube.backward", cube_backward),
        (lambda x: Sine.apply(total([x, 2 * x])), "layerkit_tests::total.backward", total_backward),
    ],
)
def test_a_custom_op_blames_the_registered_function(layer, name, backward):
    head = first_line(layer, X)
    assert name in head
    assert head.endswith(f"{line_of(backward)} ({backward.__name__})")


def test_a_gradient_that_the_engine_would_cast_is_named():
    widening = product_with(lambda x, gain, gy: ((gy * gain).double(), (gy * x).sum(0)))
    (finding,) = lk.check_layer(widening, *point(), raises=False).findings
    assert finding.check == "dtype"
    assert "Gain.backward returns float64 for input 0 (x)" in finding.message
    assert "torch.zeros" in finding.message


class Take(torch.autograd.Function):
    @staticmethod
    def forward(ctx, table, index, scale):
        ctx.save_for_backward(table, index)
        ctx.scale = scale
        return table[index] * scale

    @staticmethod
    def backward(ctx, gy):
        table, index = ctx.saved_tensors
        gradient = torch.zeros_like(table)
        gradient[index] = gy * ctx.scale
        return gradient, None, None


def test_a_finding_has_pytorchs_tensors_and_pytorchs_advice():
    table, index = torch.randn(5).requires_grad_(), torch.tensor([0, 3, 1, 2])
    report = lk.check_layer(Take, table, index, kwargs={"scale": 2.0}, raises=False)
    (finding,) = report.findings
    assert [type(x) for x in finding.inputs] == [torch.Tensor, torch.Tensor]
    assert (finding.inputs[0].dtype, finding.kwargs) == (torch.float32, {"scale": 2.0})
    Take.apply(*finding.inputs, **finding.kwargs).sum().backward()
    assert not lk.check_gradients(Take, *finding.inputs, kwargs=finding.kwargs, raises=False)
    assert "index_add_" in finding.message
    assert "np." not in finding.message


def test_pytorch_is_left_unpatched():
    before = torch.autograd.function.BackwardCFunction.apply
    assert summary(lk.check_gradients(Averaging, *point(), raises=False))[0] == "fail"
    with pytest.raises(RuntimeError):
        lk.check_gradients(Right, X, torch.ones(7))
    assert torch.autograd.function.BackwardCFunction.apply is before
    assert all("apply" not in vars(cls) for cls in torch.autograd.Function.__bases__)


def test_a_value_that_changes_when_a_gradient_is_needed_fails():
    class Shifty(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: 2 * x + ctx.needs_input_grad[0])
        backward = staticmethod(lambda ctx, gy: 2 * gy)

    assert summary(lk.check_gradients(Shifty, X, raises=False)) == ("fail", set(), {"value"})


def test_a_right_rule_is_not_blamed_for_having_more_calls_than_are_tried():
    def layer(x):
        return sum(Sine.apply(k * x) for k in range(1, 20)) * x.data

    assert lk.check_gradients(layer, X, raises=False).findings[0].location is None


def test_a_layer_that_to_torch_wraps_is_blamed_itself():
    from layerkit_torch import to_torch

    class Halving(lk.Function):
        def forward(self, inputs):
            return inputs[0] / 2

        def backward(self, inputs, grad_outputs):
            return grad_outputs[0]

    wrapped = to_torch(Halving())
    head = first_line(lambda x: Sine.apply(wrapped(x)), X)
    assert "Halving.backward at" in head
    assert head.endswith(line_of(Halving.backward))


def test_outputs_in_a_dataclass_are_checked():
    boxed = dataclasses.make_dataclass("Boxed", ["y"])
    assert not lk.check_gradients(lambda x: (x, boxed(WrongSine.apply(x))), X, raises=False)


@pytest.mark.parametrize(
    ("edit", "verdict"),
    [(lambda view: view.unsqueeze_(0), "pass"), (lambda view: view.clamp_(-1e9, 1e9), "fail")],
    ids=["reshapes a view", "writes the same values"],
)
def test_reshaping_a_view_in_place_is_no_write(edit, verdict):
    def backward(x, gain, gy):
        edit(gy[None])
        return gy * gain, (gy * x).sum(0)

    assert only("no-writes", product_with(backward), *point()).verdict == verdict


def test_the_parameters_inside_a_reentrant_checkpoint_pass_needs_grad():
    linear = nn.Linear(4, 2)

    def layer(x):
        return torch.utils.checkpoint.checkpoint(linear, x, use_reentrant=True)

    assert only("needs-grad", layer, torch.randn(3, 4)).verdict == "pass"


@pytest.mark.parametrize(("transposes", "verdict"), [(True, "pass"), (False, "fail")])
def test_a_sparse_constant_is_passed_on_as_it_is(transposes, verdict):
    class Propagate(torch.autograd.Function):
        @staticmethod
        def forward(ctx, adjacency, x):
            ctx.save_for_backward(adjacency)
            return adjacency @ x

        @staticmethod
        def backward(ctx, gy):
            (adjacency,) = ctx.saved_tensors
            return None, (adjacency.t() if transposes else adjacency) @ gy

    with lk.capture() as examples:
        Propagate.apply(torch.ones(3, 3).tril().to_sparse(), X.clone().requires_grad_())
    assert lk.check_layer(*examples, raises=False).verdict == verdict


def test_a_gain_of_ones_is_not_taken_for_gradient_scaling():
    report = lk.check_gradients(Averaging, X, torch.ones(4), raises=False)
    assert report.wrong == [1]
    assert "declare it" not in str(report)
