"""The source of the whole backward: the paths' statements, joined and formatted."""

import ast
import re
import subprocess
import textwrap
from collections.abc import Mapping, Sequence
from contextlib import suppress

from ruff import find_ruff_bin

from ..core.signature import parse
from ..errors import DeriveError
from ..tracing.nodes import Node, ancestors
from ..tracing.printing.branches import joined
from ..tracing.printing.expressions import Expressions
from ..tracing.printing.gradients import Backward
from ..tracing.printing.names import Namespace, gradient_name
from ..tracing.printing.statements import Statements
from ..tracing.sites import Untraceable
from .combinations import untried
from .guards.assumptions import against_other_constants
from .guards.calls import against_other_calls
from .guards.guard import unless_as_traced
from .paths import Path
from .points import Point

#: A backward with more statements is not worth reading.
MOST_STATEMENTS = 300
#: In a class, the lines then fit the narrowest usual limit, 88.
_LINE_LENGTH = 84
#: The source may use these names, so no variable gets one.
_RESERVED = {"self", "inputs", "grad_outputs", "np", "xp", "lk", "math", "itertools", "scipy"}
_RESERVED |= {"len", "slice", "range", "reversed", "float", "int", "bool", "type", "list", "set"}


class Source:
    """Writes the backward for these paths, each with its graph, and guarded against faults."""

    def __init__(self, graphs: Mapping[Path, Backward], faults: Sequence[Point]) -> None:
        self._graphs, self._faults, paths = graphs, faults, list(graphs)
        self._uses_xp = any(path.trace.uses_xp for path in paths)
        self._counts = sorted({len(path.call.inputs) for path in paths})

        nodes = ancestors([backward.gradients for backward in graphs.values()])
        nodes += ancestors([path.trace.settings for path in paths])  # which guards may read
        spellings = [n.operation.spelling for n in nodes if n.operation.form in ("name", "call")]
        used = {spelling.partition(".")[0] for spelling in spellings}
        names = Namespace(used | _RESERVED)
        self._inputs = [names.new(self._input_label(i)) for i in range(self._counts[-1])]
        self._results = [
            names.new(gradient_name(name)) if self._has_gradient(position) else None
            for position, name in enumerate(self._inputs)
        ]
        count = max(len(path.outputs) for path in paths)
        self._upstream = [self._upstream_name(i, count, names) for i in range(count)]
        self._taken = names.taken

    def _input_label(self, position: int) -> str:
        paths = [path for path in self._graphs if position < len(path.call.inputs)]
        labels = [path.call.inputs[position].label for path in paths]
        if signature := paths[0].point.layer.signature:
            labels.append(parse(signature).names[position])
        return next(filter(None, labels), "x")

    def _has_gradient(self, position: int) -> bool:
        return any(any(b.gradients[position : position + 1]) for b in self._graphs.values())

    def _upstream_name(self, index: int, count: int, names: Namespace) -> str:
        labels = [p.outputs[index].label for p in self._graphs if index < len(p.outputs)]
        label = labels[0] if len(set(labels)) == 1 and labels[0] else "y"
        for name in (gradient_name(label), "gy", "g_out") if count == 1 else [gradient_name(label)]:
            if name not in names.taken:
                return names.new(name)
        return names.new(gradient_name(label))

    def text(self) -> str:
        """Return the function's source."""
        body = self._joined(list(self._graphs))
        if sum(line.count("\n") + 1 for line in body) > MOST_STATEMENTS:
            raise Untraceable(
                f"Its backward would have more than {MOST_STATEMENTS} lines, as unrolled loops do. "
                "Split the layer into smaller Functions, or write backward by hand."
            )
        results = ", ".join(name or "None" for name in self._results)
        if len(self._counts) > 1:
            results = f"({results})[:len(inputs)]"
        body.append(f"return {results}")
        lines = [*self._opening("\n".join(body)), *body]
        header = "def backward(self, inputs, grad_outputs):\n"
        return formatted(header + textwrap.indent("\n".join(lines), "    "))

    def _opening(self, body: str) -> list[str]:
        lines, used = [], names_read(body)
        if used & set(self._inputs):
            absent = ", None" * (self._counts[-1] - self._counts[0])
            given = f"(*inputs{absent})[:{len(self._inputs)}]" if absent else "inputs"
            lines.append(f"{_targets(self._inputs, used)} = {given}")
        if "xp" in used:
            lines.insert(0, "xp = self.xp")
        modules = sorted(set(re.findall(r"\bscipy\.\w+|\bitertools\b", body)))
        return [*(f"import {module}" for module in modules), *lines]

    def _statements(self, path: Path) -> list[str]:
        upstream = self._upstream[: len(path.outputs)]
        backward = self._graphs[path]
        results = dict.fromkeys(filter(None, self._results))
        results |= {
            name: g for name, g in zip(self._results, backward.gradients, strict=False) if name
        }
        variables = dict(zip(backward.inputs, self._inputs, strict=False))
        variables |= zip(backward.upstream, upstream, strict=True)
        lines = Statements(results, variables, self._taken, uses_xp=self._uses_xp).lines
        used = names_read("\n".join(lines))
        if used & set(upstream):
            lines.insert(0, f"{_targets(upstream, used)} = grad_outputs")
        return [*self._guards(path), *lines]

    def _guards(self, path: Path) -> list[str]:
        paths = list(self._graphs)
        guards = list(against_other_calls(path, paths, self._faults, self._inputs))
        guards += against_other_constants(path)
        for condition in untried(path, paths):
            test = self._condition(path, condition.node)
            guards.append(unless_as_traced(test, condition.outcome))
        return list(map(str, dict.fromkeys(guards)))

    def _joined(self, paths: Sequence[Path]) -> list[str]:
        """Split the paths by the first condition that tells some of them from the others."""
        if len(paths) == 1:
            return self._statements(paths[0])
        for owner in paths:
            for condition in owner.conditions:
                outcomes = [_outcome(owner, condition.node, path) for path in paths]
                if set(outcomes) == {True, False}:
                    these = self._joined([p for p, o in zip(paths, outcomes, strict=True) if o])
                    those = self._joined([p for p, o in zip(paths, outcomes, strict=True) if not o])
                    if these == those:
                        return these
                    return joined(self._condition(owner, condition.node), these, those)
        for position in range(self._counts[0]):  # they differ in which inputs are floats
            floats = [path for path in paths if path.call.inputs[position].is_active]
            if 0 < len(floats) < len(paths):
                others = self._joined([path for path in paths if path not in floats])
                return joined(f"self.needs_grad[{position}]", self._joined(floats), others)
        return self._statements(paths[0])

    def _condition(self, path: Path, node: Node) -> str:
        names = dict(zip(path.call.inputs, self._inputs, strict=False))
        return Expressions(names, uses_xp=self._uses_xp).text(path.differentiation.condition(node))


def _outcome(owner: Path, condition: Node, path: Path) -> bool | None:
    """Return how one path's condition comes out at another's points; None unless all agree."""
    with suppress(Exception):
        outcomes = {bool(owner.at(point)(condition)) for point in path.probes}
        return outcomes.pop() if len(outcomes) == 1 else None
    return None


def _targets(names: Sequence[str], used: set[str]) -> str:
    targets = [name if name in used else "_" for name in names]
    return ", ".join(targets) if len(targets) > 1 else f"({targets[0]},)"


def names_read(source: str) -> set[str]:
    """Return the variables whose values a piece of source uses."""
    names = (node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Name))
    return {name.id for name in names if isinstance(name.ctx, ast.Load)}


def formatted(source: str) -> str:
    """Lay source out as Ruff and Black do."""
    options = ["--isolated", f"--line-length={_LINE_LENGTH}"]
    options += ["--config", "format.skip-magic-trailing-comma = true"]
    command = [find_ruff_bin(), "format", *options, "-"]
    result = subprocess.run(command, input=source, capture_output=True, encoding="utf-8")
    if result.returncode:
        raise DeriveError(f"Ruff could not format the backward: {result.stderr.strip()}")
    return result.stdout
