"""The layer contract: small named checks, in the order in which they run.

Each takes a Trial and an rng. It returns None to pass or an Outcome, and raises SkipCheck where
it does not apply.
"""

from collections.abc import Callable, Mapping

import numpy as np

from ..report import Outcome
from . import basics, calls, links, shapes, storage, values
from .trial import Trial

Rule = Callable[[Trial, np.random.Generator], Outcome | None]

CONTRACT: Mapping[str, Rule] = {
    "runs": basics.runs,
    "no-writes": basics.no_writes,
    "gradients": basics.gradients,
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
    "layout": storage.layout,
    "dtype": storage.dtype,
    "second-backward": calls.second_backward,
    "reuse": calls.reuse,
    "each-output": values.each_output,
    "needs-grad": calls.needs_grad,
}

#: These follow for a link.
LINK_CONTRACT: Mapping[str, Rule] = {
    "other-mode": values.other_mode,
    "registered": links.registered,
    "unused-parameter": links.unused_parameter,
    "state-dict": links.state_dict,
    "deepcopy": links.deepcopy,
    "eval-mode": links.eval_mode,
}
