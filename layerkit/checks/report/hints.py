"""How to declare a design that a failure looks like. Each hint is a condition, and not a guess."""

import json
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from ..layer.backend import Advice
from ..layer.protocol import Rule
from .data import Outcome

#: No coarser accuracy than this is suggested.
_COARSEST = 0.1


def added(outcome: Outcome, lines: Sequence[str]) -> Outcome:
    """End a failure, and each of its findings, with these lines."""
    findings = [replace(f, message="\n".join([f.message, *lines])) for f in outcome.findings]
    return replace(outcome, lines=[*outcome.lines, *lines], findings=findings)


def with_remedies(failure: Outcome, rules: Sequence[Rule]) -> Outcome:
    """End a failure with how to have the wrong rules written anew, where there is a way."""
    return added(failure, list(dict.fromkeys(rule.remedy for rule in rules if rule.remedy)))


class Hint(NamedTuple):
    """How to declare a design: in Python, and as a line of pyproject.toml."""

    lines: Sequence[str]
    setting: str


def hinted(outcome: Outcome, hint: Hint | None) -> Outcome:
    """End a failure with a hint."""
    return replace(added(outcome, hint.lines), _setting=hint.setting) if hint else outcome


def with_table(outcomes: Sequence[Outcome], key: str) -> list[Outcome]:
    """End the last failure that looks deliberate with the table that would declare them all."""
    outcomes = list(outcomes)
    chosen = [i for i, outcome in enumerate(outcomes) if outcome._setting and outcome.findings]
    if chosen:
        # Each setting may stand in the table only once.
        settings = {outcomes[i]._setting.partition(" ")[0]: outcomes[i]._setting for i in chosen}
        table = [
            f"[tool.layerkit.layers.{json.dumps(key, ensure_ascii=False)}]",
            *settings.values(),
        ]
        lines = ["If that is meant, add to pyproject.toml:", *(f"    {line}" for line in table)]
        if "waive.gradients" in settings:
            lines.append('Or, to have backward checked, put surrogate = "module:function" there.')
        outcomes[chosen[-1]] = added(outcomes[chosen[-1]], lines)
    return outcomes


def deliberate_write(failure: Outcome) -> Outcome:
    """A layer writes into what it is handed, as a kernel that saves memory may."""
    return hinted(failure, Hint([], 'waive.no-writes = "it reuses its buffers on purpose"'))


def _declaration(rule: Rule | None, advice: Advice, factor: str, is_part: bool) -> list[str]:
    option = f"surrogate=lambda x, *rest: {factor}x"
    if rule is None or not advice.surrogate:
        return ["Pass the function whose gradient backward gives, such as:", f"    {option}"]
    return [
        f"Give {rule.name} the function whose gradient backward gives, such as:",
        "    " + advice.surrogate.format(name=rule.name, factor=factor),
        "The rest of the model is then checked as usual." if is_part else f"Or pass {option}.",
    ]


def straight_through(rule: Rule | None, advice: Advice, *, is_part: bool) -> Hint:
    """Forward is flat or stepped, and backward is not zero. The rule may be part of a model."""
    lines = [
        "Forward is flat here and backward is not: "
        "if this is a straight-through estimator, declare it.",
        *_declaration(rule, advice, "", is_part),
        "If forward is a solver that stops at a tolerance, pass accuracy= instead.",
    ]
    return Hint(lines, 'waive.gradients = "a straight-through or surrogate gradient"')


def scaling(ratio: float, rule: Rule | None, advice: Advice, *, is_part: bool) -> Hint:
    """Forward returns its input, and backward multiplies the gradient by ``ratio``."""
    kind = "reversal" if ratio < 0 else "scaling"
    lines = [
        f"Forward returns its input: if this is gradient {kind}, declare it.",
        *_declaration(rule, advice, "-" if ratio == -1 else f"{ratio:.8g} * ", is_part),
    ]
    return Hint(lines, f'waive.gradients = "gradient {kind}"')


def clipping() -> Hint:
    """Backward is right for tiny upstream gradients."""
    lines = [
        "It is right for tiny upstream gradients: if this is gradient clipping, declare it.",
        "Pass this option, and the whole layer is checked where no clip takes hold:",
        "    clips_gradient=True",
    ]
    return Hint(lines, "clips_gradient = true")


def approximate(error: float) -> Hint:
    """The error is small, and fits no pattern."""
    accuracy = min(_COARSEST, 10.0 ** math.ceil(math.log10(error) + 1))
    number = f"{accuracy:.0e}".replace("e-0", "e-")
    line = f"If backward is approximate on purpose, as a solver's is, pass accuracy={number}."
    return Hint([line], f"accuracy = {number}")
