"""Refusals that all readers share."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from deepinv_dgec.io.atomic import WriteError
from deepinv_dgec.wording import option


@contextmanager
def parsing(kind: str) -> Iterator[None]:
    r"""
    Turn whatever a file library raises inside the block into a :class:`ValueError`.

    :param str kind: what the file was taken for, as in ``"a NIfTI file"``.
    """
    try:
        yield
    except (FileNotFoundError, PermissionError, MemoryError, WriteError):
        raise
    except Exception as error:
        raise ValueError(
            f"cannot be read as {kind} ({error}); if it is truncated or damaged, "
            "copy or export it again"
        ) from error


def doubt(contradiction: str, excuse: str, force: bool) -> None:
    r"""
    Refuse a file that contradicts itself in a way that an honest one might.

    :param str contradiction: what does not fit.
    :param str excuse: how an honest file comes to look so, to follow "if".
    :param bool force: whether the user has overruled such refusals.
    """
    if not force:
        raise ValueError(f"{contradiction}; if {excuse}, pass {option('force', True)}")
