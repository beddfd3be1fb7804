"""Telling a lack of memory from a layer's refusal.

The checks pass over many exceptions, since they go outside a layer's domain on purpose. Running out
of memory says nothing about that domain, so it must never be passed over.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from .protocol import BackwardError

#: What PyTorch and XLA say, in exceptions that are no MemoryError.
_MESSAGES = ("can't allocate memory", "not enough memory", "out of memory", "resource_exhausted")


def is_out_of_memory(error: BaseException) -> bool:
    """Say whether an exception, of any framework, reports a lack of memory."""
    if isinstance(error, BackwardError) and error.__cause__:
        error = error.__cause__
    if isinstance(error, RuntimeError):
        return any(message in str(error).lower() for message in _MESSAGES)
    return isinstance(error, MemoryError)


def raise_if_out_of_memory(error: BaseException) -> None:
    """Raise a MemoryError for an exception that reports a lack of memory."""
    if isinstance(error, MemoryError):
        raise error
    if is_out_of_memory(error):
        raise MemoryError from error


@contextmanager
def tolerating_refusal() -> Iterator[None]:
    """End a block quietly at any exception but a lack of memory."""
    try:
        yield
    except Exception as error:
        raise_if_out_of_memory(error)
