"""The ``reduction`` argument of the losses."""


def checked(reduction: str) -> str:
    """Return ``reduction`` if it is one."""
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f'reduction is "mean", "sum" or "none", not {reduction!r}.')
    return reduction
