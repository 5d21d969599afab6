"""What the command line tells its user."""

from __future__ import annotations

import sys
from typing import TextIO

#: Errors that a user can cure, and that need no traceback.
USER_ERRORS = (ValueError, OSError, MemoryError)


def say(message: object, file: TextIO | None = None) -> None:
    """Print one line, by default to stderr, clear of any progress bar."""
    from tqdm import tqdm

    # One write, so that processes do not mix their lines.
    tqdm.write(" ".join(str(message).split()) + "\n", file or sys.stderr, end="")


def complain(error: object) -> None:
    """Print an error as one line."""
    say(f"error: {str(error) or type(error).__name__}")
