"""Naming options in the words of the interface in use: Python's, or the command line's."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

#: The note on an image whose error map is missing only because nobody wanted it.
UNASKED = "it was not asked for"

_FLAGS = {"coil_maps": "maps"}
# Not a context variable, which the threads of a command would not inherit.
_on_command_line = False


@contextmanager
def command_line() -> Iterator[None]:
    """Make :func:`option` speak of flags inside the block."""
    global _on_command_line
    before, _on_command_line = _on_command_line, True
    try:
        yield
    finally:
        _on_command_line = before


def option(keyword: str, value: str | float | None = None) -> str:
    r"""
    Spell an option for a message.

    :param str keyword: its name in Python.
    :param value: the value to suggest, if any.

    >>> option("coil_maps"), option("axes", "xyc"), option("force", True)
    ('coil_maps', 'axes="xyc"', 'force=True')
    >>> with command_line():
    ...     option("coil_maps"), option("axes", "xyc"), option("force", True)
    ('--maps', '--axes xyc', '--force')
    """
    if _on_command_line:
        flag = "--" + _FLAGS.get(keyword, keyword).replace("_", "-")
        return flag if value is None or value is True else f"{flag} {value}"
    if value is None:
        return keyword
    return f'{keyword}="{value}"' if isinstance(value, str) else f"{keyword}={value}"
