"""Sums of products, in Einstein's notation.

The result is linear in each operand. So an operand's gradient is again an ``einsum``: of ``gy``
and the other operands, with that operand's labels as the result. Three cases need more:

- An axis that was summed in this operand alone gets the same gradient all along it.
- An axis of length 1 that was broadcast gets the sum.
- A label that the operand repeats has read a diagonal, and the gradient is zero off it.
"""

from __future__ import annotations

import math
import re
import string
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

import layerkit as lk

_TERM = re.compile(r"[A-Za-z]*(\.\.\.)?[A-Za-z]*")
#: From this many products on, it pays to search for an order and to use matrix products.
_WORTH_A_PLAN = 2**14


class EinsumFunction(lk.Function):
    """The Function behind :func:`einsum`, with one input per operand."""

    def __init__(self, equation: str) -> None:
        if not isinstance(equation, str):
            raise TypeError('einsum takes its equation first, as in F.einsum("ij,jk->ik", a, b).')
        self.equation = equation

    def forward(self, inputs: lk.Arrays) -> lk.Outputs:
        self.terms, self.result = _parse(self.equation, [x.ndim for x in inputs])
        self.is_large = math.prod(_lengths(self.equation, self.terms, inputs)) >= _WORTH_A_PLAN
        floats = [x.dtype for x in inputs if x.dtype.kind == "f"]
        if not floats:
            return self._contract(self.terms, list(inputs), self.result)
        dtype = np.result_type(*floats)
        wide = np.promote_types(dtype, np.float32)  # a long sum in float16 would stall
        self.operands = [x.astype(wide, copy=False) for x in inputs]
        return self._contract(self.terms, self.operands, self.result).astype(dtype, copy=False)

    def backward(self, inputs: lk.Arrays, grad_outputs: lk.Arrays) -> lk.Gradients:
        gy = grad_outputs[0].astype(self.operands[0].dtype, copy=False)
        return [self._gradient(i, gy) if need else None for i, need in enumerate(self.needs_grad)]

    def _gradient(self, i: int, gy: lk.Array) -> Any:
        xp = self.xp
        term, shape = self.terms[i], self.operands[i].shape
        terms = [self.result, *self.terms[:i], *self.terms[i + 1 :]]
        arrays = [gy, *self.operands[:i], *self.operands[i + 1 :]]

        lengths = dict(zip(term, shape, strict=True))  # each label once
        kept = [label for label, n in lengths.items() if n != 1 and label in "".join(terms)]
        gx = self._contract(terms, arrays, "".join(kept))
        gx = gx[tuple(slice(None) if label in kept else None for label in lengths)]
        gx = xp.broadcast_to(gx, tuple(lengths.values()))
        if len(lengths) == len(term):
            return gx

        places = dict(zip(lengths, np.indices(gx.shape, sparse=True), strict=True))
        spread = xp.zeros(shape, gx.dtype)
        spread[tuple(xp.asarray(places[label]) for label in term)] = gx
        return spread

    def _contract(self, terms: Sequence[str], arrays: Sequence[lk.Array], result: str) -> Any:
        return self.xp.einsum(f"{','.join(terms)}->{result}", *arrays, optimize=self.is_large)

    @classmethod
    def examples(cls, rng: np.random.Generator) -> Iterator[lk.Example]:
        a, b, c = (rng.standard_normal(s, dtype=np.float32) for s in [(2, 3, 4), (5, 4), (3, 3, 2)])
        yield lk.Example(cls("...ij,kj->...ik"), a, b, name="product")
        yield lk.Example(cls("iij->i"), c, name="diagonal")


def einsum(equation: str, *operands: Any) -> lk.Variable:
    """Multiply arrays or Variables, and sum over the axes that the result does not name.

    ``"bij,bjk->bik"`` is a batch of matrix products: ``y[b, i, k] = Σⱼ p[b, i, j] q[b, j, k]``.
    Each operand's gradient is the ``einsum`` of ``gy`` and the others.

    Args:
        equation: A letter for each axis of each operand; ``...`` stands for any number of axes.
            Without ``->``, the result has the letters that occur once, in alphabetical order. An
            axis of length 1 broadcasts.
        *operands: The arrays or Variables, one by one or in a list.
    """
    is_list = len(operands) == 1 and isinstance(operands[0], list | tuple)
    if is_list and any(hasattr(item, "shape") for item in operands[0]):
        operands = tuple(operands[0])
    if any(operand is None for operand in operands):
        raise lk.InputError("einsum: one of the operands is None.")
    return EinsumFunction(equation)(*operands)


def _parse(equation: str, ndims: Sequence[int]) -> tuple[list[str], str]:
    """Return the labels of each operand and of the result, with letters in place of ``...``."""
    left, arrow, result = "".join(equation.split()).partition("->")
    terms = left.split(",")
    if not all(_TERM.fullmatch(term) for term in (*terms, result)):
        raise _refusal(equation, 'each axis is one letter, as in "...ij,jk->...ik"')
    if len(terms) != len(ndims):
        raise _refusal(equation, f"there are {len(terms)} term(s) for {len(ndims)} operand(s)")
    if not arrow:
        result = "..." + "".join(sorted(c for c in left if c.isalpha() and left.count(c) == 1))
    for label in result.replace("...", ""):
        if label not in left or result.count(label) > 1:
            raise _refusal(equation, f"the result's {label} must be an operand's, and stand once")

    hidden = [ndim - len(term.replace("...", "")) for term, ndim in zip(terms, ndims, strict=True)]
    for term, ndim, count in zip(terms, ndims, hidden, strict=True):
        if count < 0 or (count and "..." not in term):
            raise _refusal(equation, f'"{term}" does not fit an operand with {ndim} axes')
    spare = "".join(c for c in string.ascii_letters if c not in equation)[: max(hidden)]
    # As in broadcasting, the hidden axes line up from the last one.
    terms = [t.replace("...", spare[len(spare) - n :]) for t, n in zip(terms, hidden, strict=True)]
    return terms, result.replace("...", spare)


def _lengths(equation: str, terms: Sequence[str], arrays: Sequence[lk.Array]) -> list[int]:
    """Return the length of each label's axes, or say which label's do not agree."""
    lengths: dict[str, int] = {}
    for term, array in zip(terms, arrays, strict=True):
        for label, n in zip(term, array.shape, strict=True):
            known = lengths.get(label, 1)
            if (n != known and 1 not in (n, known)) or n != array.shape[term.index(label)]:
                shapes = ", ".join(str(array.shape) for array in arrays)
                name = label if label in equation else "..."
                raise _refusal(equation, f"the lengths of {name} differ among the shapes {shapes}")
            lengths[label] = known if n == 1 else n
    return list(lengths.values())


def _refusal(equation: str, problem: str) -> lk.InputError:
    return lk.InputError(f'einsum: in "{equation}", {problem}.')
