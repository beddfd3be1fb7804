"""The checks that only some frameworks have, as their backends list them."""

from collections.abc import Mapping
from functools import partial

import numpy as np

from ..layer.backend import Backend, FrameworkCheck
from ..layer.opening import opened
from ..layer.transforms import pull
from ..report import further_rules as wording
from ..report import reasons
from ..report.data import Outcome
from ..report.failures import exposed
from .axes import free_axes, with_length
from .check import SkipCheck
from .further_rules import jvp, vmap
from .runs import upstream_for
from .search import ContractCheck
from .second_order import second_order
from .subject import EXAMPLE, Subject, Variant, refusals

#: The checks of the transforms that a backend may offer.
TRANSFORMS: Mapping[str, ContractCheck] = {"second-order": second_order, "jvp": jvp, "vmap": vmap}


def checks_of(backend: Backend, order: int | None) -> dict[str, ContractCheck]:
    """Return the further checks for a layer of this backend, which claims this ``order``."""
    wanted = {*backend.transforms, "second-order"} if order == 2 else backend.transforms
    checks = {name: check for name, check in TRANSFORMS.items() if name in wanted}
    return checks | {name: partial(_run, name, check) for name, check in backend.checks.items()}


def _run(
    name: str, check: FrameworkCheck, subject: Subject, rng: np.random.Generator
) -> Outcome | None:
    """Run a backend's check at the example, and then with all axes of different lengths."""
    subject.require_comparable()
    with subject.open_as_given() as layer:
        problem = check(layer, rng)
    variant = EXAMPLE
    if problem is None:
        try:
            variant = _with_distinct_axes(subject)
            with opened(subject.backend, subject.inputs_of(variant), subject.seed) as layer:
                problem = check(layer, rng)
        except SkipCheck:
            return None

    if problem is None:
        return None
    if problem.is_note:
        subject.note(wording.hazard(name, problem))
        return None
    failure = wording.broken_claim(problem)
    if variant is EXAMPLE:
        return failure
    return exposed(failure, variant.description, subject.inputs_of(variant))


def _with_distinct_axes(subject: Subject) -> Variant:
    """Return the example with longer axes, if forward and backward run there."""
    arrays, description = subject.arrays, "other lengths"
    for extra, axis in enumerate(subject.once(free_axes), 1):
        arrays = with_length(subject, arrays, axis, axis.length(arrays) + extra) or arrays
    if not subject.once(free_axes):
        raise SkipCheck(reasons.NO_FREE_AXIS)
    inputs = subject.inputs.with_arrays(arrays)
    with refusals(description), opened(subject.backend, inputs, subject.seed) as layer:
        outputs, pull_back = layer.vjp(layer.point)
        pull(pull_back, upstream_for(outputs, np.random.default_rng(subject.seed)))
    return Variant(description, arrays)
