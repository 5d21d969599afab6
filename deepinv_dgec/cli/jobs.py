"""Which files a run reads and writes."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from deepinv_dgec.cli.guard import check_replaceable, check_writable, existing_folder
from deepinv_dgec.cli.record import Record, with_headers
from deepinv_dgec.io.folders import RECORD_FOLDER, Listing, extension, list_folder
from deepinv_dgec.io.read import INPUT_EXTENSIONS, locate
from deepinv_dgec.io.write import check_output


@dataclass(frozen=True)
class Job:
    """One input file, and where its results go. Only a folder's jobs have a record."""

    source: Path
    image: Path
    report: Path | None = None
    error_map: Path | None = None
    overwrite: bool = False
    record: Record | None = None

    @property
    def images(self) -> list[Path]:
        return [path for path in (self.image, self.error_map) if path]

    @property
    def files(self) -> list[Path]:
        """Every file that the job writes."""
        return with_headers(self.images) + ([self.report] if self.report else [])

    def protect(self) -> None:
        """Refuse to replace anything that might be raw data."""
        for path in self.files:
            if not (self.overwrite or (self.record and self.record.lists(path))):
                check_replaceable(path)


def plan_file(request: Job, suffix: str, given: Sequence[Path]) -> Job:
    r"""
    The job for one file, after checking that no input would be overwritten.

    :param Job request: the paths as the user gave them.
    :param str suffix: the image's extension, where only its folder is given.
    :param given: further inputs, such as a mask.
    """
    source, image = locate(request.source), request.image
    image = image / f"{source.stem}{suffix}" if image.is_dir() else image
    job = replace(request, source=source, image=image)
    _check_outputs([job], given)
    return job


def plan_folder(
    request: Job, suffix: str, given: Sequence[Path]
) -> tuple[list[Job], Listing]:
    """As :func:`plan_file`, with a job for each scan in a folder. The listing tells what else is there."""
    listing = _find_scans(request, given)
    names = [path.relative_to(request.source) for path in listing.files]
    stems = Counter(name.with_suffix("") for name in names)
    jobs = []
    for name in names:
        stem = name if stems[name.with_suffix("")] > 1 else name.with_suffix("")
        report = request.report and request.report / f"{stem}.json"
        error_map = request.error_map and request.error_map / f"{stem}.error{suffix}"
        image = request.image / f"{stem}{suffix}"
        source = request.source / name
        jobs.append(Job(source, image, report, error_map, request.overwrite))
    _check_outputs(jobs, given)
    check_writable(request.image / RECORD_FOLDER / "entry")
    return jobs, listing


def _find_scans(request: Job, given: Sequence[Path]) -> Listing:
    root, outputs = _real(request.source), [_real(path) for path in request.images]
    if root in outputs:
        raise ValueError(
            "a rerun would take outputs for inputs; write to another folder"
        )
    # Outputs may lie inside the input folder, or be linked there, and so may the mask and the maps.
    outputs = [folder for folder in outputs if folder not in root.parents]
    named = {_real(path) for path in given}

    def objection(path: Path) -> str | None:
        if path.is_dir() and any(map(_real(path).is_relative_to, outputs)):
            return "where outputs go"
        if _real(path) in named:
            return "named by an option"
        wanted = path.is_dir() or extension(path) in INPUT_EXTENSIONS
        return None if wanted else "not a k-space format"

    listing = list_folder(request.source, objection)
    if not listing.files:
        problem = f"{request.source} holds no {', '.join(INPUT_EXTENSIONS)} file"
        raise ValueError("; ".join([problem, *listing.remarks()]))
    return listing


def _check_outputs(jobs: Sequence[Job], given: Sequence[Path]) -> None:
    """Refuse what not even ``--overwrite`` permits."""
    inputs = {_identity(p) for p in with_headers([*given, *(j.source for j in jobs)])}
    outputs: set[object] = set()
    for job in jobs:
        for path in job.images:
            check_output(path)
        for path in job.files:
            if _identity(path) in inputs:
                raise ValueError(
                    f"{path} is an input; choose another name for the output"
                )
            if _place(path) in outputs:
                raise ValueError(f"{path} is taken; give each output a file of its own")
            outputs.add(_place(path))
            check_writable(path)


def _real(path: Path) -> Path:
    """As ``path.resolve()``, which fails on a loop of links."""
    return Path(os.path.realpath(path))


def _identity(path: Path) -> object:
    """The same for every name of a file: links, and other letter cases where they match."""
    return (path.stat().st_dev, path.stat().st_ino) if path.exists() else _real(path)


def _place(path: Path) -> str:
    """The same for names that a write would put in one place, whether or not they exist yet."""
    place, folder = str(_real(path.parent) / path.name), _real(existing_folder(path))
    swapped = folder.parent / folder.name.swapcase()
    ignores_case = swapped != folder and _identity(swapped) == _identity(folder)
    return place.casefold() if ignores_case else place
