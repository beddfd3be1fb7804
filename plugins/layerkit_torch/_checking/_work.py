"""The work of PyTorch's operators, whose memory ``tracemalloc`` does not see."""

import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch

from .. import _private

__tracebackhide__ = True  # a report shows the layer's own lines

#: The seconds for setting a call up, for each operator, and for each element that one writes.
_CALL, _OPERATOR, _ELEMENT = 200e-6, 2e-6, 2e-9


def with_operators(count: Callable[[], float]) -> float:
    """Return the work that ``count`` finds in a call, plus that of the operators that it runs."""
    operators = elements = 0

    def note(operator: Any, args: Sequence[Any], result: Any) -> None:
        nonlocal operators, elements
        operators += 1
        if not getattr(operator, "is_view", False):
            results = result if isinstance(result, tuple | list) else [result]
            elements += sum(y.numel() for y in results if isinstance(y, torch.Tensor))
        if operator.__name__.startswith("_scaled_dot_product"):  # it does not return its scores
            query, key = args[:2]
            elements += query.numel() // max(query.size(-1), 1) * key.size(-2)

    with eagerly(), _private.AfterEachOperator(note):
        own = count()
    return own + _CALL + operators * _OPERATOR + elements * _ELEMENT


def eagerly() -> AbstractContextManager[object]:
    """Turn ``torch.compile`` off for a block. If it is not in use, spare its slow import."""
    if _private.DYNAMO in sys.modules and hasattr(torch.compiler, "set_stance"):  # new in 2.6
        return torch.compiler.set_stance("force_eager")  # type: ignore[no-any-return]
    return nullcontext()
