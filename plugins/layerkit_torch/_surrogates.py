"""Straight-through estimators: an ``autograd.Function`` that has a ``surrogate_forward``."""

import functools
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from typing import Any
from unittest import mock

import torch


def takes_ctx(function: Any) -> bool:
    """Say whether the first argument of the Function's ``forward`` is ``ctx``."""
    return function.setup_context is torch.autograd.Function.setup_context


def with_surrogates(run: Callable[..., Any], functions: Iterable[Any]) -> Callable[..., Any]:
    """Return ``run``, during which each Function answers with its surrogate, however deep it is."""

    def patched(*args: Any) -> Any:
        with ExitStack() as stack:
            for function in functions:
                stack.enter_context(mock.patch.object(function, "forward", _substitute(function)))
            return run(*args)

    return patched


def _substitute(function: Any) -> Any:
    forward = function.forward

    @functools.wraps(forward)
    def substitute(*args: Any) -> Any:
        forward(*args)  # it saves what backward needs
        return function.surrogate_forward(*args[takes_ctx(function) :])

    return staticmethod(substitute)
