"""The failures of the contract's checks, in words: what was seen, and then what to do."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...core.arrays import Array
from ...errors import CannotCheckError, LayerkitError
from ..gradients.results import CountsDiffer, ElementsDiffer, ShapesDiffer
from ..layer.backend import Advice
from ..layer.inputs import FlatExample
from ..layer.memory import is_out_of_memory
from ..layer.open_layer import Cast
from ..layer.protocol import BackwardError, Leaf, Rule
from . import hints, notes, tracebacks
from .data import Finding, Outcome
from .diagnoses import relative
from .text import listed

#: A report spells out this many derived inputs, if each has no more than this many elements.
_INPUTS_SHOWN, _ELEMENTS_SHOWN = 4, 12
#: And this many of the lengths at which a layer is right, or wrong.
_LENGTHS_SHOWN = 5

#: What each search has found, before it knows more.
WRONG_GRADIENT = "a gradient is wrong"
OTHER_THAN_REFERENCE = "it differs from its reference"
LEAK = "an output depends on a position that it must not"


class Blame(NamedTuple):
    """Which hand-written rule is behind a failure."""

    #: None if no rule was found at fault.
    rule: Rule | None
    #: Whether that rule is the layer itself, which the report names already.
    is_layer: bool = False
    #: All rules that the gradient passes through.
    on_the_way: Sequence[Rule] = ()
    #: Whether each of their calls passed when it was checked alone.
    are_all_right: bool = False


class Difference(NamedTuple):
    """Where two runs of a layer part."""

    #: A leaf's gradient, or a float output by its index.
    where: Leaf | int
    how: ElementsDiffer | ShapesDiffer | CountsDiffer
    is_only_output: bool = False


def with_blame(finding: Finding, blame: Blame | None) -> Finding:
    """Point a finding at the rule that is to blame, if one is."""
    if blame is None or blame.rule is None:
        return finding
    pointer = tracebacks.rule_and_location(blame.rule, is_layer=blame.is_layer)
    return replace(finding, location=tracebacks.location(blame.rule), _blame=pointer)


def blamed(outcome: Outcome, blame: Blame | None) -> Outcome:
    """Do the same for each finding of an outcome."""
    return replace(outcome, findings=[with_blame(finding, blame) for finding in outcome.findings])


def describe_difference(found: ElementsDiffer | ShapesDiffer | CountsDiffer) -> str:
    """Say how two results differ."""
    if isinstance(found, CountsDiffer):
        return f"It has {found.got} float arrays, not {found.wanted}."
    if isinstance(found, ShapesDiffer):
        return f"Its shape is {found.got}, not {found.wanted}."
    error = abs(found.got - found.wanted) / (abs(found.wanted) or abs(found.got))
    return (
        f"{found.count} of {found.size} elements differ; "
        f"worst {found.index}: {found.got:.6g}, not {found.wanted:.6g} "
        f"(relative error {relative(error)})."
    )


def _failure(*lines: str) -> Outcome:
    return Outcome.of("", "fail", "\n".join(lines))


def _changes(difference: Difference | BaseException, when: str, *advice: str) -> Outcome:
    """Word a run that gave another result than it should have, or raised instead."""
    if isinstance(difference, BaseException):
        return raised(difference, f"This happens {when}.", *advice)
    where, detail = difference.where, describe_difference(difference.how)
    if isinstance(where, Leaf):
        failure = _failure(f"the gradient for {where} changes {when}", detail, *advice)
        return replace(failure, findings=[replace(failure.findings[0], wrong=where.key)])
    what = "the output" if difference.is_only_output else f"output {where}"
    return _failure(f"{what} changes {when}", detail, *advice)


# Any check


def raised(error: BaseException, *lines: str) -> Outcome:
    """Word an exception from the layer, with its own traceback lines."""
    if is_out_of_memory(error):  # that shows neither a fault nor the lack of one
        message = "\n".join(["it ran out of memory", *tracebacks.own_frames(error)])
        note = notes.cut_short("a part of the contract", "it ran out of memory")
        return replace(Outcome.of("", "inconclusive", message), notes=[note])
    summary = tracebacks.brief(error)
    if isinstance(tracebacks.unwrapped(error), CannotCheckError):
        return Outcome.of("", "inconclusive", "\n".join([summary, *tracebacks.own_frames(error)]))
    if not isinstance(tracebacks.unwrapped(error), LayerkitError | SystemExit):
        summary = f"{'backward' if isinstance(error, BackwardError) else 'it'} raised {summary}"
    failure = _failure(summary, *tracebacks.own_frames(error), *lines)
    if not (isinstance(error, BackwardError) and error.rule):
        return failure
    return hints.with_remedies(blamed(failure, Blame(error.rule)), [error.rule])


def exposed(
    outcome: Outcome,
    description: str,
    inputs: FlatExample | None,
    *,
    is_shrunk: bool = False,
    is_diagnosed_there: bool = True,
) -> Outcome:
    """Add to a failure the derived input that exposed it.

    Args:
        outcome: The failure.
        description: How the input was derived.
        inputs: The call that fails, if its arrays are not the example's.
        is_shrunk: Whether that is smaller than the call which first failed.
        is_diagnosed_there: Whether ``outcome`` is of that call, and not of the first.
    """
    findings = outcome.findings
    if inputs is None:
        lines = [f"Exposed by {description}."]
    else:
        if not is_shrunk:
            lines = [f"Exposed by {description}:"]
        elif is_diagnosed_there:
            lines = [f"Exposed by {description}, shrunk to:"]
        else:
            lines = [f"Exposed by {description}. Shrunk, it still shows at:"]
        pairs = list(zip(inputs.leaves, inputs.arrays, strict=True))[:_INPUTS_SHOWN]
        lines += [f"  {leaf.name} = {_shown(array)}" for leaf, array in pairs]
        args, kwargs = inputs.native()
        findings = [replace(finding, inputs=args, kwargs=kwargs) for finding in findings]
    where = f"Also exposed by {description}."
    return hints.added(replace(outcome, findings=findings, _where=where), lines)


def in_brief(what: str, description: str) -> str:
    """Word a fault that is still to be explained: ``what`` is wrong at a derived input."""
    return f"{what}\nExposed by {description}."


def undiagnosed(description: str) -> Outcome:
    """A gradient is wrong at a derived input, and there is no memory to say more."""
    return _failure(in_brief(WRONG_GRADIENT, description), "Its diagnosis ran out of memory.")


def at_lengths(outcome: Outcome, axis: str, right: Sequence[int], wrong: Sequence[int]) -> Outcome:
    """Add to a failure the lengths of an axis at which it shows, and those at which it does not."""
    if right and max(right) + 1 == min(wrong) and len(wrong) > 1:
        pattern = f"right up to {max(right)}, wrong from {min(wrong)}"
    else:
        shorter = [n for n in right if n < min(wrong)]
        start = f"right up to {max(shorter)}, " if len(shorter) > 1 else ""
        others = [n for n in right if n > min(wrong) or not start]
        pattern = f"{start}wrong at {_lengths(wrong)}"
        if others:
            pattern += f"; right {'again ' if start else ''}at {_lengths(others)}"
    line = f"Along {axis}: {pattern}."
    return hints.added(replace(outcome, _where=line), [line])


def _lengths(lengths: Sequence[int]) -> str:
    return ", ".join(map(str, sorted(lengths)[:_LENGTHS_SHOWN]))


def _shown(array: Array) -> str:
    if not 0 < array.size <= _ELEMENTS_SHOWN:
        return f"an array of shape {array.shape}"
    text = np.array2string(array, separator=", ", formatter={"float_kind": "{:.4g}".format})
    return " ".join(text.split())


# Memory, dtypes and calls


def layout(difference: Difference | BaseException, description: str, advice: Advice) -> Outcome:
    """The same values in another layout gave another result."""
    return _changes(difference, f"with {description}", f"Likely cause: {advice.layout}")


def dtype(wanted: str, outputs: dict[int, str], casts: Sequence[Cast], advice: Advice) -> Outcome:
    """Inputs of the dtype ``wanted`` gave these outputs and gradients of another."""
    strays = [f"output {index} is {got}" for index, got in outputs.items()]
    strays += [f"{cast.rule}.backward returns {cast.dtype} for {cast.name}" for cast in casts]
    first, *others = dict.fromkeys(strays)
    return _failure(
        f"with {wanted} inputs, {first}",
        *others[:3],
        f"Likely cause: {advice.dtype}",
        "Fix: take the dtype from the inputs, and use Python numbers.",
    )


def cancellation(leaf: Leaf, error: float) -> Outcome:
    """At inputs with a large mean, a gradient in float32 has this relative error."""
    failure = _failure(
        f"the gradient for {leaf} is wrong in float32, and right in float64",
        f"The relative error is {relative(error)}, far more than rounding explains.",
        "Likely cause: backward takes a difference of large terms, such as E[x²] − E[x]².",
        "Fix: subtract the mean first, or save what forward computed.",
    )
    return replace(failure, findings=[replace(failure.findings[0], wrong=leaf.key)])


def raised_in_dtype(error: BaseException, wanted: str) -> Outcome:
    """Backward raised for inputs of the dtype ``wanted``."""
    return raised(error, f"Exposed by {wanted} inputs.")


def second_backward(difference: Difference | BaseException, advice: Advice) -> Outcome:
    """A second backward on the same graph gave another result."""
    return _changes(
        difference,
        "once backward has run",
        f"Likely cause: backward changes what forward saved on {advice.saved}, "
        "or draws random numbers.",
    )


def reuse(difference: Difference | BaseException, advice: Advice) -> Outcome:
    """A second forward changed the first one's backward."""
    return _changes(
        difference,
        "when two forwards come before their backwards",
        "Likely cause: forward keeps something on a class, on the layer or in a global.",
        f"Fix: keep it on {advice.saved}, which each call has to itself.",
    )


