"""What ``layerkit run`` prints and writes beyond what ``layerkit check`` does."""

import signal as signals
from pathlib import Path
from typing import Any, NoReturn

from ..checks.collect import recordings
from ..checks.collect.batches import Batch
from ..checks.collect.jobs import saved_file
from ..checks.collect.programs import Ending
from ..checks.report import recorded, text
from ..checks.report.unfinished import how_it_ended
from . import output
from .results import Results


class RunResults(Results):
    """The results for one program, which has come to this ``ending``."""

    def __init__(self, batch: Batch, ending: Ending, *, as_json: bool, verbose: bool) -> None:
        super().__init__([batch], as_json=as_json, verbose=verbose)
        assert batch.options.recordings is not None
        self._program, self._ending = str(batch), ending
        headers = recordings.headers_in(batch.options.recordings)
        checked = {folder: header for folder, header in headers.items() if header.is_checked}
        names = recordings.entry_names(list(checked.values()))
        #: By a report's name, the folder of the layer's calls and its header.
        self._layers = dict(zip(names, checked.items(), strict=True))
        others = [header.name for header in headers.values() if not header.is_checked]
        self._without_gradient = [name for name in dict.fromkeys(others) if name not in names]

    def finish(self, html: Path | None, signal: int | None) -> NoReturn:
        """Print and write all that is known, and exit."""
        if signal is None and self._ending == Ending(-signals.SIGINT):
            signal = signals.SIGINT
        if not self._layers and signal is None:
            lines = [f"{self._program} called no hand-written layer with a gradient."]
            self._errors[self._program] = "\n  ".join(
                [*lines, recorded.LOOKED_FOR, recorded.UNSEEN]
            )
        super().finish(html, signal)

    def _refuse_empty_run(self) -> None:
        if self._layers:  # else the summary still has to say how the program has ended
            super()._refuse_empty_run()

    def _verdict(self, *, is_interrupted: bool) -> str:
        has_failed = self._ending.is_failure and not is_interrupted
        return "fail" if has_failed else super()._verdict(is_interrupted=is_interrupted)

    def _remarks(self) -> list[str]:
        if self._ending.is_stopped:
            return ["the program was stopped"]
        is_shown = self._ending.status not in (0, -signals.SIGINT)
        return [f"the program {how_it_ended(self._ending.status)}"] if is_shown else []

    def _further_keys(self) -> dict[str, Any]:
        status, is_stopped = self._ending
        return {
            "program": {
                "arguments": self._options.program,
                "status": status,
                "stopped": is_stopped,
            },
            "without_gradient": self._without_gradient,
        }

    def _before_summary(self) -> None:
        lines = self._save()
        if self._without_gradient:
            lines.append(
                f"Never given a gradient, so not checked: {text.listed(self._without_gradient)}."
            )
        if self._layers:
            lines.append(recorded.UNSEEN)
        if lines:
            output.echo("\n", "\n".join(lines), err=self._as_json)

    def _save(self) -> list[str]:
        """Save the calls of the layers that did not pass, and return what there is to say."""
        folder = self._options.save
        names = [report.layer for report in self._reports if report.verdict != "pass"]
        layers = {name: self._layers[name] for name in names if name in self._layers}
        layers = {name: found for name, found in layers.items() if found[1].calls}
        if folder is None:
            advice = "To reproduce a failure without the program, run it with --save FOLDER."
            return [advice] if layers else []
        lines = []
        for name, (source, header) in layers.items():
            try:
                if header.unsaved:
                    raise OSError(header.unsaved)
                recordings.save(source, saved_file(folder, name))
            except OSError as error:
                lines.append(f"The calls of {name} could not be saved: {error}")
        return lines
