"""The layer contract as pytest tests.

.. code-block:: python

    from layerkit.testing import parametrize_layers

    @parametrize_layers(Gain, "linear")
    def test_contract(layer_check):
        layer_check()
"""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import pytest

from .checks.api import suite_for, valid_seed
from .checks.report import text
from .checks.report.data import Outcome
from .checks.runner import Suite
from .checks.steps import Step
from .core.terminal import printable
from .errors import CheckNote, LayerkitError, UnknownLayerError
from .registry import default_registry

__all__ = ["parametrize_layers"]


def parametrize_layers(*layers: Any, seed: int = 0, strict: bool = False) -> pytest.MarkDecorator:
    """Make one test per layer, example and check, of a function that calls ``layer_check()``.

    A check that does not apply, or is waived, skips with its reason. One that is inconclusive
    fails, as does a name that is unknown, or a plugin that does not load or has no layer. A note
    is a ``layerkit.errors.CheckNote`` warning.

    Args:
        *layers: Function or Link classes, Examples, or the names of plugins or registered layers.
        seed: Decides the examples, the derived inputs and the directions of each test.
        strict: Whether a note is a failure.
    """
    seed = valid_seed(seed)
    checks = []
    for layer in layers:
        try:
            suites = [replace(suite, strict=strict) for suite in _suites(layer)]
        except LayerkitError as error:
            checks.append(_refusal(str(layer), str(error)))
        else:
            checks += [_LayerCheck(s.name, step) for s in suites for step in s.steps(seed)]
    checks = checks or [_refusal("nothing", "parametrize_layers was given no layer to check.")]
    return pytest.mark.parametrize("layer_check", checks, ids=repr)


class _LayerCheck:
    """What a test receives as ``layer_check``."""

    def __init__(self, layer: str, step: Step) -> None:
        self._layer, self._step = layer, step

    def __call__(self) -> None:
        __tracebackhide__ = True
        outcome = self._step.run()
        for note in text.note_blocks(self._layer, outcome):
            warnings.warn(note, CheckNote, stacklevel=2)
        if outcome.status == "skipped":
            pytest.skip(printable(outcome.summary))
        if outcome.status == "waived":
            pytest.skip(printable(f"waived: {outcome.summary}"))
        if outcome.status != "pass":
            pytest.fail(text.block(self._layer, outcome), pytrace=False)

    def __repr__(self) -> str:
        return self._step.id


def _suites(layer: Any) -> list[Suite]:
    if not isinstance(layer, str) or default_registry.plugin(layer) is None:
        return [suite_for(layer)]
    plugin = default_registry.require_plugin(layer)
    if plugin.state != "loaded":
        raise UnknownLayerError(plugin.problem)
    if not plugin.entries:
        raise UnknownLayerError(f"The plugin {layer!r} has no layer to check.")
    return [Suite.of(entry) for entry in plugin.entries.values()]


def _refusal(name: str, message: str) -> Callable[[], None]:
    failure = Outcome.of("examples", "fail", message)
    return _LayerCheck(name, Step(name, lambda: failure, failure))
