"""Writes that either finish or leave nothing behind."""

from __future__ import annotations

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    r"""
    Yield a temporary path that replaces ``path`` once the block ends without an error.

    The temporary file is hidden, lies in the same folder and has the same extension, so
    writers that go by the extension work on it. Missing folders are created.

    :param str, os.PathLike path: the file to write.
    """
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{secrets.token_hex(4)}.{path.name}")
    try:
        yield temporary
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
