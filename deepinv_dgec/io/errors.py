"""One kind of error for damaged files, whichever library stumbles on them."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def parsing(kind: str) -> Iterator[None]:
    r"""
    Turn whatever a file library raises inside the block into a :class:`ValueError`.

    :param str kind: what the file was taken for, as in ``"a NIfTI file"``.
    """
    try:
        yield
    except (FileNotFoundError, PermissionError, MemoryError):
        raise
    except Exception as error:
        raise ValueError(
            f"cannot be read as {kind} ({error}); if it is truncated or damaged, "
            "copy or export it again"
        ) from error
