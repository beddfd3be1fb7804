"""The checks that a link can be trained, saved, copied and evaluated."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...core.arrays import Array
from ...core.devices import is_array
from ...core.grad_mode import enable_grad
from ...core.variable import values_of
from ...model.link import Link
from ...model.parameter import Parameter
from ..arrays import same_bytes
from ..faults import brief, raised
from ..replay import Snapshot, all_seeded, undisturbed
from ..report import Outcome
from ..trace import Trace
from .calls import other_inputs
from .check import SkipCheck
from .comparison import Results, upstream_for
from .trial import Trial, refusals

_TRAINING_CALLS = 3


def registered(trial: Trial, rng: np.random.Generator) -> Outcome | None:
    """Every Variable that the link keeps and that takes a gradient is one of its parameters."""
    link = trial.link()
    with trial.open() as subject:
        earlier = subject.call(subject.point).reached()
        reached = subject.call(subject.point).reached()
        held = {id(v): name for name, v in Snapshot(link).variables.items()}
        replaced = {id(v) for v in subject.state.variables.values()} - held.keys()
        lasting = {id(variable) for variable in earlier} - replaced
        own = {id(parameter) for parameter in link.parameters()}
        strays = [
            held.get(id(v), f"a {type(v).__name__} of shape {v.shape}")
            for v in reached
            if id(v) not in own and (id(v) in lasting or isinstance(v, Parameter))
        ]
    if not strays:
        return None
    return _failure(
        f"{_listed(strays)} takes a gradient but is not registered",
        "No optimizer would train it, and no checkpoint would hold it.",
        "Fix: assign an lk.Parameter to an attribute in __init__; or, for a constant, use "
        "register_buffer.",
    )


def unused_parameter(trial: Trial, rng: np.random.Generator) -> Outcome | None:
    """Every trainable parameter gets a gradient."""
    link = trial.link()
    with trial.open() as subject:
        trace = subject.call(subject.point)
        grads = trace.backward(upstream_for(trace, rng))
        served = {id(v) for v, grad in zip(trace.leaves, grads, strict=True) if grad is not None}
        named = link.named_parameters()
        unused = [name for name, p in named if p.requires_grad and id(p) not in served]
    if set(unused) <= {finding.wrong for finding in trial.gradients.findings}:
        return None  # forward does use those, and "gradients" reports them
    return _failure(
        f"the parameter {_listed(unused)} gets no gradient",
        "Fix: use it in forward, freeze it with requires_grad=False, or remove it.",
    )


def state_dict(trial: Trial, rng: np.random.Generator) -> Outcome | None:
    """After some training, a fresh instance loaded from ``state_dict`` behaves the same."""
    link = trial.link()
    trial.require_comparable()
    data = _other_data(trial, rng)
    fresh = _fresh(trial)
    with undisturbed([link, fresh], trial.seed):
        with refusals("training mode"):
            for step in range(_TRAINING_CALLS):
                _call(trial, link.train(), data, step)
        if link.has_uninitialized_params:
            raise SkipCheck("forward leaves a lazy parameter without values")
        try:
            fresh.load_state_dict(link.state_dict())
        except Exception as error:
            return raised("", error, "Exposed by loading its state_dict into a fresh instance.")
        # A generator's position is no part of a checkpoint.
        positions = Snapshot(link).generators
        for name, generator in Snapshot(fresh).generators.items():
            generator.adopt(positions.get(name, generator))
        missed = _differing(_attributes(link.train()), _attributes(fresh.train()))
        advice = f"Likely cause: state_dict misses {_listed(missed)}.\n" if missed else ""
        advice += "Fix: keep what training changes, and what __init__ draws, with register_buffer."
        for training in (False, True, False):
            with refusals("training mode" if training else "evaluation mode"):
                wanted = _call(trial, link.train(training), trial.arrays)
            try:
                difference = _call(trial, fresh.train(training), trial.arrays).against(wanted)
            except Exception as error:
                return raised("", error, "Exposed by a fresh instance after a load.", advice)
            if difference:
                return difference.failure("in a fresh instance loaded from state_dict", advice)
    return None


def _fresh(trial: Trial) -> Link:
    """Construct the link again with other random draws; else copy it as it was given."""
    try:
        fresh = trial.rebuild() if trial.rebuild else trial.layer
        is_new = fresh is not trial.layer and type(fresh) is type(trial.layer)
        return fresh if is_new else copy.deepcopy(trial.layer)  # type: ignore[no-any-return]
    except Exception as error:
        raise SkipCheck(f"no fresh instance can be made: {brief(error)}") from None


def deepcopy(trial: Trial, rng: np.random.Generator) -> Outcome | None:
    """A deep copy behaves the same, and shares nothing with the original."""
    link = trial.link()
    advice = "Likely cause: a lambda or closure made in __init__ refers to it. Use a method."
    with undisturbed(link, trial.seed):
        for _ in ("before its first call", "and after it"):
            before, state = _registered_state(link), Snapshot(link)
            try:
                twin = copy.deepcopy(link)
                trace = _trace(trial, twin, trial.arrays)
            except Exception as error:
                return raised("", error, "Exposed by copy.deepcopy(link), and calling the copy.")
            reached = {id(variable) for variable in trace.reached()}
            shared = [name for name, p in link.named_parameters() if id(p) in reached]
            if shared := shared or _differing(before, _registered_state(link)):
                return _failure(f"a deep copy uses the original's {_listed(shared)}", advice)
            got = Results(trace.values(), {})
            state.restore()  # a generator on the class is rightly shared
            difference = got.against(_call(trial, link, trial.arrays))
            if difference and trial.is_repeatable:
                return difference.failure(
                    "in a deep copy", "Look for __deepcopy__, __getstate__ or state on the class."
                )
    return None


def eval_mode(trial: Trial, rng: np.random.Generator) -> Outcome | None:
    """In evaluation mode a link is repeatable, and changes no state."""
    link = trial.link()
    data = _other_data(trial, rng)
    advice = "Fix: draw random numbers and update state only `if self.training`."
    with undisturbed(link, trial.seed), refusals("a change of mode"):
        _call(trial, link, data)  # a lazy link takes its shapes
        before, state = _registered_state(link.eval()), Snapshot(link)
        first = _call(trial, link, trial.arrays)
        for step in (1, 2, 3):
            difference = _call(trial, link, trial.arrays, step).against(first)
            if changed := _differing(before, _registered_state(link)):
                return _failure(f"evaluation mode changes {_listed(changed)}", advice)
            if difference:
                return difference.failure("from call to call in evaluation mode", advice)
        if trial.is_repeatable:
            for generator in state.generators.values():  # a draw that is not used does no harm
                generator.restore()
            got = _call(trial, link.train(), data)
            state.restore()
            if difference := got.against(_call(trial, link.train(), data)):
                return difference.failure("in training after calls in evaluation mode", advice)
    return None


def _other_data(trial: Trial, rng: np.random.Generator) -> list[Array]:
    return next(filter(trial.accepts, other_inputs(trial, rng)), trial.arrays)


def _trace(trial: Trial, link: Link, arrays: Sequence[Array], step: int = 0) -> Trace:
    with all_seeded(trial.seed + step), enable_grad():
        return Trace(link(*trial.arguments.replaced([array.copy() for array in arrays])), [])


def _call(trial: Trial, link: Link, arrays: Sequence[Array], step: int = 0) -> Results:
    return Results(_trace(trial, link, arrays, step).values(), {})


def _registered_state(link: Link) -> dict[str, Any]:
    parameters = {name: p.data for name, p in link.named_parameters() if p.initialized}
    return {name: array.copy() for name, array in (parameters | dict(link.named_buffers())).items()}


def _attributes(root: Link) -> dict[str, Any]:
    """Return the arrays and numbers that ``root`` and the links below it hold."""
    return {
        f"{prefix}.{name}".lstrip("."): values_of(value)
        for prefix, link in root.named_links()
        for name, value in vars(link).items()
        if is_array(values_of(value)) or isinstance(value, int | float | np.number)
    }


def _differing(first: dict[str, Any], second: dict[str, Any]) -> list[str]:
    return [
        name for name in first if name not in second or not same_bytes(first[name], second[name])
    ]


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names[:4]) + f" and {len(names) - 4} more" * (len(names) > 4)


def _failure(*lines: str) -> Outcome:
    return Outcome.of("", "fail", "\n".join(lines))
