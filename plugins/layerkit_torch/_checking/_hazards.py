"""The notes on uses that a layer has not claimed: autocast, checkpointing and edits in place."""

from collections.abc import Sequence
from typing import Any

import numpy as np

import layerkit as lk
from layerkit.backends import BackwardError, OpenLayer, Problem, pull

from . import _transforms
from ._layer import TorchLayer

__tracebackhide__ = True  # a report shows the layer's own lines

_NO_RULE = "it has no hand-written backward"
#: A second forward may move a gradient by this share, as a step of spectral normalization does.
_RECOMPUTED = 0.05


def _gradients(layer: OpenLayer, use: str) -> list[lk.Array]:
    """Return the gradients for a fixed upstream one. Skip a ``use`` that forward refuses."""
    try:
        outputs, pull_back = layer.vjp(layer.point)
    except Exception as error:
        raise lk.SkipCheck(f"forward refuses {use}: {type(error).__name__}") from None
    if not all(np.isfinite(y).all() for y in outputs):
        raise lk.SkipCheck(f"forward is not finite under {use}")
    rng = np.random.default_rng(layer.seed)
    gradients = pull(pull_back, [np.asarray(rng.standard_normal(y.shape)) for y in outputs])
    pairs = zip(gradients, layer.point, strict=True)
    return [g if isinstance(g, np.ndarray) else np.zeros(x.shape) for g, x in pairs]


def autocast(layer: OpenLayer, rng: np.random.Generator) -> Problem | None:
    """Backward runs after a forward under autocast, where products are in a half float."""
    if not layer.calls():
        raise lk.SkipCheck(_NO_RULE)
    layer = layer.in_dtype("float32")  # autocast leaves float64 alone
    try:
        _gradients(layer, "float32")
    except BackwardError:
        raise lk.SkipCheck("backward refuses float32") from None
    try:
        _gradients(layer.calling(_transforms.autocast(layer.example.layer)), "autocast")
    except BackwardError as error:
        message = (
            "backward raises after a forward under autocast\n"
            "The upstream gradient is then a half float, and what forward saved may not be.\n"
            "Fix: decorate forward with torch.amp.custom_fwd, and backward with custom_bwd."
        )
        return Problem(message, error.rule, error, is_note=True)
    return None


def checkpoint(layer: OpenLayer, rng: np.random.Generator) -> Problem | None:
    """Activation checkpointing, in either mode, leaves the gradients as they are."""
    wanted = _gradients(layer, "the example")
    has_input = any(leaf.requires_grad for leaf in layer.example.leaves)
    for is_reentrant in (False, True) if has_input else (False,):  # the second needs such an input
        use = f"checkpoint(use_reentrant={is_reentrant})"
        under = _transforms.checkpointed(layer.example.layer, is_reentrant=is_reentrant)
        try:
            got = _gradients(layer.calling(under), use)
        except BackwardError as error:
            message = (
                f"backward raises under {use}\n"
                "Fix: read ctx.saved_tensors once, and have forward do the same when it runs again."
            )
            return Problem(message, error.rule, error, is_note=True)
        if _differ(got, wanted):
            message = (
                f"the gradients change under {use}\n"
                "It runs forward again, with only PyTorch's global random state put back.\n"
                "Fix: draw from no other generator, and keep no state that changes the output."
            )
            return Problem(message, is_note=True)
    return None


def _differ(got: Sequence[lk.Array], wanted: Sequence[lk.Array]) -> bool:
    flat, right = (np.concatenate([g.ravel() for g in run], dtype=float) for run in (got, wanted))
    return bool(np.linalg.norm(flat - right) > _RECOMPUTED * np.linalg.norm(right))


def saved_tensors(layer: Any, rng: np.random.Generator) -> Problem | None:
    """No input or output is kept as an attribute of ``ctx``, where autograd cannot see it."""
    assert isinstance(layer, TorchLayer)
    calls = layer.rule_calls()
    if not calls:
        raise lk.SkipCheck(_NO_RULE)
    for call in calls:
        for attribute, kind in call.on_ctx.items():
            lines = [
                f"{call.rule.name} keeps an {kind} as ctx.{attribute}",
                "If it is edited in place before backward, the gradient is wrong without an error.",
                *(["The output and ctx also keep each other alive."] if kind == "output" else []),
                "Fix: use ctx.save_for_backward.",
            ]
            return Problem("\n".join(lines), call.rule, is_note=True)
    return None
