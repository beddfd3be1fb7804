"""A program's recorded layers on disk, and the suites that check them.

Each call is written as soon as it is kept, so that it outlasts a crash of the program or of a
check. A layer is a folder, which ``--save`` packs into a zip file with the suffix ``.calls``::

    layer.json      its Header
    0.pickle, ...   its calls, as ``pickling`` stores them
"""

import json
import os
import sys
import zipfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from ...core.example import Example
from ...errors import InputError
from ..examples import NoExamplesError
from ..layer.recorder import RecordedLayer
from ..report import recorded as wording
from ..report.tracebacks import brief, place
from ..runner import Suite
from .declarations import keys_of

SUFFIX = ".calls"
_HEADER = "layer.json"
#: Raised when a later release could misread the files.
_FORMAT = 1

#: For each call of a layer, the ways to replay it.
Calls = Sequence[Sequence[Example]]


class Header(NamedTuple):
    """What is known of a recorded layer without importing anything."""

    name: str
    #: What ``[tool.layerkit.layers]`` may call it; the first is its full name.
    keys: Sequence[str]
    #: The file and the line of its first call.
    called_at: Sequence[Any] | None
    #: How many calls were kept.
    calls: int
    is_too_large: bool
    #: Why they could not be stored; empty if they were.
    unsaved: str
    #: The program's ``sys.path``.
    path: Sequence[str]
    python: str = "{}.{}".format(*sys.version_info)
    format: int = _FORMAT

    @property
    def is_checked(self) -> bool:
        """Whether it gets an entry in the report. One that never needed a gradient does not."""
        return bool(self.calls or self.is_too_large)


class Writer:
    """Writes each layer that it is told of into ``folder``.

    Attributes:
        reducers: The Recorder's.
    """

    def __init__(self, folder: Path) -> None:
        self.reducers: Mapping[type, Callable[[Any], Any]] = {}
        self._folder = folder
        self._process = os.getpid()
        self._folders: dict[RecordedLayer, Path] = {}
        self._headers: dict[RecordedLayer, Header] = {}

    def update(self, layer: RecordedLayer) -> None:
        """Write a layer's last call, and its header."""
        from . import pickling  # `layerkit check` starts sooner without cloudpickle

        if os.getpid() != self._process:  # a fork of the program would write over its files
            return
        folder = self._folders.setdefault(layer, self._folder / f"{len(self._folders):06}")
        unsaved = self._headers[layer].unsaved if len(layer.calls) > 1 else ""
        try:
            folder.mkdir(exist_ok=True)
            if layer.calls and not unsaved:
                data = pickling.dumps(layer.calls[-1].examples, self.reducers)
                _write(folder / f"{len(layer.calls) - 1}.pickle", data)
        except Exception as error:  # the program's own process can still check it
            unsaved = brief(error).splitlines()[0]
        header = self._headers[layer] = Header(
            layer.rule.name,
            keys_of(layer.owner, layer.rule),
            layer.calls[0].place if layer.calls else None,
            len(layer.calls),
            layer.is_too_large,
            unsaved,
            [os.path.abspath(entry) for entry in sys.path],
        )
        with suppress(OSError):
            _write(folder / _HEADER, json.dumps(header._asdict()).encode())

    def suites(self) -> list[Suite]:
        """Return the layers' suites, with the very objects that the program used."""
        found = self._headers.items()
        return _suites([(header, partial(_calls_in_memory, layer)) for layer, header in found])


def _write(file: Path, data: bytes) -> None:
    """Write a file whole or not at all, since the program may be killed at any time."""
    unfinished = file.with_suffix(".part")
    unfinished.write_bytes(data)
    unfinished.replace(file)


def _calls_in_memory(layer: RecordedLayer) -> Calls:
    return [call.examples for call in layer.calls]


# Reading


def headers_in(folder: Path) -> dict[Path, Header]:
    """Return the header of each layer that a Writer has put into ``folder``, by its own folder."""
    return {file.parent: _header(file.parent) for file in sorted(folder.glob(f"*/{_HEADER}"))}


def suites_in(folder: Path) -> list[Suite]:
    """Return the suites of those layers, which load their calls when they are run."""
    found = headers_in(folder).items()
    return _suites([(header, partial(_stored_calls, path, header)) for path, header in found])


def saved_suite(file: Path) -> Suite:
    """Return the suite of a file that ``--save`` wrote."""
    try:
        archive = zipfile.Path(file)
        header = _header(archive)
    except (OSError, KeyError, TypeError, ValueError, zipfile.BadZipFile) as error:
        raise InputError(f"{file} is no file of `layerkit run --save`: {brief(error)}") from None
    if (header.format, header.python) != (_FORMAT, Header._field_defaults["python"]):
        raise InputError(
            f"{file} was saved by Python {header.python} in format {header.format}, which this "
            "cannot read. Run the program again."
        )
    (suite,) = _suites([(header, partial(_stored_calls, archive, header))])
    return suite


def save(layer: Path, file: Path) -> None:
    """Pack a layer's folder into ``file``."""
    with zipfile.ZipFile(file, "w") as archive:
        for part in sorted(layer.iterdir()):
            archive.write(part, part.name)


def _header(layer: Path | zipfile.Path) -> Header:
    return Header(**json.loads((layer / _HEADER).read_bytes()))


def _stored_calls(layer: Path | zipfile.Path, header: Header) -> Calls:
    from . import pickling

    if header.unsaved:
        raise NoExamplesError(wording.lost_with_the_program(header.unsaved))
    sys.path[:] = dict.fromkeys([*header.path, *sys.path])
    try:
        return [pickling.loads((layer / f"{i}.pickle").read_bytes()) for i in range(header.calls)]
    except Exception as error:
        raise NoExamplesError(wording.not_loaded(error)) from None


def entry_names(headers: Sequence[Header]) -> list[str]:
    """Name each layer: by its full name if another has its name, and by a number if need be."""
    short = [header.name for header in headers]
    names = [h.keys[0] if short.count(h.name) > 1 else h.name for h in headers]
    counts = [names[: index + 1].count(name) for index, name in enumerate(names)]
    return [name if n == 1 else f"{name}#{n}" for name, n in zip(names, counts, strict=True)]


def _suites(layers: Sequence[tuple[Header, Callable[[], Calls]]]) -> list[Suite]:
    layers = [(header, calls) for header, calls in layers if header.is_checked]
    names = entry_names([header for header, _ in layers])
    suites = [
        Suite(
            name,
            None,
            recorded=calls if header.calls else _too_large,
            called_at=place(*header.called_at) if header.called_at else None,
            keys=tuple(header.keys),
            is_saved=bool(header.calls and not header.unsaved),
        )
        for name, (header, calls) in zip(names, layers, strict=True)
    ]
    # Those that only the program's process has come first, before another layer can end it.
    return sorted(suites, key=lambda suite: suite.is_saved)


def _too_large() -> Calls:
    raise NoExamplesError(wording.TOO_LARGE)
