"""Adam, and AdamW with its decoupled weight decay."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ..core.arrays import Array
from ..core.devices import array_module
from ._base import Group, Optimizer, effective_gradient, is_below
from ._fused import Factors, fused_update


class Adam(Optimizer):
    """Adam: ``p −= lr m / (√v + eps)``, with ``m`` and ``v`` unbiased averages of ``g`` and ``g²``.

    Args:
        params: Parameters, or groups of them, as for :class:`Optimizer`.
        lr: The learning rate.
        betas: How much of ``m``, and of ``v``, each step keeps.
        eps: Keeps the division finite.
        weight_decay: This times the parameter is added to its gradient.
        amsgrad: Divide by the largest ``v`` so far.
        maximize: Go up the gradient.
        decoupled_weight_decay: Decay as :class:`AdamW` does.
        foreach: Without effect. It only picks an implementation in PyTorch.
        fused: Make the same update in one compiled pass. That needs the extra ``numba``, and is
            without effect otherwise.
    """

    _required = ("exp_avg", "exp_avg_sq")
    #: This is no setting of a group, so it is not saved, and no load changes it.
    _fused = False

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        decoupled_weight_decay: bool = False,
        foreach: bool | None = None,
        fused: bool | None = None,
    ) -> None:
        defaults = {
            "lr": lr,
            "betas": betas,
            "eps": eps,
            "amsgrad": amsgrad,
            "maximize": maximize,
            "weight_decay": weight_decay,
            "decoupled_weight_decay": decoupled_weight_decay,
        }
        super().__init__(params, defaults)
        self._fused = bool(fused)

    def _check_settings(self, group: Group) -> None:
        super()._check_settings(group)
        betas = group["betas"]
        if np.shape(betas) != (2,) or not all(is_below(beta, 1) for beta in betas):
            raise ValueError(f"betas are two numbers of 0 or more and below 1, not {betas!r}.")
        group["betas"] = tuple(betas)

    def _implied_settings(self, saved: Group, group: Group) -> Group:
        # In PyTorch 2.5, Adam and AdamW save the same keys, so the user's choice here decides.
        implied = {"maximize": False, "decoupled_weight_decay": group["decoupled_weight_decay"]}
        # RAdam and NAdam keep Adam's averages, and must not pass for an Adam from before amsgrad.
        is_other_rule = "momentum_decay" in saved or ("foreach" in saved and "fused" not in saved)
        return implied if is_other_rule else implied | {"amsgrad": False}

    def _moments(self, group: Group) -> Sequence[str]:
        return [*self._required, "max_exp_avg_sq"] if group["amsgrad"] else self._required

    def _step_parameter(self, group: Group, step: int, flush: bool, *arrays: Any) -> None:
        if not (self._fused and fused_update(_factors(group, step), flush, *arrays)):
            super()._step_parameter(group, step, flush, *arrays)

    def _update(self, group: Group, step: int, p: Array, grad: Array, *moments: Array) -> None:
        xp = array_module(p)
        shrink, sign, decay, beta1, beta2, eps, rate = _factors(group, step)
        if shrink != 1:
            p *= shrink
        grad = effective_gradient(grad, p, decay, maximize=sign < 0)

        m, v, *largest = moments
        work = grad * (1 - beta1)  # the one temporary, used over and over
        m *= beta1
        m += work
        xp.multiply(grad, 1 - beta2, out=work)
        work *= grad
        v *= beta2
        v += work
        if largest:
            v = xp.maximum(largest[0], v, out=largest[0])

        xp.sqrt(v, out=work)
        work += eps
        xp.divide(m, work, out=work)
        work *= rate
        p -= work


def _factors(group: Group, step: int) -> Factors:
    lr, decay = float(group["lr"]), float(group["weight_decay"])
    beta1, beta2 = map(float, group["betas"])
    is_decoupled = group["decoupled_weight_decay"]
    # Both corrections for the averages' start at zero go into scalars, and cost no pass.
    correction = math.sqrt(1 - beta2**step)
    return Factors(
        shrink=1 - lr * decay if is_decoupled else 1,
        sign=-1 if group["maximize"] else 1,
        decay=0 if is_decoupled else decay,
        beta1=beta1,
        beta2=beta2,
        eps=float(group["eps"]) * correction,
        rate=lr * correction / (1 - beta1**step),
    )


class AdamW(Adam):
    """Adam whose weight decay bypasses the averages: each step first does ``p *= 1 − lr decay``.

    The arguments are :class:`Adam`'s, with a ``weight_decay`` of 0.01 by default.
    """

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        fused: bool | None = None,
    ) -> None:
        super().__init__(
            params,
            lr,
            betas,
            eps,
            weight_decay,
            amsgrad,
            maximize=maximize,
            decoupled_weight_decay=True,
            fused=fused,
        )

    def _check_settings(self, group: Group) -> None:
        super()._check_settings(group)
        if not group["decoupled_weight_decay"]:
            raise ValueError("decoupled_weight_decay=False is a setting of Adam, not of AdamW.")
