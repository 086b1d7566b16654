"""Shows how far an exploration has come, on standard error."""

from __future__ import annotations

import shutil
import sys
import time

from kubeling._apimachinery.text import printable

# Away from a terminal, the first trial gets a line, and otherwise there is at most one this often.
_SECONDS = 10


class ProgressLine:
    """One line that is rewritten on a terminal, and otherwise repeated now and then."""

    def __init__(self, label: str, *, shares_terminal: bool = False) -> None:
        self._label, self._is_rewritten = label, sys.stderr.isatty() and not shares_terminal
        self._shown_at, self._has_shown_trial = time.monotonic(), False

    def show(self, text: str) -> None:
        line = printable(f"{self._label}{text}")
        is_first_trial = text.startswith("trial") and not self._has_shown_trial
        self._has_shown_trial |= is_first_trial
        if self._is_rewritten:
            sys.stderr.write(f"\r\x1b[K{line[: shutil.get_terminal_size().columns - 1]}")
        elif is_first_trial or time.monotonic() - self._shown_at >= _SECONDS:
            sys.stderr.write(f"{line}\n")
            self._shown_at = time.monotonic()
        sys.stderr.flush()

    def clear(self) -> None:
        if self._is_rewritten:
            sys.stderr.write("\r\x1b[K")
            sys.stderr.flush()
