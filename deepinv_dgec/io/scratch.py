"""Temporary copies of k-space that is too large to keep in memory."""

from __future__ import annotations

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import IO

from deepinv_dgec.io.atomic import WriteError


def spill(chunks: Iterable[bytes], stack: ExitStack) -> IO[bytes]:
    """Write to a file that has no name, so that not even a killed process leaves it behind."""
    with _writing():
        # Unbuffered, or closing it would repeat a failed write.
        file = stack.enter_context(tempfile.TemporaryFile(buffering=0))  # noqa: SIM115
    for chunk in chunks:
        rest = memoryview(chunk)
        with _writing():
            while rest:
                rest = rest[file.write(rest) :]
    return file


@contextmanager
def _writing() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise WriteError(
            f"cannot write a temporary copy of the k-space: {error.strerror}; set TMPDIR "
            "to a folder with room for it, and lift any limit on the size of files"
        ) from error
