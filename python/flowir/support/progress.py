"""One line of progress on a terminal, and nothing anywhere else."""

import sys
import time


class Progress:
    """Shows the phase that is running, once the work has taken `delay` seconds."""

    def __init__(self, delay: float = 0.5) -> None:
        self._began, self._delay = time.monotonic(), delay
        self._is_shown = False

    def __enter__(self) -> "Progress":
        return self

    def show(self, phase: str) -> None:
        elapsed = time.monotonic() - self._began
        if elapsed >= self._delay and sys.stderr is not None and sys.stderr.isatty():
            self._is_shown = True
            self._write(f"flowir: {phase} ({elapsed:.1f} s)")

    def __exit__(self, *_: object) -> None:
        if self._is_shown:
            self._write("")

    @staticmethod
    def _write(line: str) -> None:
        print(f"\r\x1b[K{line}", end="", file=sys.stderr, flush=True)
