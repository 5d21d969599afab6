"""What the command line tells its user."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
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


@contextmanager
def attributed(source: object, place: str) -> Iterator[None]:
    """Print the block's warnings as one line each, and say where they or a refusal arose."""
    with warnings.catch_warnings(record=True) as caught:
        try:
            yield
        except ValueError as error:
            raise ValueError(f"{place}{error}") from error
    for warning in caught:
        say(f"warning: {source}: {place}{warning.message}")
