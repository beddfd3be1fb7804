"""A custom operator's schema and fake kernel."""

import pytest

from tests.checks.twins import only
from tests.plugins.layerkit_torch.checking.layers import torch

from tests.field_cases.known import frameworks as cases  # isort: skip


def test_a_fake_kernel_must_give_the_real_strides():
    assert only("fake-kernel", cases.promises_columns, *cases.factors()).verdict == "pass"
    (finding,) = only("fake-kernel", cases.promises_rows, *cases.factors()).findings
    assert "the fake kernel of field_cases::promises_rows" in finding.message


def test_a_fake_kernel_is_also_tried_where_the_axes_differ():
    @torch.library.custom_op("layerkit_fake::transpose", mutates_args=())
    def transpose(x: torch.Tensor) -> torch.Tensor:
        return x.T.clone(memory_format=torch.contiguous_format)

    transpose.register_fake(lambda x: x.new_empty(x.shape))
    transpose.register_autograd(lambda ctx, gy: gy.T)
    assert only("fake-kernel", transpose, torch.randn(3, 3)).verdict == "fail"


@pytest.mark.parametrize(("counts", "verdict"), [(False, "pass"), (True, "fail")])
def test_a_write_that_the_schema_does_not_declare_fails(counts, verdict):
    @torch.library.custom_op(f"layerkit_schema::double_{verdict}", mutates_args=())
    def double(x: torch.Tensor, calls: torch.Tensor) -> torch.Tensor:
        if counts:
            calls += 1
        return 2 * x

    double.register_autograd(lambda ctx, gy: (2 * gy, None))
    assert only("schema", double, torch.randn(3), torch.tensor(0)).verdict == verdict
