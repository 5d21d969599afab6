"""Listing the files of a folder."""

from __future__ import annotations

import os
from pathlib import Path


def visible_files(folder: str | os.PathLike[str]) -> list[Path]:
    """All files under ``folder``, sorted, without hidden files and hidden folders."""
    folder = Path(folder)
    return sorted(
        path
        for path in folder.rglob("*")
        if path.is_file()
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
    )


def extension(path: Path) -> str:
    """The file's extension in lower case, counting ``.nii.gz`` as one."""
    return ".nii.gz" if path.name.lower().endswith(".nii.gz") else path.suffix.lower()
