"""Model-written cases, made without sight of the checker's code or of its other cases."""

from dataclasses import replace

from . import kinks, precision, research, scales

CASES = [
    replace(case, name=f"further_{case.name}")
    for topic in (research, kinks, precision, scales)
    for case in topic.RIGHT + topic.WRONG
]
