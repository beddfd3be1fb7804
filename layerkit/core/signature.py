"""Signatures such as ``"x: ... n, labels: int[n] ..., mask?: bool ..."``: parsing and checking."""

import re
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

from ..errors import InputError, SignatureError
from .arrays import Array

#: NumPy's dtype kinds for each word that may open an input's description.
_KINDS = {"float": "f", "int": "iu", "bool": "b"}
#: How many accepted combinations of shapes a signature remembers before it starts afresh.
_REMEMBERED = 1024

#: The length of each named axis, and under "..." the shape of the unnamed ones.
Sizes = dict[str, Any]


class Input(NamedTuple):
    """One input of a signature."""

    name: str
    optional: bool
    #: "float", "int" or "bool"; None takes any of them.
    kind: str | None
    #: The axis name or number that the integers stay below.
    bound: str | None
    #: Axis names, numbers and at most one "..."; None takes any shape.
    axes: tuple[str, ...] | None

    def match(self, shape: tuple[int, ...]) -> list[tuple[str, Any]] | None:
        """Pair each axis with its part of ``shape``; None if the number of axes does not fit."""
        if self.axes is None:
            return []
        if "..." not in self.axes:
            fits = len(shape) == len(self.axes)
            return list(zip(self.axes, shape, strict=True)) if fits else None
        start = self.axes.index("...")
        stop = start + len(shape) - (len(self.axes) - 1)
        if stop < start:
            return None
        return list(zip(self.axes, (*shape[:start], shape[start:stop], *shape[stop:]), strict=True))


class Signature:
    """The names, kinds and axes of a Function's inputs."""

    def __init__(self, text: str) -> None:
        if not isinstance(text, str):
            raise SignatureError(f'A signature is a string such as "x: ... n", not {text!r}.')
        self.text = text
        parts = text.strip().removesuffix(",").split(",") if text.strip() else []
        self.inputs = tuple(self._parse_input(part.strip()) for part in parts)
        self.names = tuple(spec.name for spec in self.inputs)
        if len(set(self.names)) < len(self.names):
            raise self._malformed("two inputs have the same name")
        axes = {axis for spec in self.inputs for axis in spec.axes or ()}
        for spec in self.inputs:
            if spec.bound and not spec.bound.isdecimal() and spec.bound not in axes:
                raise self._malformed(f"int[{spec.bound}] names no axis of any input")
        self._bounded = [(i, spec) for i, spec in enumerate(self.inputs) if spec.bound]
        self._accepted: dict[tuple[object, ...], Sizes] = {}

    def _malformed(self, problem: str) -> SignatureError:
        return SignatureError(
            f"In the signature {self.text!r}, {problem}. "
            'A signature reads like "x: ... n, labels: int[n] ..., mask?: bool ...".'
        )

    def _parse_input(self, text: str) -> Input:
        head, colon, description = text.partition(":")
        name = head.strip().removesuffix("?").strip()
        if not name.isidentifier():
            raise self._malformed(f"{text!r} does not start with an input's name")
        words = description.split()
        kind = bound = None
        if words and words[0] in _KINDS:
            kind = words.pop(0)
        elif words and (bounded := re.fullmatch(r"int\[(\w+)\]", words[0])):
            kind = "int"
            bound = bounded[1]
            del words[0]
        for word in words:
            if word in _KINDS or not (word == "..." or word.isidentifier() or word.isdecimal()):
                raise self._malformed(f"{word!r} is not an axis name, a length or '...'")
        if words.count("...") > 1:
            raise self._malformed(f"{name} has '...' more than once")
        return Input(name, head.strip().endswith("?"), kind, bound, tuple(words) if colon else None)

    def check(self, owner: str, arrays: Sequence[Array | None]) -> Sizes:
        """Return the lengths of the axes, or raise an InputError that names the one at fault."""
        sizes = self._bind_cached(owner, arrays)
        for position, spec in self._bounded:
            self._check_bound(owner, spec, arrays[position], sizes)
        return sizes

    def _bind_cached(self, owner: str, arrays: Sequence[Array | None]) -> Sizes:
        """Bind each combination of shapes and dtypes once: it is a large part of a small call."""
        key = tuple(None if array is None else (array.shape, array.dtype) for array in arrays)
        sizes = self._accepted.get(key)
        if sizes is None:
            sizes = self._bind(owner, arrays)
            if len(self._accepted) >= _REMEMBERED:
                self._accepted.clear()
            self._accepted[key] = sizes
        return sizes

    def _refusal(self, owner: str, problem: str) -> InputError:
        return InputError(f'{owner}: {problem}. Its signature is "{self.text}".')

    def _bind(self, owner: str, arrays: Sequence[Array | None]) -> Sizes:
        if len(arrays) > len(self.inputs):
            raise self._refusal(owner, f"got {len(arrays)} inputs, but takes {len(self.inputs)}")
        sizes: Sizes = {}
        first_seen: dict[str, str] = {}
        for spec, array in zip(self.inputs, arrays, strict=True):
            if array is None:
                if not spec.optional:
                    raise self._refusal(owner, f"the input {spec.name} is missing")
                continue
            if spec.kind and array.dtype.kind not in _KINDS[spec.kind]:
                problem = f"{spec.name} has dtype {array.dtype}; convert it to {spec.kind}"
                raise self._refusal(owner, problem)
            given = f"{spec.name} of shape {array.shape}"
            pairs = spec.match(array.shape)
            if pairs is None:
                wanted = " ".join(spec.axes or ())
                raise self._refusal(owner, f"{given} does not have the axes ({wanted})")
            for axis, size in pairs:
                if axis.isdecimal():
                    if size != int(axis):
                        problem = f"{given} has an axis of length {size} where {axis} is needed"
                        raise self._refusal(owner, problem)
                elif sizes.setdefault(axis, size) != size:
                    what = "the axes '...' are" if axis == "..." else f"axis '{axis}' is"
                    problem = f"{what} {size} in {given}, but {sizes[axis]} in {first_seen[axis]}"
                    raise self._refusal(owner, problem)
                first_seen.setdefault(axis, given)
        return sizes

    def _check_bound(self, owner: str, spec: Input, array: Array | None, sizes: Sizes) -> None:
        bound = spec.bound or ""
        limit = int(bound) if bound.isdecimal() else sizes.get(bound)
        if array is None or array.size == 0 or limit is None:
            return
        lowest, highest = int(array.min()), int(array.max())
        if lowest < 0 or highest >= limit:
            culprit = lowest if lowest < 0 else highest
            below = bound if bound.isdecimal() else f"{bound} = {limit}"
            problem = f"{spec.name} holds {culprit}, out of range: use 0 or more, and below {below}"
            raise self._refusal(owner, problem)


@cache
def parse(text: str) -> Signature:
    """Return the one Signature for ``text``."""
    return Signature(text)
