"""Tidying products: one sign, one coefficient, and the small factors before the large ones.

The chain rule multiplies in the order of forward's steps. For the mean of squares it would double
a large array, halve it, and divide it by a length. Those can be done to one number per row.
"""

import math
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any

import numpy

from ..nodes import Node, values_in
from ..operations import ADD_INTO, SUBTRACT_FROM
from ..tracer import node_of, record
from .rewriting import Graph, is_from_a_rule

#: Coefficients are multiplied out if the result has no more digits than this.
_DIGITS = 6
#: A coefficient may be taken out of these.
_LINEAR = ("sum", "unbroadcast", "T", "reshape", "getitem", "expand_dims")


@dataclass
class _Product:
    """coefficient × Π factor ** power, where each power is 1 or −1."""

    coefficient: Fraction = Fraction(1)
    factors: list[tuple[Any, int]] = field(default_factory=list)

    def times(self, other: "_Product", power: int = 1) -> "_Product":
        factors = list(self.factors)
        for factor, own in other.factors:
            is_setting = type(factor) is Node and not factor.is_active
            if is_setting and any(f is factor and p == -own * power for f, p in factors):
                factors.remove((factor, -own * power))
            else:
                factors.append((factor, own * power))
        return _Product(self.coefficient * other.coefficient**power, factors)


class FactorSteps:
    """A step for ``Graph.rewrite``."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._uses = graph.uses()
        #: For a node that is used once, by its old self: the product that it is.
        self._products: dict[Node, _Product] = {}

    def __call__(self, node: Node, old: Node) -> Any:
        """Return the same value with its factors in order."""
        if is_from_a_rule(node, "add") and node.is_active:
            return self._sum_of_two(node, old)
        if (
            node.operation is ADD_INTO
            and (added := self._of(node.args[2], old.args[2])).coefficient < 0
        ):
            taken = self._written(_Product(-added.coefficient, added.factors))
            return self.graph.trace.add(SUBTRACT_FROM, (*node.args[:2], node_of(taken)), {})
        product = self._product(node, old)
        if product is None:
            return None
        if self._uses[old] == 1:
            self._products[old] = product
        return self._written(product)

    def _of(self, argument: Any, old: Any) -> _Product:
        if type(old) is Node and old in self._products:
            return self._products[old]
        if type(argument) in (int, float) and argument and _is_short(argument):
            return _Product(Fraction(str(argument)))
        return _Product(factors=[(argument, 1)])

    def _product(self, node: Node, old: Node) -> _Product | None:
        if not is_from_a_rule(node, "negative", "multiply", "divide", *_LINEAR):
            return None
        if not isinstance(node.value, numpy.ndarray | numpy.inexact):  # it is a length
            return None
        if isinstance(values_in(node.args[0]), tuple | list):  # such as shifts, or svd's results
            return None
        name, first = node.operation.name, self._of(node.args[0], old.args[0])
        if name == "negative":
            return first.times(_Product(Fraction(-1)))
        if name in ("multiply", "divide"):
            if numpy.result_type(node.value).kind not in "fc":
                return None
            return first.times(self._of(node.args[1], old.args[1]), 1 if name == "multiply" else -1)
        return self._out_of_sum(node, first)

    def _out_of_sum(self, node: Node, summand: _Product) -> _Product | None:
        """Σ (c x) = c Σ x, for the factors c that are constant along the axes of the sum."""
        name, axis = node.operation.name, node.kwargs.get("axis")
        is_leading = not node.args[1:] and (axis is None or (type(axis) is int and axis == 0))
        lines_up = name == "unbroadcast" or (
            name == "sum" and (is_leading or "keepdims" in node.kwargs)
        )
        shapes = self.graph.shapes(node)
        inside, outside = _Product(), _Product(summand.coefficient)
        for factor in summand.factors:
            own = self.graph.shapes(factor[0])
            is_constant = all(map(_broadcasts_to, own, shapes)) if lines_up else not any(own)
            (outside if is_constant else inside).factors.append(factor)
        is_of_floats = any(type(f) is Node and f.is_active and p == 1 for f, p in inside.factors)
        if not is_of_floats or self._shapes(inside) != self.graph.shapes(node.args[0]):
            return None
        if outside.coefficient == 1 and not outside.factors:
            return None
        args, kwargs = self.graph.handle((node.args[1:], node.kwargs))
        total = record(node.operation, (self._written(inside), *args), kwargs)
        return _Product(factors=[(node_of(total), 1)]).times(outside)

    def _shapes(self, product: _Product) -> list[tuple[int, ...]]:
        each = [self.graph.shapes(factor) for factor, _ in product.factors]
        return [numpy.broadcast_shapes(*shapes) for shapes in zip(*each, strict=True)]

    def _sum_of_two(self, node: Node, old: Node) -> Any:
        """Write a + a as 2 a, and a + −b as a − b."""
        a, b = self.graph.handle(node.args)
        left, right = map(self._of, node.args, old.args)
        if node.args[0] is node.args[1]:
            return 2 * a
        if right.coefficient < 0:
            return a - self._written(_Product(-right.coefficient, right.factors))
        if left.coefficient < 0:
            return b - self._written(_Product(-left.coefficient, left.factors))
        return None

    def _written(self, product: _Product) -> Any:
        factors = self._in_order(product.factors)
        size, sign = abs(product.coefficient), 1 if product.coefficient > 0 else -1
        top: float = size.numerator
        bottom = size.denominator
        if bottom > 1 and _is_short(float(size)):
            top, bottom = float(size), 1

        first, power = factors[0] if factors else (None, -1)
        is_flag = type(first) is Node and numpy.result_type(first.value).kind in "bu"
        if top == 1 and power == 1 and not (sign < 0 and is_flag):
            result, factors = self.graph.handle(first), factors[1:]
            result = result if sign > 0 else -result
        else:
            result = sign * top
        for factor, power in self.graph.handle(factors):
            result = result * factor if power == 1 else result / factor
        return result if bottom == 1 else result / bottom

    def _in_order(self, factors: list[tuple[Any, int]]) -> list[tuple[Any, int]]:
        """Put small factors first if there are several, and in each group the divisors last."""
        shapes = [self.graph.shapes(factor)[0] for factor, _ in factors]
        full = math.prod(numpy.broadcast_shapes(*shapes))
        small: list[int] = []
        for i in sorted(range(len(factors)), key=lambda i: math.prod(shapes[i])):
            is_float = numpy.result_type(self.graph.values(factors[i][0])[0]).kind != "b"
            if (
                is_float
                and math.prod(numpy.broadcast_shapes(*(shapes[j] for j in (*small, i)))) < full
            ):
                small.append(i)
        if not any(
            type(f := factors[i][0]) is Node and f.is_active and factors[i][1] == 1 for i in small
        ):
            small = []  # lengths and settings alone would change the dtype, or divide by zero
        order = sorted(range(len(factors)), key=lambda i: (i not in small, -factors[i][1], i))
        return [factors[i] for i in order]


def _is_short(number: float) -> bool:
    return math.isfinite(number) and float(f"{number:.{_DIGITS}g}") == number


def _broadcasts_to(shape: tuple[int, ...], target: tuple[int, ...]) -> bool:
    pairs = zip(shape[::-1], target[::-1], strict=False)
    return len(shape) <= len(target) and all(n in (1, wanted) for n, wanted in pairs)
