"""Adding to a diagnosis what the numbers alone cannot give: forward's source, and names of axes."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache

from ..gradients.results import Diagnosis, Measurement, Shape, Term, Wrong
from ..layer.inputs import signature_of
from ..layer.open_layer import Call, OpenLayer
from ..layer.protocol import Leaf, WrongTerm
from ..report.tracebacks import written_function


def explained(layer: OpenLayer, found: Measurement, faulty: Mapping[Leaf, Call]) -> Measurement:
    """Name each wrong gradient's axes and, if it has no cause yet, the term that is at fault."""
    # One call may be behind many leaves.
    searches = {id(c): cache(c.wrong_terms) for c in faulty.values() if c.wrong_terms}
    results = list(found.results)
    for index, (leaf, shape) in enumerate(zip(found.leaves, found.shapes, strict=True)):
        result, call = results[index], faulty.get(leaf)
        if not (isinstance(result, Wrong) and isinstance(result.diagnosis, Diagnosis)):
            continue
        diagnosis = replace(result.diagnosis, axis_names=_axis_names(layer, leaf, shape))
        is_searched = diagnosis.cause is None and id(call) in searches
        if call and is_searched and (term := searches[id(call)]().get(leaf)):
            diagnosis = replace(diagnosis, cause=_cause(term, call))
        results[index] = Wrong(diagnosis)
    return replace(found, results=results)


def _cause(term: WrongTerm, call: Call) -> Term:
    name = {0.0: "missing-term", -1.0: "flipped-term"}.get(term.factor, "scaled-term")
    code = getattr(written_function(call.rule.backward), "__code__", None)
    return Term(
        "missing-slope" if term.is_passed_through else name,
        term,
        part=None if call.is_layer else call.rule.name,
        filename=code and code.co_filename,
    )


def _axis_names(layer: OpenLayer, leaf: Leaf, shape: Shape) -> list[str | None]:
    """Return the signature's name for each axis of an input; None for one that has none."""
    signature = signature_of(layer.example.layer)
    names: list[str | None] = []
    for position, spec in enumerate(signature.inputs if signature else ()):
        for axis, size in (leaf.key in (position, spec.name) and spec.match(shape)) or ():
            names += [None] * len(size) if axis == "..." else [None if axis.isdecimal() else axis]
    return names
