"""Second derivatives, ``jvp`` and ``vmap`` rules, and complex numbers."""

import pytest

import layerkit as lk
from tests.checks.twins import only
from tests.plugins.layerkit_torch.checking.layers import nn, torch

from tests.field_cases.known import frameworks as cases  # isort: skip


def cube_with(slope):
    """Return x³, whose backward is right, and has the slope ``slope * x`` where 6 x is right."""

    class Cube(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x**3

        @staticmethod
        def backward(ctx, gy):
            (x,) = ctx.saved_tensors
            square = x**2 * slope / 2
            return gy * (square + (3 * x**2 - square).detach())

    return Cube


class Once(cases.SavedGateSiLU):
    backward = staticmethod(
        torch.autograd.function.once_differentiable(cases.SavedGateSiLU.backward)
    )


@pytest.mark.parametrize(
    ("layer", "is_noted", "verdict"),
    [
        (cases.SiLU, False, "pass"),
        (cube_with(6), False, "pass"),
        (cases.SavedGateSiLU, True, "fail"),
        (cube_with(6.001), True, "fail"),
        (Once, False, "fail"),
    ],
    ids=["right", "cube", "saved gate", "6.001", "once"],
)
def test_a_wrong_second_derivative_is_a_note_and_under_order_2_a_failure(layer, is_noted, verdict):
    x = torch.randn(3, 4)
    report = only("second-order", layer, x)
    assert (report.findings, bool(report.notes)) == ([], is_noted)
    assert lk.check_gradients(layer, x, order=2, raises=False).verdict == verdict


def test_the_rule_with_the_wrong_second_derivative_is_named_inside_a_model():
    linear = nn.Linear(4, 4)

    def model(x):
        return cases.SavedGateSiLU.apply(linear(cases.SiLU.apply(x)))

    (finding,) = lk.check_gradients(model, torch.randn(3, 4), order=2, raises=False).findings
    line = cases.SavedGateSiLU.backward.__code__.co_firstlineno
    assert finding.location.endswith((f"frameworks.py:{line}", f"frameworks.py:{line + 1}"))


def product_with(**rules):
    """Return x * y, with a right backward and these further rules."""

    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(*inputs)
        ctx.save_for_forward(*inputs)

    def backward(ctx, gz):
        x, y = ctx.saved_tensors
        return gz * y, gz * x

    rules |= {"forward": lambda x, y: x * y, "setup_context": setup_context, "backward": backward}
    return type(
        "Product", (torch.autograd.Function,), {k: staticmethod(f) for k, f in rules.items()}
    )


def refuse(*args):
    raise NotImplementedError("not for this case")


@pytest.mark.parametrize(
    ("jvp", "status"),
    [
        (lambda ctx, u, v: u * ctx.saved_tensors[1] + v * ctx.saved_tensors[0], "pass"),
        (lambda ctx, u, v: u * ctx.saved_tensors[1], "fail"),
        (lambda ctx, u, v: u * ctx.saved_tensors[1] + 1.001 * v * ctx.saved_tensors[0], "fail"),
        (refuse, "skipped"),
    ],
    ids=["right", "a term is missing", "a small factor", "refuses"],
)
def test_a_jvp_rule_must_agree_with_backward(jvp, status):
    (outcome,) = only("jvp", product_with(jvp=jvp), torch.randn(3, 4), torch.randn(3, 4)).outcomes
    assert outcome.status == status


def to_the_front(info, axes, x, y):
    x, y = (t if axis is None else t.movedim(axis, 0) for t, axis in zip((x, y), axes, strict=True))
    return x * y, 0


def test_a_vmap_rule_is_tried_along_every_axis():
    inputs = torch.randn(3, 3), torch.randn(3, 3)
    assert only("vmap", product_with(vmap=to_the_front), *inputs).verdict == "pass"
    report = only("vmap", product_with(vmap=lambda info, axes, x, y: (x * y, 0)), *inputs)
    assert report.verdict == "fail"
    assert "a batch along axis 1 of x" in report.findings[0].message


@pytest.mark.parametrize("dtype", [torch.complex64, torch.complex128])
def test_a_missing_conjugate_is_named(dtype):
    inputs = [factor.to(dtype) for factor in cases.complex_factors()]
    assert lk.check_gradients(cases.Linear, *inputs).verdict == "pass"
    report = lk.check_gradients(cases.UnconjugatedLinear, *inputs, raises=False)
    assert [finding.cause for finding in report.findings] == ["conjugate", "conjugate"]
    assert "a missing conjugate" in str(report)


@pytest.mark.parametrize(
    ("layer", "dtype"),
    [(torch.abs, torch.complex64), (torch.fft.rfft, torch.float32), (torch.conj, torch.complex64)],
    ids=["to real", "from real", "lazy conjugate"],
)
def test_inputs_and_outputs_may_be_complex_or_real(layer, dtype):
    report = lk.check_layer(layer, torch.randn(3, 4, dtype=dtype))
    assert (report.verdict, report.notes) == ("pass", [])
