"""Stochastic gradient descent."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from numbers import Real
from typing import Any, ClassVar

from ..core.arrays import Array
from ._base import Group, Optimizer, effective_gradient


class SGD(Optimizer):
    """Stochastic gradient descent: ``b = momentum b + (1 − dampening) g``, then ``p −= lr b``.

    Args:
        params: Parameters, or groups of them, as for :class:`Optimizer`.
        lr: The learning rate.
        momentum: How much of the last step's direction is kept.
        dampening: How much of each gradient but the first is left out of it.
        weight_decay: This times the parameter is added to its gradient.
        nesterov: Step along ``g + momentum b``.
        maximize: Go up the gradient.
        foreach: Without effect. Like ``fused``, it only picks an implementation in PyTorch.
        fused: Without effect.
    """

    _assumed: ClassVar[Mapping[str, Any]] = {"step": 1}  # PyTorch's SGD keeps no count

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        fused: bool | None = None,
    ) -> None:
        defaults = {
            "lr": lr,
            "momentum": momentum,
            "dampening": dampening,
            "nesterov": nesterov,
            "weight_decay": weight_decay,
            "maximize": maximize,
        }
        super().__init__(params, defaults)

    def _check_settings(self, group: Group) -> None:
        super()._check_settings(group)
        if not isinstance(group["dampening"], Real):
            raise ValueError(f"dampening is a number, not {group['dampening']!r}.")
        if group["nesterov"] and (group["dampening"] or not group["momentum"]):
            raise ValueError("nesterov needs a momentum above 0, and no dampening.")

    def _implied_settings(self, saved: Group, group: Group) -> Group:
        return {"nesterov": False, "maximize": False}

    def _moments(self, group: Group) -> Sequence[str]:
        return ["momentum_buffer"] if group["momentum"] else []

    def _update(self, group: Group, step: int, p: Array, grad: Array, *moments: Array) -> None:
        grad = effective_gradient(grad, p, group["weight_decay"], group["maximize"])
        if moments:
            (buffer,) = moments
            momentum = float(group["momentum"])
            buffer *= momentum
            if group["dampening"] and step > 1:
                buffer += grad * float(1 - group["dampening"])
            else:
                buffer += grad
            grad = grad + momentum * buffer if group["nesterov"] else buffer
        p -= float(group["lr"]) * grad
