"""Which files ``dgec compare`` reads and writes."""

from __future__ import annotations

import csv
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from deepinv_dgec.cli.guard import (
    check_no_input,
    check_replaceable,
    check_writable,
    identity,
)
from deepinv_dgec.cli.record import with_headers
from deepinv_dgec.io.folders import extension

#: The table's header, by which a rerun knows the file as its own.
COLUMNS = (
    *("scan", "slice", "frame", "sampling", "acceleration", "picture"),
    *("method", "psnr", "ssim", "seconds", "setting", "weight"),
)
# What starts a formula, what some spreadsheets take for the end of a cell, and bytes that are no text.
_UNSAFE = re.compile(r"^[-=+@\s]|[;%\x00-\x1f\udc80-\udcff]")


def as_cell(name: Path) -> str:
    """
    A file's name that no spreadsheet runs, with the bytes that could make it do so written as in a URL.

    >>> as_cell(Path("=1+1;.npy"))
    '%3D1+1%3B.npy'
    """
    return _UNSAFE.sub(
        lambda found: "".join(f"%{byte:02X}" for byte in os.fsencode(found[0])),
        name.as_posix(),
    )


def _is_our_table(path: Path) -> bool:
    with (
        suppress(OSError, ValueError, csv.Error),
        path.open(newline="", encoding="utf-8") as file,
    ):
        rows = csv.reader(file)
        return tuple(next(rows, ())) == COLUMNS and all(
            len(row) == len(COLUMNS) for row in rows
        )
    return False


@dataclass(frozen=True)
class Outputs:
    """The table and the folder of pictures. A place that cannot take them is refused at once."""

    table: Path
    pictures: Path
    inputs: Sequence[Path]
    overwrite: bool

    def __post_init__(self) -> None:
        if extension(self.table) != ".csv":
            raise ValueError(f"the table's name must end in .csv, got {self.table}")
        if self.pictures.resolve().is_relative_to(self.table.resolve()):
            raise ValueError(f"{self.table} is taken; give the pictures another folder")
        self._check(self.table)
        check_writable(self.pictures / "picture")

    def picture(self, name: str) -> Path:
        """The path of a picture, if it may be written."""
        self._check(path := self.pictures / f"{name}.png")
        return path

    @cached_property
    def _identities(self) -> set[object]:
        return {identity(path) for path in with_headers(self.inputs) if path.exists()}

    def _check(self, path: Path) -> None:
        check_writable(path)
        check_no_input(path, self._identities)
        if not (self.overwrite or _is_our_table(path)):
            check_replaceable(path)
