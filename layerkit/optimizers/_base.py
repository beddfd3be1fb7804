"""What every optimizer does: keep groups and state, and apply its rule to each parameter."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from numbers import Real
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias

import numpy as np

from ..core import writes
from ..core.arrays import Array
from ..core.devices import array_module, device_of, on_gpu
from ..core.grad_mode import enable_grad
from ..core.variable import Variable
from ..errors import InputError, StateError
from ..model.parameter import converted
from ..model.state import fitted, refuse
from ._blocks import blocks

#: How many steps apart denormal moments are zeroed. Going by the count keeps a resume exact.
_FLUSH_EVERY = 16

Group: TypeAlias = dict[str, Any]


class Optimizer:
    """What the optimizers share.

    Args:
        params: Parameters, such as ``link.parameters()``; or dicts that each hold ``"params"``
            and the settings that differ for those.
        defaults: The settings of a group that does not give its own.

    Attributes:
        param_groups: One dict per group. Change ``group["lr"]`` at any time for a schedule.
        state: Under each parameter, the count of its steps and its running averages.
    """

    #: The arrays that a parameter's saved state must hold, and what stands in for a lacking key.
    _required: Sequence[str] = ()
    _assumed: ClassVar[Mapping[str, Any]] = {}

    def __init__(self, params: Iterable[Any], defaults: Mapping[str, Any]) -> None:
        self.defaults = dict(defaults)
        self.param_groups: list[Group] = []
        self.state: dict[Variable, dict[str, Any]] = {}
        given = _in_order(params)
        if not given:
            raise ValueError(
                f"{type(self).__name__} got no parameters. Pass link.parameters(), called anew: "
                "an iterator that was used before is empty."
            )
        taken: set[Variable] = set()
        for group in given if isinstance(given[0], Mapping) else [{"params": given}]:
            self._add_group(group, taken)

    if not TYPE_CHECKING:

        def __setattr__(self, name: str, value: Any) -> None:
            if name in vars(self).get("defaults", ()):
                raise AttributeError(
                    f"Setting {name} here would change nothing. Set it in each group: "
                    f'`for group in optimizer.param_groups: group["{name}"] = ...`.'
                )
            super().__setattr__(name, value)

    def add_param_group(self, param_group: Mapping[str, Any]) -> None:
        """Train further parameters: a dict of ``"params"`` and the settings that differ."""
        self._add_group(param_group, set(self._parameters()))

    def _add_group(self, param_group: Mapping[str, Any], taken: set[Variable]) -> None:
        if not isinstance(param_group, Mapping) or "params" not in param_group:
            raise TypeError('A parameter group is a dict such as {"params": [...], "lr": 0.1}.')
        given = param_group["params"]
        params = [given] if isinstance(given, Variable) else _in_order(given)
        params = list(dict.fromkeys(map(_leaf, params)))  # a tied parameter is stepped once
        if not taken.isdisjoint(params):
            raise ValueError("A parameter is in two groups, perhaps a tied one. Keep it in one.")
        group = {**self.defaults, **param_group, "params": params}
        self._check_settings(group)
        self.param_groups.append(group)
        taken.update(params)

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Set the ``grad`` of every parameter to None, or else to zeros."""
        for p in self._parameters():
            if p.grad is not None:
                p.grad = None if set_to_none else array_module(p.grad).zeros_like(p.grad)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update, in place, each parameter that has a gradient and is not frozen.

        A ``closure`` that computes the gradients is called first, and its result is returned.
        """
        with enable_grad():
            loss = closure() if closure else None
        due = [(p, group) for group in self.param_groups for p in group["params"] if _is_due(p)]
        for p, group in due:
            state = self._state_of(p, group)
            state["step"] += 1
            writes.record(p.data, "an optimizer step")
            moments = [state[name] for name in self._moments(group)]
            flush = state["step"] % _FLUSH_EVERY == 0 and not on_gpu(p.data)
            self._step_parameter(group, state["step"], flush, p.data, p.grad, *moments)
        return loss

    def _step_parameter(self, group: Group, step: int, flush: bool, *arrays: Any) -> None:
        """Update a parameter's values, given them, its gradient and its moments."""
        for values, grad, *moments in blocks(*arrays):
            grad = grad.astype(_working_dtype(values), copy=False)
            self._update(group, step, values, grad, *moments)
            if flush:
                for moment in moments:
                    _flush_denormals(moment)

    def state_dict(self) -> dict[str, Any]:
        """Return a copy of the state and the settings, with parameters numbered in order."""
        return copy.deepcopy(self._numbered_state())

    def _numbered_state(self) -> dict[str, Any]:
        numbers = {p: number for number, p in enumerate(self._parameters())}
        state = {number: self.state[p] for p, number in numbers.items() if p in self.state}
        groups = [
            {**group, "params": [numbers[p] for p in group["params"]]}
            for group in self.param_groups
        ]
        return {"state": state, "param_groups": groups}

    def _state_to_save(self) -> dict[str, Any]:
        """Return the state without copying it, unless ``state_dict`` is overridden."""
        is_inherited = getattr(self.state_dict, "__func__", None) is Optimizer.state_dict
        return self._numbered_state() if is_inherited else self.state_dict()

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Take the state and the settings from ``state_dict``. A refused load changes nothing."""
        self._prepare_load(state_dict)()

    def _prepare_load(
        self, saved: Mapping[str, Any], *, copy_arrays: bool = True
    ) -> Callable[[], None]:
        """Check ``saved``, and return the function that puts it in place."""
        try:
            groups, state = self._read(saved["param_groups"], saved["state"], copy_arrays)
        except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
            problem = f"it lacks the key {error}" if isinstance(error, KeyError) else str(error)
            refuse(type(self).__name__, [problem])

        def commit() -> None:
            for group, settings in zip(self.param_groups, groups, strict=True):
                group.update(settings)
            self.state = state

        return commit

    def _read(
        self, saved_groups: Any, saved_state: Any, copy_arrays: bool
    ) -> tuple[list[Group], dict[Any, Any]]:
        sizes = [len(group["params"]) for group in self.param_groups]
        if (theirs := [len(group["params"]) for group in saved_groups]) != sizes:
            raise StateError(f"its groups hold {theirs} parameters, but those here hold {sizes}")
        groups, state = [], {}
        for group, saved in zip(self.param_groups, saved_groups, strict=True):
            groups.append(self._read_settings(saved, group))
            for number, p in zip(saved["params"], group["params"], strict=True):
                # For a parameter without averages, PyTorch may keep an empty entry, or a None.
                entry = {k: v for k, v in saved_state.get(number, {}).items() if v is not None}
                if entry:
                    state[p] = self._read_entry(f"state.{number}", entry, p, copy_arrays)
        listed = {number for saved in saved_groups for number in saved["params"]}
        if not listed.issuperset(saved_state):
            raise StateError("it holds the state of a parameter that none of its groups lists")
        return groups, state

    def _read_settings(self, saved: Group, group: Group) -> Group:
        """Return a checked copy of the ``saved`` settings, with the parameters of ``group``."""
        settings = self._implied_settings(saved, group)
        settings |= {name: _without_tensors(value) for name, value in saved.items()}
        if lacking := [name for name in self.defaults if name not in settings]:
            raise StateError(f"it has no setting {lacking[0]!r}: is it another optimizer's?")
        settings = copy.deepcopy(settings) | {"params": group["params"]}
        self._check_settings(settings)
        return settings

    def _implied_settings(self, saved: Group, group: Group) -> Group:
        """Return the settings that older versions of PyTorch do not save."""
        return {}

    def _read_entry(
        self, key: str, saved: Mapping[str, Any], p: Variable, copy_arrays: bool
    ) -> dict[str, Any]:
        """Return one parameter's saved state, checked."""
        saved = {**self._assumed, **saved}
        entry: dict[str, Any] = {"step": int(saved.pop("step"))}
        if entry["step"] < 0:
            raise StateError(f"'{key}.step' is negative")
        for name in dict.fromkeys([*self._required, *saved]):
            entry[name] = fitted(
                f"{key}.{name}", saved[name], p, _working_dtype(p), copy=copy_arrays
            )
        return entry

    def _parameters(self) -> Iterator[Variable]:
        return (p for group in self.param_groups for p in group["params"])

    def _state_of(self, p: Variable, group: Group) -> dict[str, Any]:
        """Return the state of ``p``: made on first use, and following its dtype and device."""
        state = self.state.setdefault(p, {"step": 0})
        dtype = _working_dtype(p.data)
        for name in self._moments(group):
            if name in state:
                state[name] = converted(state[name], dtype, device_of(p.data))
            else:
                state[name] = array_module(p.data).zeros(p.shape, dtype)
        return state

    def _check_settings(self, group: Group) -> None:
        for name in ("lr", "eps", "momentum", "weight_decay"):
            if name in self.defaults and not is_below(group[name], math.inf):
                raise ValueError(f"{name} is a finite number of 0 or more, not {group[name]!r}.")

    def _moments(self, group: Group) -> Sequence[str]:
        """Name the arrays that are kept for each parameter of this group."""
        raise NotImplementedError("Use SGD, Adam or AdamW; Optimizer is only their base.")

    def _update(self, group: Group, step: int, p: Array, grad: Array, *moments: Array) -> None:
        """Change one block of a parameter, and of its moments, in place."""
        raise NotImplementedError

    def __repr__(self) -> str:
        groups = (
            f"{len(group['params'])} parameters"
            + "".join(f", {name}={value!r}" for name, value in group.items() if name != "params")
            for group in self.param_groups
        )
        return f"{type(self).__name__}({'; '.join(groups)})"


