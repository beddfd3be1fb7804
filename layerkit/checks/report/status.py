"""A line on the terminal that says what is being checked."""

import shutil
import sys
import time
from typing import Self

from ...core.terminal import printable

#: Work that is done within this many seconds shows nothing.
_DELAY = 1.0
#: The line changes at most this often, in seconds.
_INTERVAL = 0.1


class StatusLine:
    """One line on stderr that is written over, and erased at the end. A pipe or file gets none."""

    def __init__(self) -> None:
        self._stream = sys.stderr
        self._is_terminal = self._stream is not None and self._stream.isatty()
        self._start = time.monotonic()
        self._next = self._start + _DELAY
        self._width = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.erase()

    def show(self, text: str) -> None:
        """Put ``text`` on the line, after the seconds that have passed."""
        now = time.monotonic()
        if not self._is_terminal or now < self._next:
            return
        self._next = now + _INTERVAL
        line = " ".join(printable(f"{now - self._start:.0f} s: {text}").split())
        self.erase()
        self._write(line[: shutil.get_terminal_size().columns - 1])

    def erase(self) -> None:
        """Clear the line, so that other text can go there."""
        if self._width:
            self._write("\r" + " " * self._width + "\r")
            self._width = 0

    def _write(self, text: str) -> None:
        self._stream.write(text)
        self._stream.flush()
        self._width = len(text)
