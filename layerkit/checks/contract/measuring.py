"""Running the gradient checker on an open layer, and finding the rule behind a wrong gradient."""

from collections.abc import Sequence

from ..gradients.all_gradients import check_all_gradients
from ..gradients.results import Measurement, Verdict
from ..gradients.value_test import check_value
from ..layer.backend import Advice, Call, OpenLayer
from ..layer.protocol import Differentiable, Leaf
from ..layer.seeds import stream
from ..layer.transforms import OneOutput
from ..report import gradients as wording
from ..report.data import Outcome
from ..report.failures import Blame

#: How many calls of a composite are checked alone.
_CALLS_TRIED = 12
#: How many outputs of one layer or call are each used alone.
OUTPUTS_TRIED = 8


def measure(
    layer: OpenLayer,
    *,
    only_output: int | None = None,
    with_diagnosis: bool = True,
    negligible: Sequence[float] | None = None,
) -> Measurement:
    """Check a layer at its point. For the options, see ``check_all_gradients``."""
    layer.forbid_writes()  # a write would change the point under the measurement
    if differs := check_value(layer, stream(layer.seed, "value")):
        return Measurement([], [], obstacle=differs)
    return check_all_gradients(
        differentiated(layer, only_output),
        stream(layer.seed, "gradients"),
        with_diagnosis=with_diagnosis,
        negligible=negligible,
    )


def differentiated(layer: OpenLayer, only_output: int | None = None) -> Differentiable:
    """Return the function whose gradient backward claims to give."""
    function = layer.with_surrogates()
    return function if only_output is None else OneOutput(function, only_output)


def describe(layer: OpenLayer, found: Measurement, advice: Advice) -> Outcome:
    """Turn a measurement into an outcome that blames a rule for each failure."""
    calls = layer.with_surrogates().calls() if found.verdict == "fail" else None
    if found.obstacle is not None:
        return wording.without_gradients(found, _blame(calls, {}) if calls else None, advice)

    blames = {}
    verdicts: dict[int, Verdict] = {}
    for leaf, result in zip(found.leaves, found.results, strict=True):
        if result.verdict == "fail" and calls is not None:
            blames[leaf] = _blame(_on_the_way(calls, leaf), verdicts)
    return wording.outcome(found, blames, advice)


def _on_the_way(calls: Sequence[Call], leaf: Leaf) -> list[Call]:
    """Return the calls that the gradient of ``leaf`` may pass through."""
    return [call for call in calls if call.leaves is None or leaf in call.leaves]


def _blame(calls: Sequence[Call], verdicts: dict[int, Verdict]) -> Blame:
    """Find the first call that is wrong on its own. ``verdicts`` holds those known, by id."""
    rules = [call.rule for call in calls]
    if len(calls) == 1 and calls[0].is_layer:
        return Blame(rules[0], is_layer=True)

    # A deep model calls a few rules many times, so one call of each comes first.
    names = [rule.name for rule in rules]
    order = sorted(range(len(calls)), key=lambda i: names[:i].count(names[i]))
    for call in (calls[i] for i in order[:_CALLS_TRIED]):
        if id(call) not in verdicts:
            verdicts[id(call)] = verdict_alone(call)
        if verdicts[id(call)] == "fail":
            return Blame(call.rule, on_the_way=rules)

    found = [verdicts.get(id(call)) for call in calls]
    if all(verdict == "pass" for verdict in found):
        return Blame(None, on_the_way=rules, are_all_right=True)
    is_only_suspect = len(set(names)) == 1 and "pass" not in found
    return Blame(rules[0] if is_only_suspect else None, on_the_way=rules)


def verdict_alone(call: Call) -> Verdict:
    """Check one call at the inputs that it got. The layer may use just one of its outputs."""
    try:
        with call.alone() as layer:
            count = len(layer.forward(layer.point))
            outputs = [None, *range(min(count, OUTPUTS_TRIED))] if count > 1 else [None]
            found = {measure(layer, only_output=i, with_diagnosis=False).verdict for i in outputs}
    except Exception:  # it may need more of the layer around it
        return "inconclusive"
    if "fail" in found:
        return "fail"
    return "pass" if found == {"pass"} else "inconclusive"


def sole_rule(layer: OpenLayer, leaf: Leaf) -> Blame | None:
    """Blame the rule that the gradient of ``leaf`` passes through, if there is just one."""
    calls = _on_the_way(layer.calls() or (), leaf)
    is_path_known = all(call.is_layer or call.leaves is not None for call in calls)
    if len({call.rule.name for call in calls}) != 1 or not is_path_known:
        return None
    return Blame(calls[0].rule, calls[0].is_layer)
