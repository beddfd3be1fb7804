"""The note on lines of a hand-written forward or backward that no input reaches.

The rules are run again, watched line by line: at the example, and then at the inputs that the other
checks derive, until every line has run. All examples of a layer count together.
"""

import ast
import linecache
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from types import CodeType

import numpy as np

from ...registry import discovery
from ..layer.memory import tolerating_refusal
from ..layer.open_layer import OpenLayer
from ..layer.seeds import stream
from ..layer.transforms import OneOutput
from ..layer.user_code import LineRecorder, Place
from ..report import notes, reasons
from ..report.tracebacks import written_function
from . import lengths, shapes, storage, sweeps, values
from .check import SkipCheck
from .meaning import meaningful
from .probing import may_never_end, probing, run_both_ways
from .statements import definition_of, missed_lines
from .subject import Subject

#: What derives the inputs that change only arrays; and those that need the layer opened anew.
_OF_ARRAYS = (
    values.zeros.derive,
    values.ties.derive,
    values.repeated_indices.derive,
    values.small_inputs.derive,
    values.large_inputs.derive,
    shapes.batch_of_one.derive,
    shapes.empty_batch.derive,
    shapes.more_axes.derive,
    shapes.equal_axes.derive,
    sweeps.masks.derive,
    sweeps.labels.derive,
    lengths.variants,
    sweeps.value_range.derive,
)
_OF_CALLS = (
    values.absent_inputs.derive,
    values.each_output.derive,
    values.shared_input.derive,
    values.random_parameters.derive,
)
#: This many leaves are each the only one that needs a gradient.
_LEAVES_ALONE = 8


def coverage(subject: Subject, rng: np.random.Generator) -> None:
    """Note the lines of the user's rules that never ran."""
    subject.require_right()
    if not subject.once(_rules_code):
        raise SkipCheck(reasons.NO_RULE)
    if lines := subject.siblings[0].once(_unreached):
        subject.note(notes.unreached(lines))


def _rules_code(subject: Subject) -> set[CodeType]:
    """Return the code of each forward and backward that is the user's, and has its source."""
    with subject.open() as layer:
        rules = [call.rule for call in layer.calls() or ()]
    ours = {"layerkit", "torch", *(plugin.package for plugin in discovery.bundled())}
    functions = [
        written_function(function) for r in rules for function in (r.backward, *r.forwards)
    ]
    return {
        function.__code__
        for function in functions
        if hasattr(function, "__code__")
        and str(function.__module__).partition(".")[0] not in ours
        and definition_of(function.__code__) is not None
    }


def _unreached(subject: Subject) -> dict[Place, str]:
    """Return each line that never ran, with its function's name."""
    examples, roots = [], set()
    for example in subject.siblings:
        with suppress(SkipCheck):
            example.require_running()
            roots |= example.once(_rules_code)
            examples.append(example)

    recorder = LineRecorder(roots)
    definitions: dict[CodeType, ast.FunctionDef | None] = {}
    missed: dict[Place, str] = {}
    for runs in (_runs_as_given, _runs_otherwise, _runs_derived):
        for example in examples:
            with tolerating_refusal():
                for run in runs(example):
                    recorder.record(run)
        definitions |= {code: definition_of(code) for code in recorder.lines.keys() - definitions}
        missed = {
            Place(code.co_filename, line): code.co_qualname.rpartition(">.")[2]
            for code, definition in definitions.items()
            for line in missed_lines(definition.body if definition else [], recorder.lines[code])
            if "pragma: no cover" not in linecache.getline(code.co_filename, line)
        }
        if not missed:
            break
    return missed


# The runs. Each is yielded while its layer is open.

_Runs = Iterator[Callable[[], object]]


def _runs_as_given(subject: Subject) -> _Runs:
    with subject.open_as_given() as layer:
        yield partial(run_both_ways, layer)


def _runs_otherwise(subject: Subject) -> _Runs:
    """Yield the example with fewer gradients, and in other dtypes and layouts."""
    with subject.open() as layer:
        yield partial(_forward_alone, layer)
        trainable = [leaf for leaf in layer.leaves if leaf.requires_grad]
        for asked in (
            [],
            *([leaf] for leaf in trainable[:_LEAVES_ALONE]),
            trainable[1:],
            trainable,
        ):
            yield partial(run_both_ways, layer, [leaf in asked for leaf in layer.leaves])
        halves = () if subject.once(may_never_end) else ("float16", subject.backend.half_dtype)
        for dtype in filter(None, ("float32", *halves)):
            yield partial(run_both_ways, layer.in_dtype(dtype))
        yield partial(storage.run_in_other_layouts, layer)


def _runs_derived(subject: Subject) -> _Runs:
    rng = stream(subject.seed, "coverage")
    derives = (*_OF_CALLS, values.other_mode.derive) if subject.modules else _OF_CALLS
    for derive in derives:
        with suppress(SkipCheck):
            for variant in list(derive(subject, rng)):
                with suppress(SkipCheck), subject.open(variant) as layer:
                    yield partial(_one_output, layer, variant.only_output)

    found = []
    for derive in _OF_ARRAYS:
        with suppress(SkipCheck):
            found += [meaningful(subject, variant).arrays for variant in derive(subject, rng)]
    with probing(subject) as probe:
        for arrays in filter(None, found):
            yield partial(run_both_ways, probe.at(arrays))


def _forward_alone(layer: OpenLayer) -> None:
    with layer.uncompiled():
        layer.forward(layer.point)


def _one_output(layer: OpenLayer, index: int | None) -> None:
    if index is None:
        run_both_ways(layer)
        return
    with tolerating_refusal(), layer.uncompiled():
        outputs, pull_back = OneOutput(layer, index).vjp(layer.point)
        pull_back([np.ones_like(output) for output in outputs])
