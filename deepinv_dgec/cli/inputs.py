"""The scans that a command's INPUT stands for."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from deepinv_dgec.io.folders import Listing, extension, list_folder
from deepinv_dgec.io.read import INPUT_EXTENSIONS, split_path


def list_scans(
    folder: Path, objection: Callable[[Path], str | None] = lambda path: None
) -> Listing:
    """The k-space files under a folder, less those for which ``objection`` gives a reason. There is at least one."""

    def reason(path: Path) -> str | None:
        wanted = path.is_dir() or extension(path) in INPUT_EXTENSIONS
        return objection(path) or (None if wanted else "not a k-space format")

    listing = list_folder(folder, reason)
    if not listing.files:
        problem = f"{folder} holds no {', '.join(INPUT_EXTENSIONS)} file"
        raise ValueError("; ".join([problem, *listing.remarks()]))
    return listing


def named_array(source: Path) -> str | None:
    """The array that an input of the form ``file:array`` names."""
    return None if source.is_dir() else split_path(source)[1]
