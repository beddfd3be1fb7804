"""The layer contract: small named checks, in the order in which they run.

Each takes a Subject and an rng. It returns None to pass or an Outcome, and raises SkipCheck where
it does not apply. The words for either come from ``report.failures`` and ``report.reasons``.
A check makes a note by ``subject.note``.

- The checks: ``basics``, ``values``, ``sweeps``, ``shapes``, ``lengths``, ``storage``, ``calls``
  and ``modules``; for notes, ``unchecked``, ``precision`` and ``coverage``.
- The checks of forward are packages: ``reference`` and ``dependence``. ``at_point`` runs them at
  the example alone.
- ``framework`` adds what a backend offers: ``second_order``, ``further_rules`` and its own checks.
- One point: ``measuring`` gives its verdict, ``blame`` the rule at fault, and ``intent`` a hint.
- Many points: ``search`` measures each, and ``screening`` only those that a cheap test doubts.
  ``skips`` excuses a difference, with the help of ``conditioning``. ``shrinking`` cuts a failing
  input down, and ``cutting`` a call.
- What an example means: ``axes``, ``reach`` and ``length_choice`` for its shapes, ``integers`` and
  ``structure`` for its values. ``meaning`` makes each derived input keep that.
"""

from collections.abc import Mapping, Sequence

from . import (
    basics,
    calls,
    coverage,
    lengths,
    modules,
    precision,
    shapes,
    storage,
    sweeps,
    unchecked,
    values,
)
from .dependence.check import causal, independent
from .reference.check import against_reference
from .search import ContractCheck, GradientCheck

CONTRACT: Mapping[str, ContractCheck] = {
    "runs": basics.runs,
    "no-writes": basics.no_writes,
    "gradients": basics.gradients,
    "reference": against_reference,
    "causal": causal,
    "independent": independent,
    "random-parameters": values.random_parameters,
    "small-inputs": values.small_inputs,
    "large-inputs": values.large_inputs,
    "zeros": values.zeros,
    "ties": values.ties,
    "repeated-indices": values.repeated_indices,
    "absent-inputs": values.absent_inputs,
    "batch-of-one": shapes.batch_of_one,
    "empty-batch": shapes.empty_batch,
    "more-axes": shapes.more_axes,
    "distinct-axes": shapes.distinct_axes,
    "equal-axes": shapes.equal_axes,
    "value-range": sweeps.value_range,
    "large-mean": precision.large_mean,
    "labels": sweeps.labels,
    "masks": sweeps.masks,
    "shared-input": values.shared_input,
    "lengths": lengths.lengths,
    "layout": storage.layout,
    "dtype": storage.dtype,
    "second-backward": calls.second_backward,
    "reuse": calls.reuse,
    "each-output": values.each_output,
    "needs-grad": calls.needs_grad,
    "stop-gradient": unchecked.stop_gradient,
    "unchecked": unchecked.unchecked,
    "overflow": precision.overflow,
    "half-precision": precision.half_precision,
    "coverage": coverage.coverage,
}

#: These follow for a module, such as a Link.
MODULE_CONTRACT: Mapping[str, ContractCheck] = {
    "other-mode": values.other_mode,
    "registered": modules.registered,
    "unused-parameter": modules.unused_parameter,
    "state-dict": modules.state_dict,
    "deepcopy": modules.deepcopy,
    "eval-mode": modules.eval_mode,
}

#: The checks that compare backward with forward's slopes.
GRADIENT_CHECKS: Sequence[ContractCheck] = [
    basics.gradients,
    lengths.lengths,
    *(c for c in (*CONTRACT.values(), *MODULE_CONTRACT.values()) if isinstance(c, GradientCheck)),
]

#: The broad searches, which often meet a fault that an earlier check has found.
SEARCHES = frozenset({"value-range", "large-mean", "labels", "masks", "shared-input", "lengths"})

#: Release 0.1.0 left these names free, so a plugin's check that has one keeps it.
YIELDING = (
    SEARCHES
    | {"reference", "causal", "independent"}
    | {"stop-gradient", "unchecked", "overflow", "half-precision", "coverage"}
)
