"""How to declare a design that a failure looks like. Each hint is a condition, and not a guess."""

import math
from collections.abc import Sequence
from dataclasses import replace

from ..layer.backend import Advice
from ..layer.protocol import Rule
from .data import Outcome

#: No coarser accuracy than this is suggested.
_COARSEST = 0.1


def added(outcome: Outcome, lines: Sequence[str]) -> Outcome:
    """End a failure, and each of its findings, with these lines."""
    findings = [replace(f, message="\n".join([f.message, *lines])) for f in outcome.findings]
    return replace(outcome, lines=[*outcome.lines, *lines], findings=findings)


def _declaration(rule: Rule | None, advice: Advice, factor: str, is_part: bool) -> list[str]:
    option = f"surrogate=lambda x, *rest: {factor}x"
    if rule is None or not advice.surrogate:
        return ["Pass the function whose gradient backward gives, such as:", f"    {option}"]
    return [
        f"Give {rule.name} the function whose gradient backward gives, such as:",
        "    " + advice.surrogate.format(name=rule.name, factor=factor),
        "The rest of the model is then checked as usual." if is_part else f"Or pass {option}.",
    ]


def straight_through(rule: Rule | None, advice: Advice, *, is_part: bool) -> list[str]:
    """Forward is flat or stepped, and backward is not zero. The rule may be part of a model."""
    return [
        "Forward is flat here and backward is not: "
        "if this is a straight-through estimator, declare it.",
        *_declaration(rule, advice, "", is_part),
        "If forward is a solver that stops at a tolerance, pass accuracy= instead.",
    ]


def scaling(ratio: float, rule: Rule | None, advice: Advice, *, is_part: bool) -> list[str]:
    """Forward returns its input, and backward multiplies the gradient by ``ratio``."""
    kind = "reversal" if ratio < 0 else "scaling"
    return [
        f"Forward returns its input: if this is gradient {kind}, declare it.",
        *_declaration(rule, advice, "-" if ratio == -1 else f"{ratio:.8g} * ", is_part),
    ]


def clipping() -> list[str]:
    """Backward is right for tiny upstream gradients."""
    return [
        "It is right for tiny upstream gradients: if this is gradient clipping, declare it.",
        "Pass this option, and the whole layer is checked where no clip takes hold:",
        "    clips_gradient=True",
    ]


def approximate(error: float) -> list[str]:
    """The error is small, and fits no pattern."""
    accuracy = min(_COARSEST, 10.0 ** math.ceil(math.log10(error) + 1))
    option = f"accuracy={accuracy:.0e}".replace("e-0", "e-")
    return [f"If backward is approximate on purpose, as a solver's is, pass {option}."]