def needs_grad(
    difference: Difference | BaseException, asked: Sequence[Leaf], advice: Advice
) -> Outcome:
    """Asking for only some gradients gave another result."""
    which = f"{listed([leaf.name for leaf in asked])} only" if asked else "nothing"
    return _changes(
        difference,
        f"when a gradient is needed for {which}",
        f"Likely cause: the wrong element of {advice.needs_grad} guards that code.",
    )


# Modules


def unregistered(names: Sequence[str], advice: Advice) -> Outcome:
    """A module keeps something trainable outside its parameters."""
    return _failure(
        f"{listed(names)} takes a gradient but is not registered",
        "No optimizer would train it, and no checkpoint would hold it.",
        f"Fix: {advice.parameter}; or, for a constant, use register_buffer.",
    )


def unused_parameters(names: Sequence[str]) -> Outcome:
    """Trainable parameters got no gradient."""
    return _failure(
        f"the parameter {listed(names)} gets no gradient",
        "Fix: use it in forward, freeze it with requires_grad=False, or remove it.",
    )


def load_raised(error: BaseException) -> Outcome:
    """A fresh instance refused the module's state dict."""
    return raised(error, "Exposed by loading its state_dict into a fresh instance.")


def state_dict(difference: Difference | BaseException, missed: Sequence[str]) -> Outcome:
    """A fresh instance behaved otherwise after a load. These attributes differ in it."""
    advice = [f"Likely cause: state_dict misses {listed(missed)}."] if missed else []
    advice += ["Fix: keep what training changes, and what __init__ draws, with register_buffer."]
    return _changes(difference, "in a fresh instance loaded from state_dict", *advice)


