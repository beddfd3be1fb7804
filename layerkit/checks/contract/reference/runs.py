"""The runs of a layer and its reference, in one choice of floats."""

from collections.abc import Sequence
from typing import NamedTuple

from ...forward.allowance import Rounding
from ...forward.floats import HALVES, rounded, shortest
from ...layer.inputs import is_function
from ...layer.memory import raise_if_out_of_memory
from ...layer.seeds import stream
from ..rounding import given_float
from ..subject import EXAMPLE, Subject, Variant
from .floats import Floats
from .jitter import exact_inputs, jittered
from .pairing import Pairing
from .sides import Run, Side

#: The reference's own error is an rms over this many runs.
_NOISY_RUNS = 7
#: Its jumps are looked for in this many directions, each both ways, so many spacings away.
_DIRECTIONS, _SPACINGS_AWAY, _HALF_SPACINGS_AWAY = 4, 16, 2


class Case(NamedTuple):
    """An input to compare at."""

    variant: Variant
    #: The check that derives it.
    check: str = ""
    #: How it differs from the example, such as "small" or "lengths"; empty for the example.
    trait: str = ""
    with_gradients: bool = False


class Runs:
    """Both sides, ready to run at any input.

    Attributes:
        layer_dtype: What the layer runs in. None is the example's float: each leaf keeps its own.
        upstream: The outputs at which a gradient can enter on both sides.
    """

    def __init__(self, subject: Subject, pairing: Pairing, floats: Floats) -> None:
        self.subject, self.pairing, self.floats = subject, pairing, floats
        self.layer_dtype = None if floats.layer == subject.once(given_float) else floats.layer
        got, wanted = self.layer(EXAMPLE).outputs, self.truth(EXAMPLE).outputs
        self.upstream = [
            path
            for path in got
            if path in wanted and None not in (got[path].position, wanted[path].position)
        ]

    def exact(self, variant: Variant) -> Variant:
        """Spell out all of a variant's leaves, each with values that its float can hold."""
        longest = "float64" if self.floats.layer == "float64" else "float32"
        leaves = self.subject.inputs.leaves
        arrays = list(self.subject.arrays if variant.arrays is None else variant.arrays)
        if variant.shared is not None:
            arrays[variant.shared[1]] = arrays[variant.shared[0]]
        values = {**self.pairing.held, **variant.parameters}
        return variant._replace(
            arrays=[
                rounded(array, shortest([leaf.dtype, longest]))
                for leaf, array in zip(leaves, arrays, strict=True)
            ],
            parameters={
                leaf.name: rounded(values[leaf.name], shortest([leaf.dtype, longest]))
                for leaf in self.pairing.leaves[len(leaves) :]
            },
            shared=None,
        )

    def layer(self, variant: Variant) -> Run:
        """Return the layer's outputs. It raises where the layer does."""
        with self.pairing.layer.open(variant) as opened:
            return opened.run(self.exact(variant), self.layer_dtype)

    def truth(self, variant: Variant) -> Run:
        """Return the reference's outputs. It raises where the reference does."""
        with self.pairing.reference.open(variant) as opened:
            return self._unwrapped(opened.run(self.exact(variant), self.floats.truth))

    def _unwrapped(self, run: Run) -> Run:
        """Take one array out of its tuple, as a Function's call does."""
        if is_function(self.subject.layer) and list(run.outputs) == [(0,)]:
            return run._replace(outputs={(): run.outputs[0,]})
        return run

    def of(self, side: Side, cases: Sequence[Case], dtype: str | None) -> list[Run | Exception]:
        """Run one side at inputs that share an opening."""
        runs: list[Run | Exception] = []
        try:
            with side.open(cases[0].variant) as opened:
                for case in cases:
                    upstream = self.upstream if case.with_gradients else ()
                    try:
                        runs.append(self._unwrapped(opened.run(case.variant, dtype, upstream)))
                    except Exception as error:
                        raise_if_out_of_memory(error)
                        runs.append(error)
        except Exception as error:
            raise_if_out_of_memory(error)
            return [error] * len(cases)
        return runs

    def _reference_near(self, case: Case, variants: Sequence[Variant], dtype: str) -> list[Run]:
        runs = self.of(self.pairing.reference, [case._replace(variant=v) for v in variants], dtype)
        return [run for run in runs if isinstance(run, Run)]

    def noisy(self, case: Case) -> list[Run]:
        """Run the reference in the layer's float: at the input, and one spacing around it."""
        rng, exact = stream(self.subject.seed, "own error"), self.subject.once(exact_inputs)
        spacing = Rounding(self.floats.rounding).spacing
        moved = [jittered(case.variant, spacing, exact, rng) for _ in range(_NOISY_RUNS - 1)]
        variants = [case.variant, *moved]
        runs = self._reference_near(case, variants, self.floats.layer)
        return runs or self._reference_near(case, variants, self.floats.truth)

    def nearby(self, case: Case, *, zeros_from: int) -> list[Run]:
        """Run the reference further off, where it shows its jumps."""
        count = _HALF_SPACINGS_AWAY if self.floats.rounding in HALVES else _SPACINGS_AWAY
        share = count * Rounding(self.floats.rounding).spacing
        exact = self.subject.once(exact_inputs)
        variants = [
            jittered(
                case.variant,
                sign * share,
                exact,
                stream(self.subject.seed, f"jumps {direction}"),
                zeros_from=zeros_from,
            )
            for direction in range(_DIRECTIONS)
            for sign in (1, -1)
        ]
        return self._reference_near(case, variants, self.floats.truth)
