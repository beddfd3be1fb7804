"""The layer contract: small named checks, in the order in which they run.

Each takes a Subject and an rng. It returns None to pass or an Outcome, and raises SkipCheck where
it does not apply. The words for either come from ``report.failures`` and ``report.reasons``.
"""

from collections.abc import Mapping

from . import basics, calls, modules, shapes, storage, values
from .search import ContractCheck

CONTRACT: Mapping[str, ContractCheck] = {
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

#: These follow for a module, such as a Link.
MODULE_CONTRACT: Mapping[str, ContractCheck] = {
    "other-mode": values.other_mode,
    "registered": modules.registered,
    "unused-parameter": modules.unused_parameter,
    "state-dict": modules.state_dict,
    "deepcopy": modules.deepcopy,
    "eval-mode": modules.eval_mode,
}
