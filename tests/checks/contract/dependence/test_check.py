import numpy as np
import pytest

import layerkit as lk
from layerkit import functions as F
from layerkit import links as L
from tests.checks.contract.forward_only import forward, normal, outcome, words

X = normal(2, 6)


def causal(function, *inputs, axis=1, signature=None):
    return outcome("causal", forward(function, signature), *(inputs or [X]), causal=axis)


def independent(function, *inputs):
    return outcome("independent", forward(function), *(inputs or [X]), independent=0)


def by_fft(x):
    n = 2 * x.shape[1]
    sums = np.fft.irfft(np.fft.rfft(x, n) * np.fft.rfft(np.ones(x.shape[1], x.dtype), n), n)
    return sums[:, : x.shape[1]]


def shared_maximum(x):
    return np.log(np.exp(x - x.max()).cumsum(1)) + x.max()


@pytest.mark.slow
@pytest.mark.parametrize(
    "function",
    [by_fft, shared_maximum, lambda x: by_fft(x.astype(np.float32)).astype(x.dtype)],
    ids=["fft", "maximum", "float32 inside"],
)
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_rounding_that_depends_on_later_positions_is_no_leak(function, dtype):
    found = causal(function, X.astype(dtype))
    assert found.status == "pass", words(found)


def sees(source, target, share=1.0):
    def function(x):
        y = x.cumsum(1)
        if x.shape[1] > source:
            y[:, target] += share * x[:, source]
        return y

    return function


@pytest.mark.parametrize(("source", "target"), [(3, 2), (48, 47), (128, 127), (200, 5)])
def test_a_leak_is_named_by_its_two_positions_and_its_first_length(source, target):
    found = causal(sees(source, target))
    assert (
        found.summary
        == f"the output at position {target} depends on input 0 at the later position {source}"
    )
    assert (f"right up to {source}, wrong from {source + 1}" in words(found)) == (source > 6)


def test_a_tiny_leak_shows():
    assert causal(sees(3, 2, 1e-5)).status == "fail"
    assert causal(sees(3, 2, 1e-8), X.astype(np.float64)).status == "fail"


def test_a_leak_with_no_gradient_shows():
    assert causal(lambda x: x * (x > np.median(x, 1, keepdims=True))).status == "fail"


def test_a_route_for_the_examples_own_float_is_tried():
    found = causal(lambda x: x[:, ::-1] if x.dtype == np.float32 else x)
    assert "in float32" in words(found)


def test_a_gain_of_zero_hides_no_leak():
    class Gated(lk.Link):
        def __init__(self):
            super().__init__()
            self.gate = lk.Parameter(np.zeros((), np.float32))

        def forward(self, x):
            return x + self.gate * x[:, ::-1]

    assert "with random parameters" in words(outcome("causal", Gated(), X, causal=1))


@pytest.mark.slow
@pytest.mark.parametrize(("is_causal", "status"), [(True, "pass"), (False, "fail")])
def test_attention_is_watched_through_its_keys_and_values(is_causal, status):
    q, k, v = normal(3, 2, 4, 3)
    layer, kwargs = F.scaled_dot_product_attention, {"is_causal": is_causal}
    assert outcome("causal", layer, q, k, v, kwargs=kwargs, causal=-2).status == status


ALLOWED = np.tri(4, dtype=bool)


@pytest.mark.parametrize(
    "mask",
    [ALLOWED, np.where(ALLOWED, 0, -1e9), np.where(ALLOWED, normal(4, 4), -np.inf)],
    ids=["boolean", "additive", "with a bias"],
)
def test_a_causal_mask_among_the_inputs_stays_causal_at_other_lengths(mask):
    def attend(x, mask):
        return F.scaled_dot_product_attention(x, x, x, mask)

    found = outcome("causal", attend, normal(2, 4, 3, dtype=float), mask, causal=1)
    assert found.status == "pass", words(found)
    assert "lengths from 2 to" in words(found)


def test_a_weight_or_a_memory_of_the_same_shape_has_no_positions():
    x, other = normal(2, 4, 4)
    assert independent(np.matmul, x, other).status == "pass"
    assert causal(lambda x, memory: x.cumsum(1) + memory.sum(), x, other).status == "pass"


