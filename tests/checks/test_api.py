import json
import pickle
import types

import numpy as np
import pytest

import layerkit as lk
from layerkit.checks.contract import CONTRACT
from layerkit.checks.runner import Suite
from tests.checks import twins

X = np.random.default_rng(0).standard_normal((4, 3))


class Log(lk.Function):
    signature = "x: ... n"

    def forward(self, inputs):
        return np.log(inputs[0])

    def backward(self, inputs, grad_outputs):
        return grad_outputs[0] / inputs[0]


class Flipped(Log):
    def backward(self, inputs, grad_outputs):
        return -super().backward(inputs, grad_outputs)


def test_a_failure_raises_with_its_report():
    with pytest.raises(AssertionError) as caught:
        lk.check_gradients(Flipped(), abs(X), seed=3)
    report = caught.value.report
    assert (report.verdict, report.wrong, report.findings[0].cause) == ("fail", [0], "sign")
    lines = str(caught.value).splitlines()
    assert lines[0].startswith("FAIL  Flipped: wrong gradient for input x (4, 3)")
    assert "backward at" in lines[0]
    assert lines[-1] == "  Reproduce: lk.check_gradients(layer, x, seed=3)"
    assert len(lines) <= 15
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)
    assert json.loads(json.dumps(report.to_dict(), allow_nan=False))["wrong"] == [0]


def test_a_pass_says_how_small_an_error_would_have_shown():
    assert "would have shown" in str(lk.check_gradients("tanh", X))
    assert "would have shown" in str(lk.check_layer("tanh"))


def test_inconclusive_raises_too():
    with pytest.raises(lk.CheckFailed, match="INCONCLUSIVE"):
        lk.check_gradients(Log, -abs(X))


@pytest.mark.parametrize("check", [lk.check_gradients, lk.check_layer])
@pytest.mark.parametrize(
    ("arguments", "settings", "message"),
    [
        ((lambda x: x, np.arange(3)), {}, "nothing to differentiate"),
        ((lambda x: x.data.argmax(), X), {}, "no float output"),
        ((Log(), X + 1j), {}, "Complex"),
        ((Log(), X, X), {}, "got 2 inputs"),
        ((lk.get("Linear"), X), {}, "pass an instance"),
        ((Log(), X), {"seed": -1}, "A seed is"),
    ],
)
def test_a_wrong_call_is_an_error(check, arguments, settings, message):
    with pytest.raises(lk.InputError, match=message):
        check(*arguments, **settings, raises=False)


def test_a_raising_backward_fails_once_with_its_own_lines():
    layer = twins.function(lambda _, x: x, lambda _, x, gy: {}["slope"])
    for check in (lk.check_gradients, lk.check_layer):
        (finding,) = check(layer, X, raises=False).findings
        assert "backward raised KeyError: 'slope'" in finding.message
        assert "test_api.py" in finding.message
        assert "graph.py" not in finding.message


def test_a_signature_alone_is_enough():
    assert lk.check_layer(Log).verdict == "pass"
    report = lk.check_layer(Flipped, raises=False)
    assert [finding.check for finding in report.findings] == ["gradients"]


def test_a_signature_gives_integers_in_range_and_masks():
    def backward(self, x, labels, mask, gy):
        return (np.arange(x.shape[-1]) == labels[..., None]) * gy[..., None], None, None

    layer = twins.function(
        lambda _, x, labels, mask: np.take_along_axis(x, labels[..., None], -1)[..., 0],
        backward,
        "x: ... n, labels: int[n] ..., mask?: bool ...",
    )
    passed = {o.check for o in lk.check_layer(type(layer)).outcomes if o.status == "pass"}
    assert passed >= {"repeated-indices", "absent-inputs", "equal-axes", "more-axes", "empty-batch"}


class FarDomain(Log):
    def forward(self, inputs):
        return np.log(inputs[0] - 100)


class NeedsSettings(Log):
    def __init__(self, base):
        self.base = base


class YieldsNothing(Log):
    examples = classmethod(lambda cls, rng: iter(()))


@pytest.mark.parametrize("layer", [FarDomain, NeedsSettings, YieldsNothing, twins.Gain])
def test_nothing_to_build_examples_from_is_inconclusive(layer):
    report = lk.check_layer(layer, raises=False)
    assert report.verdict == "inconclusive"
    assert "def examples(cls, rng):" in report.findings[0].message


