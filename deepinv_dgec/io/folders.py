"""Listing the files of a folder."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

#: The hidden folder in which a folder run keeps its record.
RECORD_FOLDER = ".dgec"
_MOST_NAMED = 20


@dataclass
class Listing:
    """The files to read under a folder, and whatever was left out, by its reason."""

    files: list[Path] = field(default_factory=list)
    skipped: dict[str, list[Path]] = field(default_factory=dict)

    def skip(self, path: Path, reason: str) -> None:
        self.skipped.setdefault(reason, []).append(path)

    def remarks(self) -> Iterator[str]:
        """One line for each reason."""
        for reason, paths in self.skipped.items():
            names = ", ".join(map(str, paths[:_MOST_NAMED]))
            more = len(paths) - _MOST_NAMED
            yield f"skipped ({reason}): {names}" + f" and {more} more" * (more > 0)


def list_folder(root: Path, objection: Callable[[Path], str | None]) -> Listing:
    r"""
    Search a folder in sorted order, following links.

    A broken link counts as a file, so that it is an error where such a file is wanted.

    :param pathlib.Path root: the folder.
    :param Callable objection: gives the reason to leave out a file or a folder, if there is one.
    """
    listing = Listing()

    def visit(folder: Path, above: list[Path]) -> None:
        above = [*above, folder.resolve()]
        for path in sorted(folder.iterdir()):
            if path.name == RECORD_FOLDER or _is_bart_header(path):
                continue
            try:
                if reason := _obstacle(path, above) or objection(path):
                    broken = path.is_symlink() and not path.exists()
                    listing.skip(path, "broken link" if broken else reason)
                elif path.is_dir():
                    visit(path, above)
                else:
                    listing.files.append(path)
            except PermissionError:
                listing.skip(path, "no permission")

    visit(root, [])
    return listing


def _obstacle(path: Path, above: list[Path]) -> str | None:
    if path.name.startswith("."):
        return "hidden"
    if path.is_dir():
        loops = any(folder.is_relative_to(path.resolve()) for folder in above)
        return "link to a folder above it" if loops else None
    return "not a regular file" if path.exists() and not path.is_file() else None


def _is_bart_header(path: Path) -> bool:
    """Such a header is not skipped, but read with its data."""
    return extension(path) == ".hdr" and any(
        os.path.lexists(path.with_suffix(suffix)) for suffix in (".cfl", ".CFL")
    )


def extension(path: Path) -> str:
    """The file's extension in lower case, counting ``.nii.gz`` as one."""
    return ".nii.gz" if path.name.lower().endswith(".nii.gz") else path.suffix.lower()
