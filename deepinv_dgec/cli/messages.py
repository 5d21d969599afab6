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


def complain(error: object, source: object = None) -> None:
    """Print an error as one line, with the file that it concerns."""
    where = f"{source}: " if source else ""
    say(f"error: {where}{str(error) or type(error).__name__}")


@contextmanager
def plain_warnings(source: object) -> Iterator[None]:
    """Print the warnings of all threads as one line each."""
    with warnings.catch_warnings():
        # By default a warning shows once, and the other slices that raise it would go unnamed.
        warnings.simplefilter("always", RuntimeWarning)
        warnings.showwarning = lambda message, *_: say(f"warning: {source}: {message}")
        yield