@pytest.mark.parametrize(
    ("examples", "message"),
    [
        (lambda rng: [(Log(), X)], "yields a tuple"),
        (lambda rng: iter(lambda: lk.Example(Log(), X), None), "more than 200"),
        (lambda rng: [lk.Example(Log(), X, waive={"zero": "why"})], "Did you mean 'zeros'"),
        (lambda rng: 1 / 0, "ZeroDivisionError"),
    ],
)
def test_faulty_examples_fail(examples, message):
    layer = type("Layer", (Log,), {"examples": staticmethod(examples)})
    report = lk.check_layer(layer, raises=False)
    assert report.verdict == "fail"
    assert message in report.findings[0].message


def test_a_waiver_is_visible():
    broken = twins.widens_its_gradient(True, np.random.default_rng(0))
    report = lk.check_layer(lk.Example(broken.layer, *broken.inputs, waive={"dtype": "on purpose"}))
    assert [outcome.check for outcome in report.waived] == ["dtype"]
    assert "waived dtype: on purpose" in str(report)
    assert "waived dtype: on purpose" in report._repr_html_()


def test_the_same_seed_gives_the_same_report():
    first, again, other = (lk.check_layer(Flipped, seed=n, raises=False) for n in (1, 1, 2))
    assert first.findings == again.findings != other.findings


def with_plugin(checks, example):
    plugin = types.SimpleNamespace(layerkit_checks=lk.hookimpl(lambda: checks()))
    registry = lk.Registry({"extra": plugin}, discover=False)
    suite = Suite("Layer", example.layer, given=example, registry=registry)
    return {
        o.check: (o.status, o.summary)
        for o in suite.report(0, suite.steps(0)[len(CONTRACT) :]).outcomes
    }


def test_plugins_add_checks():
    def fails(example, rng):
        example.inputs[0][...] = 0
        raise AssertionError("too small")

    def skips(example, rng):
        raise lk.SkipCheck("not for this one")

    checks = [
        lk.Check("fails", fails),
        lk.Check("skips", skips),
        lk.Check("waived", fails),
        lk.Check("zeros", lambda example, rng: np.testing.assert_equal(example.inputs[0], X)),
    ]
    assert with_plugin(lambda: checks, lk.Example(Log(), X.copy(), waive={"waived": "why"})) == {
        "fails": ("fail", "too small"),
        "skips": ("skipped", "not for this one"),
        "waived": ("waived", "why"),
        "extra:zeros": ("pass", ""),
    }


def test_a_check_that_is_newer_than_a_plugins_yields_its_name():
    plugin = types.SimpleNamespace(
        layerkit_checks=lk.hookimpl(lambda: [lk.Check("overflow", lambda example, rng: False)])
    )
    example = lk.Example(Log(), X, waive={"overflow": "the plugin's"})
    registry = lk.Registry({"extra": plugin}, discover=False)
    report = Suite("Layer", example.layer, given=example, registry=registry).report(0)
    statuses = {outcome.check: outcome.status for outcome in report.outcomes}
    assert (statuses["overflow"], statuses["layerkit:overflow"]) == ("waived", "pass")


def test_a_broken_hook_is_no_pass_and_names_its_plugin():
    ((status, summary),) = with_plugin(lambda: ["zeros"], lk.Example(Log(), X)).values()
    assert status == "inconclusive"
    assert "plugin extra" in summary


def test_a_module_that_hides_its_frames_is_left_out(monkeypatch):
    layer = twins.function(lambda _, x: x, lambda _, x, gy: {}["slope"])
    assert "twins.py" in lk.check_gradients(layer, X, raises=False).findings[0].message
    monkeypatch.setattr(twins, "__tracebackhide__", True, raising=False)
    assert "twins.py" not in lk.check_gradients(layer, X, raises=False).findings[0].message


def test_an_example_takes_a_function_class():
    assert lk.check_gradients(lk.Example(lk.get("tanh"), X)).verdict == "pass"


def test_examples_without_classmethod_is_named():
    class Forgetful(lk.get("tanh")):
        def examples(self, rng):
            yield lk.Example(self, X)

    assert "@classmethod" in str(lk.check_layer(Forgetful, raises=False))
