import numpy as np
import pytest

import layerkit as lk
from layerkit.checks.api import suite_for
from tests.checks import right_layers, twins


def report_on(make, *args):
    return lk.check_layer(make(*args, np.random.default_rng(0)), raises=False)


@pytest.mark.slow
@pytest.mark.parametrize("make", right_layers.RIGHT)
def test_a_right_layer_passes_with_no_waiver(make):
    report = report_on(make)
    assert report.verdict == "pass", report
    assert report.findings == []


@pytest.mark.parametrize(
    ("make", "check", "reason"),
    [
        (right_layers.log, "zeros", "forward is not finite on inputs with an exact zero"),
        (right_layers.fixed_shape, "empty-batch", "forward refuses another length"),
        (right_layers.cholesky, "zeros", "not positive definite"),
    ],
)
def test_an_input_outside_the_domain_is_skipped_with_the_reason(make, check, reason):
    report = report_on(make)
    assert reason in {outcome.check: outcome.summary for outcome in report.outcomes}[check]
    assert reason in str(report)


@pytest.mark.slow
def test_the_exposing_input_is_shrunk_and_fails_again():
    example = twins.max_gives_all_to_each(True, np.random.default_rng(0))
    report = lk.check_layer(example, raises=False)
    (finding,) = (finding for finding in report.findings if finding.check == "ties")
    assert finding.inputs[0].shape == (1, 2)
    assert "Exposed by ties along axis 1" in finding.message
    assert lk.check_gradients(example.layer, *finding.inputs, raises=False).wrong == [0]


def test_shrinking_invents_no_cause():
    (finding,) = report_on(twins.forgets_epsilon, True).findings
    assert finding.inputs[0].size == 1  # where any error is a constant factor
    assert finding.cause is None


@pytest.mark.slow
def test_inputs_of_ones_are_drawn_like_parameters():
    layer = twins.function(lambda _, x, g: x * g, lambda _, x, g, gy: (gy, (gy * x).sum(0)))
    x = np.random.default_rng(0).standard_normal((4, 3))
    report = lk.check_layer(layer, x, np.ones(3), raises=False)
    assert report.findings[0].check == "random-parameters"
    assert report.wrong == [0]


def test_a_link_gets_more_axes_through_its_functions_signature():
    add = twins.sums_one_axis(True, np.random.default_rng(0)).layer

    class Bias(twins.Gain):
        def forward(self, x):
            return add(x, self.gain)

    report = lk.check_layer(Bias(), twins.floats(np.random.default_rng(0), 4, 3), raises=False)
    assert [(f.check, f.wrong, f.cause) for f in report.findings] == [
        ("more-axes", "gain", "shape")
    ]


def test_state_drawn_by_the_constructor_must_be_saved():
    class Projection(lk.Link):
        def __init__(self):
            super().__init__()
            self.signs = lk.rng().standard_normal(3).astype(np.float32)

        def forward(self, x):
            return x * self.signs

        @classmethod
        def examples(cls, rng):
            yield lk.Example(cls(), twins.floats(rng, 4, 3))

    (finding,) = lk.check_layer(Projection, raises=False).findings
    assert finding.check == "state-dict"
    assert "misses signs" in finding.message


def test_a_signature_of_names_alone_allows_no_more_axes():
    layer = twins.function(lambda _, x, b: x + b, lambda _, x, b, gy: (gy, gy.sum(0)), "x, bias")
    report = lk.check_layer(layer, np.ones((4, 3)), np.ones(3))
    assert "more-axes" in [outcome.check for outcome in report.skipped]


def test_an_input_without_axes_follows_the_batch():
    def backward(self, x, weights, gy):
        return (gy * weights).reshape(len(x), -1), gy * x

    layer = twins.function(lambda _, x, w: x * w, backward, "x, weights: ...")
    report = lk.check_layer(layer, np.ones((4, 3)), np.ones((4, 3)), raises=False)
    assert "empty-batch" in [finding.check for finding in report.findings]


def test_a_matrix_that_is_singular_but_for_rounding_is_skipped():
    for seed in range(4):
        lk.check_layer(right_layers.solve(np.random.default_rng(seed)), seed=seed)


@pytest.mark.slow
def test_a_wrong_tie_inside_a_composite_still_fails():
    example = twins.max_gives_all_to_each(True, np.random.default_rng(0))
    report = lk.check_layer(lambda x: 2 * example.layer(x), *example.inputs, raises=False)
    assert "ties" in [finding.check for finding in report.findings]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["sigmoid", "gelu", "LSTMCell"])
def test_a_saturated_tail_is_no_failure(name):
    suite = suite_for(name)
    for seed in (2, 7, 9):  # these reach subnormal slopes, and gates that forward rounds flat
        assert not suite.report(seed, suite.matching(seed, ["large-inputs"])).findings
