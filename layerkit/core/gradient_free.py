"""NumPy's functions that take a Variable as it is, since their result has no gradient to drop."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

#: Each gives truth values, or moves in steps.
_UFUNCS = """
    less less_equal greater greater_equal equal not_equal
    isfinite isinf isnan signbit logical_and logical_or logical_xor logical_not
    sign floor ceil trunc rint
"""
#: Each gives positions, counts, truth values or steps, or reads only a shape, dtype or address.
_FUNCTIONS = """
    argmax argmin nanargmax nanargmin argsort argpartition lexsort searchsorted digitize
    argwhere nonzero flatnonzero where diag_indices_from tril_indices_from triu_indices_from
    all any count_nonzero allclose isclose array_equal array_equiv isin
    isneginf isposinf isreal iscomplex isrealobj iscomplexobj
    empty_like zeros_like ones_like full_like
    shape ndim size result_type common_type min_scalar_type may_share_memory shares_memory
    round around
"""
UFUNCS = frozenset(getattr(np, name) for name in _UFUNCS.split())
FUNCTIONS = frozenset(getattr(np, name) for name in _FUNCTIONS.split())


def copied_arguments(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
    """Return the arguments whose values one of these functions does put into its result."""
    if function is np.where:
        return list(args[1:])
    if function is np.full_like:
        return [*args[1:2], kwargs.get("fill_value")]
    return []
