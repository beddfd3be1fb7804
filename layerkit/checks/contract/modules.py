"""The checks that a module, such as a Link, can be trained, saved, copied and evaluated."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...core.arrays import Array
from ..layer.backend import Modules
from ..layer.seeds import all_seeded
from ..layer.slots import same_bytes
from ..report import failures, reasons
from ..report.data import Outcome
from .calls import other_inputs
from .check import SkipCheck
from .runs import Run, upstream_for
from .subject import Subject, refusals

#: Enough calls for running statistics, and a warm-up counter, to leave their first values.
_CALLS = 3


def registered(subject: Subject, rng: np.random.Generator) -> Outcome | None:
    """All that the module keeps and that takes a gradient is among its parameters."""
    _require_module(subject)
    with subject.open() as layer:
        names = layer.unregistered()
    return failures.unregistered(names, subject.advice) if names else None


def unused_parameter(subject: Subject, rng: np.random.Generator) -> Outcome | None:
    """Every trainable parameter gets a gradient."""
    _require_module(subject)
    trainable = [name for name, p in subject.layer.named_parameters() if p.requires_grad]
    with subject.open() as layer:
        vjp = layer.vjp(layer.point)
        gradients = Run.of(layer, vjp, upstream_for(vjp[0], rng)).gradients
    served = {leaf.key for leaf, gradient in gradients.items() if gradient is not None}
    unused = [name for name in trainable if name not in served]
    if set(unused) <= {finding.wrong for finding in subject.gradients.findings}:
        return None  # forward does use those, and "gradients" reports them
    return failures.unused_parameters(unused)


def state_dict(subject: Subject, rng: np.random.Generator) -> Outcome | None:
    """After some training, a fresh instance loaded from ``state_dict`` behaves the same."""
    modules, module = _require_module(subject), subject.layer
    subject.require_comparable()
    data = _other_data(subject, rng)
    fresh = _fresh(subject, modules)
    with subject.undisturbed(fresh):
        with refusals("training mode"):
            module.train(True)
            for step in range(_CALLS):
                _call(subject, module, data, step)
        if dict(module.named_parameters()).keys() - modules.registered(module).keys():
            raise SkipCheck(reasons.STILL_LAZY)
        try:
            fresh.load_state_dict(module.state_dict())
        except Exception as error:
            return failures.load_raised(error)
        with refusals("evaluation mode"):
            modules.assign(fresh, _carried(subject)[0])

        # A generator's position is no part of a checkpoint.
        positions = subject.backend.snapshot({"": module}).generators
        for name, generator in subject.backend.snapshot({"": fresh}).generators.items():
            generator.adopt(positions.get(name, generator))
        fresh.train(True)
        missed = _differing(modules.attributes(module), modules.attributes(fresh))

        for training in (False, True, False):
            with refusals("training mode" if training else "evaluation mode"):
                module.train(training)
                wanted = _call(subject, module, subject.arrays)
            try:
                fresh.train(training)
                difference = _call(subject, fresh, subject.arrays).against(wanted)
            except Exception as error:
                return failures.state_dict(error, missed)
            if difference:
                return failures.state_dict(difference, missed)
    return None


def _fresh(subject: Subject, modules: Modules) -> Any:
    """Construct the module again with other random draws; else copy it as it was given."""
    try:
        fresh = subject.rebuild() if subject.rebuild else subject.layer
        is_new = fresh is not subject.layer and type(fresh) is type(subject.layer)
        return fresh if is_new else modules.copy(subject.layer)
    except Exception as error:
        raise SkipCheck(reasons.no_fresh_instance(error)) from None


def deepcopy(subject: Subject, rng: np.random.Generator) -> Outcome | None:
    """A deep copy behaves the same, and shares nothing with the original."""
    modules = _require_module(subject)
    with subject.undisturbed():
        # The first round copies a module that has not been called yet, and the second one that has.
        return _compare_with_copy(subject, modules) or _compare_with_copy(subject, modules)


def _compare_with_copy(subject: Subject, modules: Modules) -> Outcome | None:
    module = subject.layer
    before = modules.registered(module)
    state = subject.backend.snapshot({"": module})
    try:
        twin = modules.copy(module)
        with all_seeded(subject.seed):
            outputs, reached = modules.call(twin, subject.inputs, subject.seed)
    except Exception as error:
        return failures.copy_raised(error)

    used = {id(parameter) for parameter in reached}
    shared = [name for name, parameter in module.named_parameters() if id(parameter) in used]
    if shared := shared or _differing(before, modules.registered(module)):
        return failures.copy_shares(shared)

    state.restore()  # a generator on the class is rightly shared
    difference = Run(outputs, {}).against(_call(subject, module, subject.arrays))
    return failures.copy_differs(difference) if difference and subject.is_repeatable else None


def eval_mode(subject: Subject, rng: np.random.Generator) -> Outcome | None:
    """In evaluation mode a module is repeatable, and changes no state but what it carries."""
    subject.require_running()
    layer, data = subject.layer, _other_data(subject, rng)
    with subject.undisturbed(), refusals("a change of mode"):
        _call(subject, layer, data)  # a lazy module takes its shapes
        subject.train(False)
        carried = _carried(subject)
        before = _registered(subject)
        state = subject.backend.snapshot({"": layer})

        def evaluate(step: int) -> Run:
            run = _call(subject, layer, subject.arrays, step)
            for module, buffers in zip(subject.modules, carried, strict=True):
                _modules(subject).assign(module, buffers)
            return run

        first = evaluate(0)
        for step in range(1, _CALLS + 1):
            difference = evaluate(step).against(first)
            if changed := _differing(before, _registered(subject)):
                return failures.evaluation_changes(changed)
            if difference:
                return failures.evaluation_varies(difference)
        if not subject.is_repeatable:
            return None

        # State that is not registered shows only in what training does next.
        for generator in state.generators.values():  # a draw that is not used does no harm
            generator.restore()
        subject.train(True)
        after_evaluation = _call(subject, layer, data)
        state.restore()
        subject.train(True)
        difference = after_evaluation.against(_call(subject, layer, data))
    return failures.evaluation_lingers(difference) if difference else None


def _carried(subject: Subject) -> list[dict[str, Any]]:
    """Return, for each module, the state that it carries from call to call, as a cell does.

    That is each buffer which is not persistent and changes in evaluation mode too. One that changes
    only in training is learnt, and belongs in a checkpoint.
    """
    modules = _modules(subject)
    unsaved = [modules.unsaved(module) for module in subject.modules]
    if not any(unsaved):
        return unsaved
    with subject.undisturbed():
        subject.train(False)
        before = [modules.registered(module) for module in subject.modules]
        _call(subject, subject.layer, subject.arrays)
        after = [modules.registered(module) for module in subject.modules]
    return [
        {name: buffers[name] for name in _differing(new, old) if name in buffers}
        for buffers, old, new in zip(unsaved, before, after, strict=True)
    ]


def _require_module(subject: Subject) -> Modules:
    if not any(module is subject.layer for module in subject.modules):
        raise SkipCheck(reasons.NOT_A_MODULE)
    subject.require_running()
    return _modules(subject)


def _modules(subject: Subject) -> Modules:
    assert subject.backend.modules is not None  # else these checks would not run
    return subject.backend.modules


def _registered(subject: Subject) -> dict[str, Array]:
    """Return the parameters and buffers of all modules that the layer is or holds."""
    state: dict[str, Array] = {}
    for number, module in enumerate(subject.modules):
        prefix = f"{number}." if len(subject.modules) > 1 else ""
        state |= {prefix + name: a for name, a in _modules(subject).registered(module).items()}
    return state


def _other_data(subject: Subject, rng: np.random.Generator) -> list[Array]:
    return next(filter(subject.accepts, other_inputs(subject, rng)), subject.arrays)


def _call(subject: Subject, module: Any, arrays: Sequence[Array], step: int = 0) -> Run:
    inputs = subject.inputs.with_arrays(arrays)
    with all_seeded(subject.seed + step):
        outputs, _ = _modules(subject).call(module, inputs, subject.seed + step)
    return Run(outputs, {})


def _differing(first: Mapping[str, Any], second: Mapping[str, Any]) -> list[str]:
    return [n for n in first if n not in second or not same_bytes(first[n], second[n])]
