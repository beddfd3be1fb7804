"""Recording the calls that a running program makes to hand-written rules."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from ...core.example import Example
from ...registry import default_registry
from ..layer.native import recording as native
from ..layer.recorder import RecordedLayer, Recorder


@contextmanager
def capture() -> Iterator[list[Example]]:
    """Record the first few distinct calls of each hand-written rule, as a list of Examples.

    The rules are those of layerkit's Functions, PyTorch's Functions and custom operators, and JAX's
    ``custom_vjp`` and ``custom_jvp``. Each Example holds copies of the arrays that it was called
    with. The list is complete when the block ends::

        with lk.capture() as examples:
            model(x).sum().backward()
        for example in examples:
            lk.check_layer(example)
    """
    examples: list[Example] = []
    layers: dict[RecordedLayer, None] = {}

    def update(layer: RecordedLayer) -> None:
        layers[layer] = None
        examples[:] = [call.examples[0] for layer in layers for call in layer.calls]

    with recording(update):
        yield examples


@contextmanager
def recording(on_change: Callable[[RecordedLayer], None]) -> Iterator[Recorder]:
    """Record in every framework for a block, and tell ``on_change`` of each new layer and call."""
    recorder = Recorder(on_change)
    with ExitStack() as stack:
        stack.enter_context(native.recording(recorder))
        for context in default_registry._hooks().layerkit_record(recorder=recorder):
            stack.enter_context(context)
        yield recorder
