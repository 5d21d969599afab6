"""Writes that either finish or leave nothing behind."""

from __future__ import annotations

import os
import secrets
import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from deepinv_dgec.io.folders import extension


class WriteError(OSError):
    """A file could not be written. The message names the file and the cause."""


@contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    r"""
    Yield a temporary path that replaces ``path`` once the block ends without an error.

    The temporary file is hidden, lies in the same folder and has the same extension, so
    writers that go by the extension work on it. Missing folders are created. A replaced
    file keeps its mode. A link is itself replaced, so the file it points to is left alone.

    :param str, os.PathLike path: the file to write.
    """
    path = Path(path)
    temporary = path.with_name(f".dgec-{secrets.token_hex(8)}{extension(path)}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        # The file to be replaced may be private, so its successor starts out private.
        temporary.touch(0o600 if path.exists() else 0o666, exist_ok=False)
        yield temporary
        if path.exists():
            shutil.copymode(path, temporary)
        temporary.replace(path)
    except WriteError:
        raise
    except Exception as error:  # Each library has an error of its own for a full disk.
        cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
        raise WriteError(f"cannot write {path}: {cause}") from error
    finally:
        with suppress(OSError):
            temporary.unlink()


def write_files(files: Mapping[Path, bytes]) -> None:
    """Put files in place in their order, but only once all of them are on the disk."""
    with ExitStack() as stack:
        for path, contents in reversed(list(files.items())):
            with stack.enter_context(atomic_path(path)).open("wb") as file:
                file.write(contents)
                file.flush()
                os.fsync(
                    file.fileno()
                )  # A network disk may say only now that it is full.
