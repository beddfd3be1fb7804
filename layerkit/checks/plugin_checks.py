"""The checks that plugins add through ``layerkit_checks``."""

from __future__ import annotations

from functools import partial

import numpy as np

from ..core.example import Example
from ..core.grad_mode import enable_grad
from ..core.variable import Variable
from ..registry import Registry
from .contract import CONTRACT, LINK_CONTRACT, Rule
from .contract.check import Check
from .contract.trial import Trial
from .faults import brief, own_frames
from .replay import undisturbed
from .report import Outcome


def added_rules(registry: Registry) -> dict[str, Rule]:
    """Return the plugins' checks by name. A hook that is at fault becomes an inconclusive one."""
    rules: dict[str, Rule] = {}
    for hook in registry._hooks().layerkit_checks.get_hookimpls():
        try:
            for check in hook.function() or ():
                if not isinstance(check, Check):
                    raise TypeError(f"it returned a {type(check).__name__}, not an lk.Check")
                is_taken = check.name in {*rules, *CONTRACT, *LINK_CONTRACT, "examples"}
                rules[f"{hook.plugin_name}:" * is_taken + check.name] = partial(_run, check)
        except (Exception, SystemExit) as error:
            rules[f"{hook.plugin_name}:checks"] = partial(_broken, hook.plugin_name, brief(error))
    return rules


def _run(check: Check, trial: Trial, rng: np.random.Generator) -> Outcome | None:
    given = trial.example
    copies = trial.arguments.replaced([array.copy() for array in trial.arrays])
    inputs = [  # in the form in which the example has them
        copy.data if isinstance(copy, Variable) and not isinstance(original, Variable) else copy
        for copy, original in zip(copies, given.inputs, strict=True)
    ]
    try:
        with undisturbed(given.layer, trial.seed), enable_grad():
            result = check.run(
                Example(given.layer, *inputs, waive=given.waive, name=given.name), rng
            )
    except AssertionError as error:
        lines = [str(error).strip() or "an assertion failed", *own_frames(error)]
        return Outcome.of(check.name, "fail", "\n".join(lines))
    is_refusal = isinstance(result, bool | np.bool_) and not result
    return Outcome.of(check.name, "fail", "the check returned False") if is_refusal else None


def _broken(plugin: str, problem: str, trial: Trial, rng: np.random.Generator) -> Outcome:
    message = (
        f"the checks of the plugin {plugin} cannot be listed: {problem}\n"
        f"Mend its layerkit_checks, or set LAYERKIT_DISABLE={plugin}."
    )
    return Outcome.of("", "inconclusive", message)
