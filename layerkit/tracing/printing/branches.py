"""Joining the statements of two paths under the condition that tells them apart."""

import difflib
import textwrap
from collections.abc import Sequence


def joined(condition: str, if_true: Sequence[str], if_false: Sequence[str]) -> list[str]:
    """Return statements that do ``if_true`` where the condition holds, and else ``if_false``.

    What the two have in common, in the same order, stands once and outside any ``if``.
    """
    matcher = difflib.SequenceMatcher(None, if_true, if_false, autojunk=False)
    lines: list[str] = []
    for kind, start, stop, other_start, other_stop in matcher.get_opcodes():
        these, those = if_true[start:stop], if_false[other_start:other_stop]
        lines += these if kind == "equal" else [_branch(condition, these, those)]
    return lines


def _branch(condition: str, these: Sequence[str], those: Sequence[str]) -> str:
    if not these:
        return _branch(_negated(condition), those, these)
    if len(these) == len(those) == 1 and "\n" not in these[0] + those[0]:
        (target, is_assigned, a), (other, _, b) = (s[0].partition(" = ") for s in (these, those))
        line = f"{target} = {a} if {condition} else {b}"
        if is_assigned and target == other and line.count(" if ") == 1 and len(line) <= 76:
            return line
    text = f"if {condition}:\n{_indented(these)}"
    if len(those) == 1 and those[0].startswith("if "):
        return f"{text}\nel{those[0]}"
    return f"{text}\nelse:\n{_indented(those)}" if those else text


def _negated(condition: str) -> str:
    if condition.endswith(" is None"):
        return condition.removesuffix("None") + "not None"
    return f"not ({condition})" if " " in condition else f"not {condition}"


def _indented(statements: Sequence[str]) -> str:
    return textwrap.indent("\n".join(statements), "    ")
