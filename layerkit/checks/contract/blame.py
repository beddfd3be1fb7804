"""From a measurement to an outcome: which rule is at fault, and whether that looks deliberate."""

from collections.abc import Sequence
from contextlib import suppress

from ..gradients.results import Measurement, Verdict
from ..layer.backend import Advice
from ..layer.inputs import Declared
from ..layer.monitor import OutOfTime
from ..layer.open_layer import Call, OpenLayer
from ..layer.protocol import Leaf
from ..report import gradients as wording
from ..report import hints
from ..report.data import Outcome
from ..report.failures import Blame
from . import intent
from .explaining import explained
from .measuring import OUTPUTS_TRIED, declaring, measure

#: How many calls of a composite are checked alone.
_CALLS_TRIED = 12


def describe(
    layer: OpenLayer, found: Measurement, advice: Advice, *, is_example: bool = False
) -> Outcome:
    """Turn a measurement into an outcome that blames a rule for each failure.

    Only at the example is a failure taken for a design: at a derived input, any layer may be flat.
    """
    if found.verdict == "fail":
        with suppress(OutOfTime):  # the verdict stands without a blame
            return _blamed(layer, found, advice, is_example=is_example)
    if found.obstacle is not None:
        return wording.without_gradients(found, None, advice)
    return wording.outcome(found, {}, advice)


def _blamed(layer: OpenLayer, found: Measurement, advice: Advice, *, is_example: bool) -> Outcome:
    calls, declared = None, layer.example.declared
    with suppress(MemoryError):
        calls = layer.with_surrogates().calls()
    if found.obstacle is not None:
        blame = _blame(calls, {}, declared) if calls else None
        return wording.without_gradients(found, blame, advice)

    blames = {}
    verdicts: dict[int, Verdict] = {}
    for leaf, result in zip(found.leaves, found.results, strict=True):
        if result.verdict == "fail" and calls is not None:
            blames[leaf] = _blame(_on_the_way(calls, leaf), verdicts, declared)

    faulty = {
        leaf: call
        for leaf, blame in blames.items()
        for call in calls or ()
        if call.rule is blame.rule
    }
    first = next((call for call in calls or () if call in faulty.values()), None)
    if is_example and (design := intent.design(layer, found, first, advice)):
        return hints.hinted(wording.outcome(found, blames, advice), design)
    found = explained(layer, found, faulty)
    failure = hints.hinted(wording.outcome(found, blames, advice), intent.solver(layer, found))
    return hints.with_remedies(failure, [call.rule for call in faulty.values()])


def _on_the_way(calls: Sequence[Call], leaf: Leaf) -> list[Call]:
    """Return the calls that the gradient of ``leaf`` may pass through."""
    return [call for call in calls if call.leaves is None or leaf in call.leaves]


def _blame(calls: Sequence[Call], verdicts: dict[int, Verdict], declared: Declared) -> Blame:
    """Find the first call that is wrong on its own. ``verdicts`` holds those known, by id."""
    rules = [call.rule for call in calls]
    if len(calls) == 1 and calls[0].is_layer:
        return Blame(rules[0], is_layer=True)

    # A deep model calls a few rules many times, so one call of each comes first.
    names = [rule.name for rule in rules]
    order = sorted(range(len(calls)), key=lambda i: names[:i].count(names[i]))
    for call in (calls[i] for i in order[:_CALLS_TRIED]):
        if id(call) not in verdicts:
            verdicts[id(call)] = verdict_alone(call, declared)
        if verdicts[id(call)] == "fail":
            return Blame(call.rule, on_the_way=rules)

    found = [verdicts.get(id(call)) for call in calls]
    if all(verdict == "pass" for verdict in found):
        return Blame(None, on_the_way=rules, are_all_right=True)
    is_only_suspect = len(set(names)) == 1 and "pass" not in found
    return Blame(rules[0] if is_only_suspect else None, on_the_way=rules)


def verdict_alone(call: Call, declared: Declared) -> Verdict:
    """Check one call at the inputs that it got. The layer may use just one of its outputs."""
    try:
        with call.alone() as alone:
            layer = declaring(alone, declared._replace(surrogate=None))
            count = len(layer.forward(layer.point))
            outputs = [None, *range(min(count, OUTPUTS_TRIED))] if count > 1 else [None]
            found = {measure(layer, only_output=i, with_diagnosis=False).verdict for i in outputs}
    except Exception:  # it may need more of the layer around it
        return "inconclusive"
    if "fail" in found:
        return "fail"
    return "pass" if found == {"pass"} else "inconclusive"


def one_of_each(calls: Sequence[Call]) -> list[Call]:
    """Return the first call of each rule, of as many as are checked alone."""
    first: dict[str, Call] = {}
    for call in calls:
        first.setdefault(call.rule.name, call)
    return list(first.values())[:_CALLS_TRIED]


def sole_rule(layer: OpenLayer, leaf: Leaf) -> Blame | None:
    """Blame the rule that the gradient of ``leaf`` passes through, if there is just one."""
    calls = _on_the_way(layer.calls() or (), leaf)
    is_path_known = all(call.is_layer or call.leaves is not None for call in calls)
    if len({call.rule.name for call in calls}) != 1 or not is_path_known:
        return None
    return Blame(calls[0].rule, calls[0].is_layer)