def copy_raised(error: BaseException) -> Outcome:
    """The module could not be copied, or its copy not be called."""
    return raised(error, "Exposed by copy.deepcopy, and calling the copy.")


def copy_shares(names: Sequence[str]) -> Outcome:
    """A deep copy used these parameters or buffers of the original."""
    return _failure(
        f"a deep copy uses the original's {listed(names)}",
        "Likely cause: a lambda or closure made in __init__ refers to it. Use a method.",
    )


def copy_differs(difference: Difference) -> Outcome:
    """A deep copy gave another output."""
    advice = "Look for __deepcopy__, __getstate__ or state on the class."
    return _changes(difference, "in a deep copy", advice)


_ONLY_IN_TRAINING = "Fix: draw random numbers and update state only `if self.training`."


def evaluation_changes(names: Sequence[str]) -> Outcome:
    """A call in evaluation mode changed these parameters or buffers."""
    return _failure(f"evaluation mode changes {listed(names)}", _ONLY_IN_TRAINING)


def evaluation_varies(difference: Difference) -> Outcome:
    """Two calls in evaluation mode gave different outputs."""
    return _changes(difference, "from call to call in evaluation mode", _ONLY_IN_TRAINING)


def evaluation_lingers(difference: Difference) -> Outcome:
    """Calls in evaluation mode changed a later one in training mode."""
    return _changes(difference, "in training after calls in evaluation mode", _ONLY_IN_TRAINING)


# Plugins' checks


def assertion(error: AssertionError) -> Outcome:
    """A plugin's check failed an assertion."""
    return _failure(str(error).strip() or "an assertion failed", *tracebacks.own_frames(error))


def returned_false() -> Outcome:
    """A plugin's check returned False in place of raising."""
    return _failure("the check returned False")


def broken_hook(plugin: str, error: BaseException) -> Outcome:
    """A plugin's ``layerkit_checks`` raised, or returned something else than checks."""
    message = (
        f"the checks of the plugin {plugin} cannot be listed: {tracebacks.brief(error)}\n"
        f"Mend its layerkit_checks, or set LAYERKIT_DISABLE={plugin}."
    )
    return Outcome.of("", "inconclusive", message)