def test_a_memory_beside_a_mask_and_a_square_table_have_no_positions():
    def decoder(x, memory, mask):
        return np.where(mask, 1, 0).astype(x.dtype) @ x + memory.sum(1, keepdims=True)

    found = causal(decoder, *normal(2, 2, 4, 3), ALLOWED)
    assert found.summary.endswith("no position of input 1, input 2 was changed"), words(found)
    assert causal(np.add, normal(4, 4, 4), normal(4, 4)).status == "pass"


@pytest.mark.parametrize(("axis", "status"), [(1, "pass"), (None, "fail")])
def test_another_samples_mask_may_not_count(axis, status):
    mask = np.arange(6) < np.array([[6], [2]])
    assert independent(lambda x, m: (x * m).sum(1) / m.sum(axis), X, mask).status == status


def test_a_scale_that_a_straight_through_quantiser_shares_is_a_leak():
    def quantise(x):
        scale = F.max(F.abs(x)) / 127
        return x + (np.round((x / scale).data) * scale - x).detach()

    assert outcome("independent", quantise, X, independent=0).status == "fail"


def test_a_second_input_that_must_follow_has_positions():
    found = independent(lambda x, y: x + y[::-1], X, X + 1)
    assert "depends on input 1" in found.summary


def test_tokens_are_changed_within_their_range():
    embedding, tokens = L.Embedding(7, 3), np.array([[1, 4, 2, 6], [0, 3, 3, 5]])
    assert outcome("causal", embedding, tokens, causal=1).status == "pass"
    assert outcome("causal", lambda t: embedding(t)[:, ::-1], tokens, causal=1).status == "fail"


def test_a_named_axis_is_followed_into_the_output():
    def check(function):
        return causal(function, normal(4, 4), axis="steps", signature="x: n steps").status

    assert (check(lambda x: x.cumsum(1).T), check(lambda x: x[:, ::-1].T)) == ("pass", "fail")


def test_samples_that_mix_only_at_another_width_are_found():
    def overruns(x):
        return np.roll(x, 1) if x.shape[1] % 2 else x

    assert "a length of 7 along axis 1" in words(independent(overruns))


def test_an_example_of_one_sample_is_lengthened():
    assert independent(lambda x: x - x.mean(0), X[:1]).status == "fail"


def test_an_output_without_the_axis_is_inconclusive():
    found = causal(lambda x: x[:, ::2])
    assert (found.status, "The output is (2, 3)" in words(found)) == ("inconclusive", True)


@pytest.mark.parametrize(
    ("claim", "error", "text"),
    [
        (2, lk.InputError, r"is \(2, 6\)"),
        ("time", lk.InputError, "signature"),
        (True, TypeError, "axis"),
    ],
)
@pytest.mark.parametrize("check", [lk.check_layer, lk.check_gradients])
def test_a_claim_of_no_axis_is_refused(check, claim, error, text):
    with pytest.raises(error, match=text):
        check(F.tanh, X, causal=claim)


def test_check_gradients_tests_a_claim_at_its_point_and_writes_it_to_reproduce():
    report = lk.check_gradients(F.softmax, X, causal=1, independent=0, raises=False)
    assert [o.status for o in report.outcomes] == ["pass", "fail", "pass"]
    assert "causal=1, independent=0" in str(report)


# The note


class Tracking(lk.Function):
    signature = "x: batch n"

    def __init__(self):
        self.mean = np.zeros(6)

    def forward(self, inputs):
        self.mean[...] += 0.1 * (inputs[0].mean(0) - self.mean)
        return inputs[0] - inputs[0].mean(0)


@pytest.mark.parametrize(
    ("layer", "is_noted"),
    [
        (forward(lambda x: x - x.mean(0), "x: batch n"), True),
        (forward(lambda x: (x - x.mean(0)).T, "x: batch n"), True),
        (forward(lambda x: x - x.mean(0), "x: rows n"), False),
        (forward(lambda x: x.mean(), "x: batch n"), False),
        (forward(lambda x: x @ x.T, "x: batch n"), False),
        (forward(lambda x: (x - x.mean(0), x.mean(0)), "x: batch n"), False),
        (Tracking(), False),
    ],
)
def test_a_batch_that_mixes_is_noted_unless_statistics_are_kept(layer, is_noted):
    found = outcome("independent", layer, X)
    assert not found.findings
    assert [note.check for note in found.notes] == ["independent"] * is_noted
