"""What is known of the targets' layers, as the events come in."""

from collections import deque
from collections.abc import Iterator, Sequence

from ..report import unfinished
from ..report.data import Outcome, Report
from ..runner import report_of
from ..steps import Event, Progress
from .jobs import Listed, Listing, Options, Uses, importing


class Layer:
    """One layer of a Batch.

    Attributes:
        index: Its position in the Listing.
        listed: Its entry there.
        progress: What its checks have found.
        uses: Which helpers it runs.
        is_done: Whether no more will be found.
    """

    def __init__(self, index: int, listed: Listed, options: Options) -> None:
        self.index = index
        self.listed = listed
        self.progress = Progress(listed.name, listed.first, strict=options.strict)
        self.uses = Uses()
        self.is_done = False

    def add(self, event: Event | Uses) -> None:
        """Take in the next event of its checks."""
        if isinstance(event, Uses):
            self.uses = event
        else:
            self.progress.add(event)

    def end(self, ending: Outcome) -> None:
        """End its checks early, with this outcome for the running one."""
        self.progress.end(ending)
        self.is_done = True


class Batch:
    """Targets that are imported into the same process, such as one file.

    Attributes:
        arguments: The targets; none stands for every registered layer.
        listing: What they hold; None until a worker has imported them.
        layers: One for each in the listing.
        waiting: Those that no worker has been given yet.
    """

    def __init__(self, arguments: Sequence[str], options: Options) -> None:
        self.arguments = arguments
        self.options = options
        self.listing: Listing | None = None
        self.layers: list[Layer] = []
        self.waiting: deque[Layer] = deque()
        self._reported = 0

    def __str__(self) -> str:
        return " ".join(self.arguments) or "the plugins"

    def list_as(self, listing: Listing) -> None:
        """Take in what the targets hold."""
        self.listing = listing
        self.layers = [Layer(i, listed, self.options) for i, listed in enumerate(listing.layers)]
        self.waiting = deque(self.layers)

    def check_here(self) -> None:
        """Import and check the layers in this process, where a debugger can follow them."""
        with importing(self.arguments, self.options) as imported:
            self.list_as(imported.listing)
            while self.waiting:
                layer = self.waiting.popleft()
                imported.check(layer.index, layer.add)
                layer.is_done = True

    def end_waiting(self, ending: Outcome) -> None:
        """End the layers that no worker has been given."""
        while self.waiting:
            self.waiting.popleft().end(ending)

    def interrupt(self) -> None:
        """End each layer that is not done, with what is known of it."""
        self.end_waiting(unfinished.not_begun())
        for layer in self.layers:
            layer.end(unfinished.interrupted(layer.progress.position))

    @property
    def is_done(self) -> bool:
        """Whether no more will be found."""
        return self.listing is not None and all(layer.is_done for layer in self.layers)

    def matches(self, key: str) -> bool:
        """Say whether a key of ``[tool.layerkit.layers]`` names one of its layers."""
        return any(key in layer.listed.keys for layer in self.layers)

    def new_reports(self) -> Iterator[Report]:
        """Yield the reports that have become final since the last time, in the layers' order."""
        for layer in self.layers[self._reported :]:
            may_be_helper = not layer.uses.has_examples
            if not (self.is_done if may_be_helper else layer.is_done):
                return
            self._reported += 1
            is_used = any(layer.index in other.uses.helpers for other in self.layers)
            if layer.progress.outcomes and not (may_be_helper and is_used):
                key, called_at = next(iter(layer.listed.keys), None), layer.listed.called_at
                yield report_of(layer.progress, self.options.seed, key, called_at)
