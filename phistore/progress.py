"""Progress bars and notes. Both go to stderr, so that stdout holds only results."""

import sys
from typing import NoReturn

from tqdm import tqdm


class _Lines:
    """Turns a bar's redraws into whole lines, for log files."""

    def write(self, text: str) -> int:
        if text.strip():
            print(text.strip(), file=sys.stderr, flush=True)
        return len(text)

    def flush(self) -> None:
        pass


def bar(label: str, total: int | None, unit: str, done: int = 0) -> "tqdm[NoReturn]":
    """A bar with rate and time left. `done` is work that an earlier run finished; it does not count in the rate."""
    terminal = sys.stderr.isatty()
    return tqdm(
        desc=label,
        total=total,
        initial=done,
        unit=f" {unit}",
        unit_scale=total is None or total >= 10_000,
        file=sys.stderr if terminal else _Lines(),
        delay=0.3 if terminal else 3,
        mininterval=0.1 if terminal else 5,
        miniters=0,
        dynamic_ncols=terminal,
        smoothing=0.1,
    )


def note(message: str) -> None:
    with tqdm.external_write_mode(sys.stderr):
        print(message, file=sys.stderr, flush=True)
