"""Getting examples for a layer: its own, or inputs made from its signature."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np

from ..core.arrays import Array
from ..core.example import Example
from ..core.signature import Input, Signature, Sizes
from ..errors import FunctionError, InputError
from .contract.signatures import shape_of
from .layer.inputs import FlatExample, layer_name, signature_of
from .layer.native import NativeBackend
from .layer.opening import NothingToCheckError, opened
from .layer.seeds import all_seeded, stream
from .layer.unwritten import filling
from .report.tracebacks import brief, own_frames

Examples = Callable[[np.random.Generator], Iterable[Example]]

MOST_EXAMPLES = 200
#: Where floats are drawn, in turn, until forward takes them: None is a normal distribution.
_RANGES = (None, (0.1, 0.9), (1.1, 3.0))
#: What a forward raises for input outside its domain. Anything else is a fault in it.
_REFUSALS = (ValueError, ArithmeticError, AssertionError, IndexError)


class NoExamplesError(Exception):
    """There is nothing to build examples from. The message has the lines to add."""


def build(layer: Any, make: Examples | None, seed: int, draws: int) -> list[Example]:
    """Return the examples of ``layer``, whose constructors draw from the seed ``draws``."""
    rng = stream(seed, "examples")
    with all_seeded(draws):
        if make is None and isinstance(layer, type):
            make = getattr(layer, "examples", None)
        if make is None:
            return [_from_signature(layer, rng, seed)]
        if needs_arguments(partial(make, rng)):
            raise InputError("examples takes just rng. In a class, put @classmethod above it.")
        made = make(rng)
        made = [made] if isinstance(made, Example) else made or ()
        examples = list(itertools.islice(made, MOST_EXAMPLES + 1))
    if not examples:
        raise NoExamplesError(f"its examples(rng) yields nothing\n{_lines_to_add(layer)}")
    if len(examples) > MOST_EXAMPLES:
        raise InputError(f"examples(rng) yields more than {MOST_EXAMPLES}. A few are enough.")
    for example in examples:
        if not isinstance(example, Example):
            raise InputError(
                f"examples(rng) yields a {type(example).__name__}. Yield lk.Example(layer, x)."
            )
    return examples


def _from_signature(layer: Any, rng: np.random.Generator, seed: int) -> Example:
    signature = signature_of(layer)
    if signature is None:
        raise NoExamplesError(f"there is nothing to make inputs from\n{_lines_to_add(layer)}")
    if isinstance(layer, type) and needs_arguments(layer):
        raise NoExamplesError(
            f"it has no examples, and its constructor needs arguments\n{_lines_to_add(layer)}"
        )
    instance = layer() if isinstance(layer, type) else layer
    reasons: list[str] = []
    for inputs in _draws(signature, rng):
        try:
            if _is_finite(Example(instance, *inputs), seed):
                break
            reasons += ["Forward is not finite on them."]
        except (FunctionError, NothingToCheckError):
            break
        except _REFUSALS as error:
            reasons += ["\n".join([brief(error), *own_frames(error)])]
        except (Exception, SystemExit):
            break  # the check "runs" reports it
    else:
        raise NoExamplesError(
            "all inputs made from its signature fall outside its domain\n"
            f"{reasons[0]}\n{_lines_to_add(layer)}"
        )
    return Example(instance, *inputs)


def _is_finite(example: Example, seed: int) -> bool:
    backend = NativeBackend()
    with (
        opened(backend, FlatExample(example, backend), seed) as layer,
        filling(layer.allocators(), lambda _: 0.0),
    ):  # unwritten memory is for the checks
        outputs = layer.with_surrogates().forward(layer.point)
    return all(np.isfinite(output).all() for output in outputs)


def needs_arguments(callee: Any) -> bool:
    """Say whether ``callee`` cannot be called with none."""
    try:
        inspect.signature(callee).bind()
    except TypeError:
        return True
    except ValueError:  # a built-in does not tell
        pass
    return False


def _draws(signature: Signature, rng: np.random.Generator) -> Iterator[list[Array]]:
    names = dict.fromkeys(axis for spec in signature.inputs for axis in spec.axes or ())
    # Earlier axes are longer, so that a kernel fits into its image.
    sizes: Sizes = {axis: len(names) + 2 - i for i, axis in enumerate(names)}
    if "..." in sizes:
        sizes["..."] = (sizes["..."],) if len(names) > 1 else (4, 3)
    for dtype, bounds in itertools.product((np.float32, np.float64), _RANGES):
        yield [drawn_input(spec, sizes, bounds, dtype, rng) for spec in signature.inputs]


def drawn_input(
    spec: Input, sizes: Sizes, bounds: Any, dtype: Any, rng: np.random.Generator
) -> Array:
    """Draw an array that fits one input of a signature. Floats lie within ``bounds``, if given."""
    shape = (4, 3) if spec.axes is None else shape_of(spec.axes, sizes)
    if spec.kind == "bool":
        return np.asarray(rng.random(shape) < 0.7)
    if spec.kind == "int":
        (limit,) = shape_of([spec.bound or "2"], sizes)
        return np.asarray(rng.integers(limit, size=shape))
    return np.asarray(
        rng.uniform(bounds[0], bounds[1], shape) if bounds else rng.standard_normal(shape), dtype
    )


def _lines_to_add(layer: Any) -> str:
    name, data = layer_name(layer), "rng.standard_normal((4, 3))"
    if inspect.isfunction(layer) and name.isidentifier():
        return (
            f"Pass inputs, as in lk.check_layer({name}, x), or register it with examples=:\n"
            f"    def examples(rng):\n        yield lk.Example({name}, {data})"
        )
    if not isinstance(layer, type):
        return "Pass inputs, as in lk.check_layer(layer, x), or a class that has examples."
    # Another framework's class may be called as it is, as its static methods show.
    is_static = isinstance(inspect.getattr_static(layer, "forward", None), staticmethod)
    instance = "cls" if is_static else "cls(...)" if needs_arguments(layer) else "cls()"
    return (
        f"Add this to {name}, with arguments and inputs that suit it:\n"
        "    @classmethod\n    def examples(cls, rng):\n"
        f"        yield lk.Example({instance}, {data})"
    )
