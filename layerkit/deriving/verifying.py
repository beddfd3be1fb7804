"""Handing a derived backward to the checker, which knows nothing of how it was made."""

import importlib
import math
import sys
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..checks.contract import CONTRACT, GRADIENT_CHECKS
from ..checks.contract.subject import Subject
from ..checks.report.data import Outcome
from ..checks.runner import Suite
from ..core.function import Function
from ..registry import default_registry
from .paths import Path
from .points import Point

#: The rest of the contract is about forward, which a backward cannot mend.
_CHECKS = {name for name, check in CONTRACT.items() if check in GRADIENT_CHECKS}
_CHECKS |= {"runs", "second-backward", "needs-grad"}
#: The whole contract runs on this many paths. Each point of every path has its gradients checked.
_PATHS_SEARCHED = 6


class Failure(NamedTuple):
    """What the checker has found, and from which point it started."""

    point: Point
    outcome: Outcome


def first_failure(source: str, paths: Sequence[Path]) -> Failure | None:
    """Check the source at every point of the paths, and search around some of them."""
    return next(_failures(compiled(source, type(paths[0].point.layer)), paths), None)


def compiled(source: str, cls: type[Function]) -> Any:
    """Return the backward as a function, which takes its names from the class's module."""
    scope: dict[str, Any] = dict(getattr(sys.modules.get(cls.__module__), "__dict__", {}))
    scope |= {"np": np, "math": math, "lk": importlib.import_module("layerkit")}
    exec(compile(source, "<derived backward>", "exec"), scope)
    return scope["backward"]


def _failures(backward: Any, paths: Sequence[Path]) -> Iterator[Failure]:
    for path in paths:
        for point in [*path.probes, *path.unserved]:
            subject = Subject(point.example(backward), 0, default_registry)
            if _is_a_failure(subject, point, path, paths[0].point):
                yield Failure(point, subject.gradients)

    for path in paths[:_PATHS_SEARCHED]:
        point = path.variations.point
        suite = Suite(type(point.layer).__name__, point.layer, given=point.example(backward))
        for step in suite.steps(0):
            if step.unreached.check in _CHECKS and (outcome := step.run()).status == "fail":
                yield Failure(point, outcome)


def _is_a_failure(subject: Subject, point: Point, path: Path, example: Point) -> bool:
    """An example must pass. A probe must not fail, and an unserved point not fail silently."""
    outcome = subject.gradients
    if not point.description:
        return outcome.status != "pass"
    if outcome.status != "fail":
        return False
    is_loud = subject.error or all(finding.cause == "shape" for finding in outcome.findings)
    return point not in path.unserved if is_loud else not point.is_beyond_measuring(example)
