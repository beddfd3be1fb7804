"""The two calls that check a layer."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from numbers import Integral, Real
from typing import Any

from ..core.example import Example, declared, with_options
from ..core.function import Function
from ..errors import CannotCheckError, CheckFailed, InputError, OutOfBoundsError, WriteError
from ..model.link import Link
from ..registry import default_registry
from .contract.at_point import claims_at_point
from .contract.blame import describe
from .contract.dependence.positions import require_claimed_axes
from .contract.measuring import measure_example
from .contract.subject import Subject
from .contract.unchecked import notes_at_point
from .examples import needs_arguments
from .layer.inputs import is_function, layer_name
from .layer.opening import require_differentiable
from .layer.protocol import BackwardError
from .layer.turns import taking_turns
from .report import failures
from .report.data import Outcome, Report
from .report.notes import settled
from .runner import Suite, report_of, written
from .steps import Progress, Step, named, run_here, unreached


def check_gradients(
    layer: Any,
    *inputs: Any,
    kwargs: Mapping[str, Any] | None = None,
    reference: Callable[..., Any] | None = None,
    causal: int | str | None = None,
    independent: int | str | None = None,
    surrogate: Callable[..., Any] | None = None,
    accuracy: float | None = None,
    clips_gradient: bool = False,
    order: int | None = None,
    strict: bool = False,
    time_limit: float | None = None,
    seed: int = 0,
    raises: bool = True,
) -> Report:
    """Check the gradient of every float input and every parameter, at exactly this point.

    No step or tolerance is needed. A reference and a claimed axis are checked at this point too.
    The layer, the inputs and the random state are left as they were found::

        x = np.random.default_rng(0).standard_normal((4, 3))
        report = lk.check_gradients(F.softmax, x, kwargs={"axis": 0})

    Args:
        layer: A Function, a Link, or any callable of Variables; a Function's class or registered
            name; or a layer of PyTorch, JAX or another framework that has a backend.
        *inputs: What to call it with. ``Variable(array, requires_grad=False)`` is a constant.
        kwargs: Its keyword arguments. Float arrays among them are checked too.
        reference: A function, a Link or a module that gives the right outputs. It takes the same
            arguments; for layerkit's own layers, as plain arrays.
        causal: Along this axis of the first input and the first output, no output depends on a
            later position. It is a number, or a name from the layer's signature.
        independent: Along this axis, no output depends on any other position.
        surrogate: Backward is the gradient of this function, and not of forward. It takes what
            ``reference`` does.
        accuracy: Backward is approximate, as a solver's is. A smaller relative error passes.
        clips_gradient: The layer clips large gradients on purpose. It is checked with upstream
            gradients so small that no clip takes hold.
        order: 2 claims that second derivatives are right too.
        strict: Whether a note is a failure.
        time_limit: After this many seconds, stop at the layer's next call. The failures found so
            far stand; with none, the verdict is inconclusive. A note says what was left.
        seed: Decides the directions of the test, and the layer's own random numbers.
        raises: False returns the Report whatever its verdict.

    Raises:
        CheckFailed: The verdict is not a pass.
        InputError: There is nothing to differentiate, or the inputs are too large.
        Exception: Whatever forward raises at these inputs.
    """
    __tracebackhide__ = True
    seed, time_limit = valid_seed(seed), valid_time_limit(time_limit)
    options = _options(
        reference=reference,
        causal=causal,
        independent=independent,
        surrogate=surrogate,
        accuracy=accuracy,
        clips_gradient=clips_gradient,
        order=order,
    )
    with taking_turns():
        example = with_options(_example(layer, inputs, kwargs), options)
        subject = Subject(example, seed, default_registry)
        arguments = _arguments(subject) + written(options, strict=strict)
        call = f"lk.check_gradients({arguments}, seed={seed})"
        progress = Progress(subject.name, unreached("gradients", call), strict=strict)
        run_here(partial(_steps_at_point, subject, call, strict=strict), progress, time_limit)
    return _concluded(Report(subject.name, seed, progress.outcomes), raises)


def _steps_at_point(subject: Subject, call: str, *, strict: bool) -> list[Step]:
    def run(name: str) -> Outcome:
        outcome = named(checks[name](), name, call)
        return settled(outcome, waived=subject.example.waive, strict=strict)

    require_claimed_axes(subject)
    checks: dict[str, Callable[[], Outcome]] = {"gradients": partial(_gradients_at_point, subject)}
    checks |= claims_at_point(subject)
    return [Step(name, partial(run, name), unreached(name, call)) for name in checks]


def _gradients_at_point(subject: Subject) -> Outcome:
    try:
        with subject.open_as_given() as function:
            if subject.inputs.claims_forward:  # then it opens with no gradient to check
                require_differentiable(function)
            found = measure_example(function, subject.backend)
            outcome = describe(function, found, subject.advice, is_example=True)
        return replace(outcome, notes=notes_at_point(subject, found))
    except (BackwardError, WriteError, CannotCheckError, OutOfBoundsError) as error:
        return failures.raised(error)


def check_layer(
    layer: Any,
    *inputs: Any,
    kwargs: Mapping[str, Any] | None = None,
    reference: Callable[..., Any] | None = None,
    causal: int | str | None = None,
    independent: int | str | None = None,
    surrogate: Callable[..., Any] | None = None,
    accuracy: float | None = None,
    clips_gradient: bool = False,
    order: int | None = None,
    strict: bool = False,
    time_limit: float | None = None,
    seed: int = 0,
    raises: bool = True,
) -> Report:
    """Run the whole layer contract, on inputs derived from these.

    That is :func:`check_gradients` at zeros, ties, other values and other lengths, and the checks
    of memory layout, dtypes and state::

        lk.check_layer(L.LayerNorm(3), np.random.default_rng(0).standard_normal((4, 3)))

    Args:
        layer: As for :func:`check_gradients`, or an Example. Given a class or a registered name
            and no inputs, it takes the class's ``examples``, else inputs made from the signature.
        *inputs: What to call it with.
        kwargs: Its keyword arguments. Float arrays among them are checked too.
        reference: As for :func:`check_gradients`. It overrides what an example declares.
        causal: Likewise.
        independent: Likewise.
        surrogate: Likewise.
        accuracy: Likewise.
        clips_gradient: Likewise.
        order: Likewise.
        strict: Whether a note is a failure.
        time_limit: As for :func:`check_gradients`.
        seed: Decides the examples, the derived inputs and the directions of each test.
        raises: False returns the Report whatever its verdict.

    Raises:
        CheckFailed: The verdict is not a pass.
        InputError: The given inputs do not fit the layer, are too large, or leave nothing to
            differentiate.
    """
    __tracebackhide__ = True
    seed, time_limit = valid_seed(seed), valid_time_limit(time_limit)
    options = _options(
        reference=reference,
        causal=causal,
        independent=independent,
        surrogate=surrogate,
        accuracy=accuracy,
        clips_gradient=clips_gradient,
        order=order,
    )
    with taking_turns():
        suite = replace(suite_for(layer, inputs, kwargs), options=options, strict=strict)

        def plan() -> list[Step]:
            if (inputs or kwargs) and suite.given is not None:
                example = with_options(suite.given, options)
                _refuse_wrong_call(Subject(example, seed, default_registry))
            return suite.steps(seed)

        progress = Progress(suite.name, suite.before_steps(seed), strict=strict)
        run_here(plan, progress, time_limit)
    return _concluded(report_of(progress, seed), raises)


@taking_turns()
def suite_for(
    layer: Any, inputs: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
) -> Suite:
    """Return the suite for whatever ``check_layer`` takes."""
    takes_none = isinstance(layer, Link) and not needs_arguments(layer.forward)
    if inputs or kwargs or isinstance(layer, Example) or takes_none:
        example = _example(layer, inputs, kwargs)
        subject = Subject(example, 0, default_registry)
        call = "example" if isinstance(layer, Example) else _arguments(subject)
        return Suite(subject.name, example.layer, given=example, call=call)
    if isinstance(layer, str):
        return Suite.of(default_registry.entry(layer))

    _require_callable(layer)
    if inspect.ismethod(layer) and is_function(layer):
        layer = layer.__self__
    for entry in default_registry.entries():
        if entry.layer is layer:
            return Suite.of(entry)
    name = layer_name(layer)
    return Suite(name, layer, call=name if isinstance(layer, type) else "layer")


def _example(layer: Any, inputs: Sequence[Any], kwargs: Mapping[str, Any] | None) -> Example:
    if isinstance(layer, Example):
        if inputs or kwargs:
            raise InputError("An Example holds its inputs and kwargs. Pass it alone.")
        return layer
    if isinstance(layer, str):
        layer = default_registry.get(layer)
    _require_callable(layer)
    takes_settings = bool(kwargs) and is_function(layer)
    if isinstance(layer, type) and issubclass(layer, Function | Link) and not takes_settings:
        if needs_arguments(layer):
            raise InputError(
                f"With inputs, pass an instance: {layer.__name__}(...), not the class."
            )
        layer = layer()
    return Example(layer, *inputs, kwargs=kwargs)


def _options(**options: Any) -> dict[str, Any]:
    """Return the options that are set, once an Example has accepted them."""
    return declared(Example(abs, **options))


def _require_callable(layer: Any) -> None:
    if not callable(layer):
        raise TypeError(
            f"The first argument is the layer, not a {type(layer).__name__}: "
            "a Function, a Link, a module, a function, or a registered name."
        )


def _refuse_wrong_call(subject: Subject) -> None:
    """Raise for inputs that the layer says it cannot take. Its other faults are for the report."""
    require_claimed_axes(subject)
    try:
        with subject.open_as_given():
            pass
    except InputError:
        raise
    except (Exception, SystemExit):
        pass


def _arguments(subject: Subject) -> str:
    """Write the arguments of the call that reproduces a check."""
    names = subject.inputs.argument_names
    arguments = ["layer", *names] if all(map(str.isidentifier, names)) else ["layer", "*inputs"]
    if subject.example.kwargs:
        arguments.append("kwargs=kwargs")
    return ", ".join(arguments)


def valid_seed(seed: Any) -> int:
    """Return ``seed`` as a plain int, or say why it is none."""
    if not isinstance(seed, Integral) or int(seed) < 0:
        raise InputError(f"A seed is an integer of 0 or more, not {seed!r}.")
    return int(seed)


def valid_time_limit(limit: Any) -> float | None:
    """Return ``limit`` as a plain float, or say why it is none."""
    if limit is None:
        return None
    if not isinstance(limit, Real) or not float(limit) > 0:
        raise InputError(f"A time limit is a number of seconds above 0, not {limit!r}.")
    return float(limit)


def _concluded(report: Report, raises: bool) -> Report:
    __tracebackhide__ = True
    if raises and report.verdict != "pass":
        raise CheckFailed(report)
    return report
