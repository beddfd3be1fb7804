import numpy as np
import pytest

import layerkit as lk
from layerkit import functions as F
from layerkit import links as L
from tests.checks.contract.forward_only import forward, normal, outcome, words

X = normal(3, 5)


def compared(function, reference, *inputs, **options):
    return outcome("reference", forward(function), *(inputs or [X]), reference=reference, **options)


def mean(x):
    return x.mean(-1, keepdims=True)


def standardise(x):
    return (x - mean(x)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)


def one_pass(x):
    return (x - mean(x)) / np.sqrt(np.maximum(mean(x * x) - mean(x) ** 2, 0) + 1e-5)


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def rotations(x, frequencies):
    angles = np.arange(len(x), dtype=np.float32)[:, None] * frequencies
    return x * np.cos(angles).astype(x.dtype)


def top_two(scores):
    indices = np.argsort(-scores, axis=-1, kind="stable")[:, :2]
    return np.take_along_axis(scores, indices, -1), indices


STEPS = np.arange(5, dtype=np.float32) / 5
RIGHT = {
    "absolute error near zero": (lambda x: 2 * np.exp(-np.logaddexp(0, -2 * x)) - 1, np.tanh),
    "more accurate": (standardise, one_pass),
    "reference overflows": (lambda x: np.logaddexp(x, 0), lambda x: np.log1p(np.exp(x))),
    "reference in float16": (np.tanh, lambda x: np.tanh(x.astype(np.float16).astype(x.dtype))),
    "jumps": (lambda x: np.floor(x * (1 / 0.3)), lambda x: np.floor(x / 0.3)),
    "error grows with the position": (
        lambda x: rotations(x, 50**-STEPS),
        lambda x: rotations(x, np.exp(-STEPS * np.float32(np.log(50)))),
    ),
    "indices among saturated scores": (
        lambda x: (softmax(top_two(x)[0]), top_two(x)[1]),
        lambda x: (softmax(top_two(x)[0]), top_two(softmax(x))[1]),
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize(("function", "reference"), RIGHT.values(), ids=RIGHT)
def test_a_right_rewrite_passes(function, reference):
    found = compared(function, reference)
    assert (found.status, found.notes) == ("pass", []), words(found)


def from_64_on(x):
    return x * np.where(np.arange(x.shape[1]) < 64, 1, 2).astype(x.dtype)


WRONG = {
    "n - 1": (lambda x: x.var(-1, ddof=1), lambda x: x.var(-1), "scale", "n/(n − 1), where n = 5"),
    "sum": (lambda x: x.sum(-1), lambda x: x.mean(-1), "scale", "a sum on one side"),
    "sign": (np.negative, np.positive, "sign", "output = −reference"),
    "offset": (lambda x: x + 0.5, np.positive, "offset", "reference + 0.5"),
    "order": (lambda x: x.reshape(x.shape[::-1]), np.transpose, "order", "in another order"),
    "tiny zeros": (np.zeros_like, lambda x: 1e-9 * x, "zeros", "Each wrong element is zero"),
    "one row": (
        lambda x: x * np.where(np.arange(len(x)) == 2, 3, 1)[:, None],
        np.positive,
        None,
        "only at position 2 of 3 along axis 0",
    ),
    "epsilon": (
        lambda x: x / np.sqrt(mean(x * x) + 1e-6),
        lambda x: x / np.sqrt(mean(x * x) + 1e-5),
        "small-inputs",
        "at small inputs",
    ),
    "clip": (lambda x: x.clip(-20, 20), np.positive, "large-inputs", "at large inputs"),
    "overflow": (lambda x: np.log1p(np.exp(x)), lambda x: np.logaddexp(x, 0), "not-finite", "inf"),
    "cancellation": (one_pass, standardise, "accuracy", "not a wrong formula"),
    "last block": (
        from_64_on,
        np.positive,
        "lengths",
        "partial block along axis 1, from position 64",
    ),
    "a route for float32": (
        lambda x: x * (1.001 if x.dtype == np.float32 else 1),
        np.positive,
        "accuracy",
        "only float32 takes",
    ),
    "shape": (lambda x: x.sum(-1, keepdims=True), lambda x: x.sum(-1), "shape", "(3, 1)"),
    "structure": (np.positive, lambda x: (x, x), "structure", "output[0], output[1]"),
    "integers": (
        lambda x: (x, x.argmin(-1)),
        lambda x: (x, x.argmax(-1)),
        None,
        "output[1] differs",
    ),
}


@pytest.mark.parametrize(("function", "reference", "cause", "text"), WRONG.values(), ids=WRONG)
def test_a_wrong_rewrite_fails_with_its_cause(function, reference, cause, text):
    found = compared(function, reference)
    assert (found.status, found.findings[0].cause) == ("fail", cause), words(found)
    assert text in words(found)


def test_a_failure_has_the_shortest_length_and_inputs_that_show_it():
    found = compared(from_64_on, np.positive)
    assert "right up to 64, wrong from 65" in words(found)
    (x,) = found.findings[0].inputs
    assert x.shape == (2, 65)
    assert not np.allclose(from_64_on(x.data), x.data)


def test_a_maximum_rises_from_block_to_block_wherever_the_example_has_it():
    def never_rescaled(x):
        blocks = np.split(x, range(64, x.shape[1], 64), axis=1)
        tops = np.maximum.accumulate([block.max() for block in blocks])
        return tops[-1] + np.log(
            sum(np.exp(b - t).sum() for b, t in zip(blocks, tops, strict=True))
        )

    falling = np.linspace(2, -2, 8, dtype=np.float32)[None]
    found = compared(never_rescaled, lambda x: np.logaddexp.reduce(x, None), falling)
    assert found.findings[0].cause == "lengths"


@pytest.mark.parametrize("shape", [(3, 5), (40, 500)])
def test_an_error_of_the_stated_size_shows_and_a_far_smaller_one_passes(shape):
    x = normal(*shape)

    def at_point(factor):
        options = {"reference": lambda x: factor * np.tanh(x), "raises": False}
        return lk.check_gradients(F.tanh, x, **options).outcomes[1]

    resolution = at_point(1).resolution
    assert resolution < 1e-3
    assert at_point(1 + 1.5 * resolution).status == "fail"
    assert at_point(1 + resolution / 10).status == "pass"


def test_a_long_example_hides_no_small_error():
    assert compared(lambda x: x * 1.0002, np.positive, normal(2, 2000)).status == "fail"


def test_a_float64_example_may_have_short_constants_but_not_overflow_in_float32():
    x = X.astype(np.float64)
    assert compared(lambda x: 1.442695 * x, lambda x: x / np.log(2), x).status == "pass"

    def guarded_too_late(x):
        return np.where(x > 500, x, np.log1p(np.exp(x)))

    found = compared(guarded_too_late, lambda x: np.logaddexp(x, 0), x)
    assert (found.status, found.findings[0].cause) == ("fail", "not-finite")


def test_a_positive_example_finds_a_wrong_negative_side_and_spares_a_logarithm():
    x = np.abs(X) + 0.5
    assert compared(np.positive, lambda x: np.maximum(x, 0), x).status == "fail"
    assert compared(lambda x: np.exp(2 * np.log(x)), np.square, x).status == "pass"


@pytest.mark.parametrize(("fill", "notes"), [(0, ["unchecked"]), (-1e9, []), (-np.inf, [])])
def test_a_number_where_the_reference_is_infinite_is_a_note(fill, notes):
    found = compared(lambda x: np.where(x > 0, x, fill), lambda x: np.where(x > 0, x, -np.inf))
    assert (found.status, [note.check for note in found.notes]) == ("pass", notes)


def test_a_factor_of_two_is_not_put_down_to_a_length_of_two():
    assert "reference × 2." in words(compared(lambda x: 2 * x, np.positive, normal(2, 5)))


def test_a_mask_keeps_its_two_values():
    for mask in (np.ones((3, 5), np.float32), (X > 0).astype(np.float32)):
        found = compared(np.multiply, lambda x, m: np.where(m == 0, 0, x), X, mask)
        assert found.status == "pass", words(found)


def test_a_reference_need_not_take_the_leading_axes_of_a_signature():
    def check(axis, reference_axis):
        layer = forward(lambda x: x - x.mean(axis, keepdims=True), "x: ... n")
        plain = lambda x: x - x.mean(reference_axis, keepdims=True)  # noqa: E731
        return outcome("reference", layer, X, reference=plain).status

    assert (check(-1, 1), check(1, -1)) == ("pass", "fail")


def test_waivers_and_a_declared_accuracy_hold():
    assert compared(from_64_on, np.positive, waive={"lengths": "fixed"}).status == "pass"
    assert compared(lambda x: x * 1.001, np.positive, accuracy=1e-2).status == "pass"
    assert compared(lambda x: x * 1.1, np.positive, accuracy=1e-2).status == "fail"


def test_a_reference_that_raises_is_inconclusive_with_its_own_line():
    found = compared(np.tanh, lambda x: x.tanh())
    assert found.status == "inconclusive"
    assert "x.tanh()" in words(found)
    assert "as plain arrays" in words(found)
    assert compared(np.tanh, lambda x: x * np.nan).status == "inconclusive"


def test_a_reference_gets_only_plain_arrays():
    seen = set()
    constant = lk.Variable(X + 1, requires_grad=False)
    compared(np.add, lambda x, c: seen.update(map(type, (x, c))) or x + c, X, constant)
    assert seen == {np.ndarray}


def test_a_layer_with_nothing_to_differentiate_is_judged_by_its_reference():
    layer = forward(lambda x: x.argmax(-1))
    assert lk.check_layer(layer, X, reference=lambda x: (-x).argmin(-1)).verdict == "pass"
    report = lk.check_layer(layer, X, reference=lambda x: x.argmin(-1), raises=False)
    assert [finding.check for finding in report.findings] == ["reference"]


@pytest.mark.parametrize("reference", [X, L.Linear])
def test_a_reference_that_is_no_function_is_refused(reference):
    with pytest.raises(TypeError, match="reference"):
        lk.check_layer(F.tanh, X, reference=reference)


def test_the_page_draws_the_output_beside_the_reference():
    report = lk.check_gradients(F.tanh, X, reference=np.sin, raises=False)
    assert [f.check for f in report.findings] == ["reference"]
    assert "reference=reference" in str(report)
    for title in ("output", "reference", "difference"):
        assert f'aria-label="{title}"' in report._repr_html_()


# reference_forward


class Scale(lk.Function):
    signature = "x: ... n"

    def __init__(self, factor=2.0, used=None):
        self.factor, self.used = factor, used or factor

    def reference_forward(self, inputs):
        return inputs[0] * self.factor

    def forward(self, inputs):
        return inputs[0] * self.used

    def backward(self, inputs, grad_outputs):
        return grad_outputs[0] * self.used


@pytest.mark.parametrize(("used", "status"), [(3.0, "pass"), (3.1, "fail")])
def test_reference_forward_counts_on_an_instance_a_class_and_inside_a_link(used, status):
    class Block(lk.Link):
        def __init__(self):
            super().__init__()
            self.linear = L.Linear(5, 2)

        def forward(self, x):
            return Scale(3.0, used)(self.linear(x))

    assert outcome("reference", Scale(3.0, used), X).status == status
    assert outcome("reference", Scale, X, kwargs={"factor": 3.0, "used": used}).status == status
    assert outcome("reference", Block(), X).status == status
    assert lk.check_gradients(Scale(3.0, used), X, raises=False).verdict == status


# Half floats


def half_only(function):
    def kernel(x):
        if x.dtype != np.float16:
            raise TypeError("only float16")
        return function(x.astype(np.float32)).astype(np.float16)

    return kernel


def test_a_half_examples_formula_is_judged_in_float32():
    found = compared(lambda x: np.tanh(x * 1.001), np.tanh, X.astype(np.float16))
    assert found.status == "fail"
    assert "in float32, so it is the formula" in words(found)


def test_a_loss_of_accuracy_in_a_half_float_is_a_note():
    def wide(x):
        return x.astype(np.promote_types(x.dtype, np.float32)).cumsum(-1).astype(x.dtype)

    found = compared(lambda x: x.cumsum(-1), wide, np.abs(X).astype(np.float16))
    assert (found.status, [note.check for note in found.notes]) == ("pass", ["half-precision"])
    assert compared(wide, wide, np.abs(X).astype(np.float16)).notes == []


def test_a_kernel_that_takes_only_a_half_float_is_judged_in_it():
    x = X.astype(np.float16)
    assert compared(half_only(np.tanh), np.tanh, x).status == "pass"
    assert compared(half_only(lambda x: 1.01 * np.tanh(x)), np.tanh, x).status == "fail"


def test_a_layer_that_rounds_to_its_half_float_inside_is_not_judged_in_float32():
    found = compared(lambda x: np.tanh(x).astype(np.float16), np.tanh, X.astype(np.float16))
    assert found.status == "pass", words(found)