def _in_order(params: Any) -> list[Any]:
    if isinstance(params, Variable | Mapping | set | frozenset) or not isinstance(params, Iterable):
        raise TypeError(
            f"An optimizer takes a list of parameters, not a {type(params).__name__}. "
            "Pass link.parameters(), or [parameter]."
        )
    return list(params)


def _leaf(item: Any) -> Variable:
    if isinstance(item, tuple) and len(item) == 2:  # from named_parameters()
        item = item[1]
    if not isinstance(item, Variable):
        raise TypeError(
            f"An optimizer trains Parameters, not a {type(item).__name__}. Pass link.parameters()."
        )
    if item._node is not None:
        raise TypeError("A computed Variable cannot be trained. Pass the parameters it came from.")
    return item


def _without_tensors(setting: Any) -> Any:
    """Return a setting with numbers for its tensors, which PyTorch allows in lr and betas."""
    if type(setting) in (list, tuple):
        return type(setting)(map(_without_tensors, setting))
    is_tensor = hasattr(setting, "numel") and setting.numel() == 1
    return setting.item() if is_tensor else setting


def is_below(value: Any, limit: float) -> bool:
    return isinstance(value, Real) and 0 <= float(value) < limit


def _is_due(p: Variable) -> bool:
    """Say whether ``p`` is to be stepped; refuse a gradient, set by hand, that cannot be its."""
    if p.grad is None or not p.requires_grad:
        return False
    if not isinstance(p.grad, np.generic | array_module(p.data).ndarray) or p.grad.shape != p.shape:
        raise InputError(
            f"The grad of a parameter of shape {p.shape} is a {type(p.grad).__name__} of shape "
            f"{getattr(p.grad, 'shape', ())}. Set it to an array of the same shape and device."
        )
    return True


def _flush_denormals(moment: Array) -> None:
    """Zero the denormals that a dead unit's moments decay into. Arithmetic on them is slow."""
    moment[abs(moment) < np.finfo(moment.dtype).tiny] = 0


def _working_dtype(values: Any) -> np.dtype[Any]:
    """In float16, ``eps`` and most squared gradients would be zero, so float32 is the least."""
    return np.promote_types(values.dtype, np.float32)


def effective_gradient(grad: Array, p: Array, decay: float, maximize: bool) -> Array:
    """Return the gradient to descend along, which is ``grad`` itself where nothing changes it."""
    if maximize:
        grad = -grad
    return grad + float(decay) * p if decay else grad
