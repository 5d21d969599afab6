"""Which files a run reads and writes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from deepinv_dgec.cli.guard import (
    check_no_input,
    check_replaceable,
    check_writable,
    existing_folder,
    identity,
    real_path,
)
from deepinv_dgec.cli.inputs import list_scans
from deepinv_dgec.cli.record import Record, with_headers
from deepinv_dgec.io.dicom import file_names
from deepinv_dgec.io.folders import RECORD_FOLDER, Listing, extension
from deepinv_dgec.io.read import locate
from deepinv_dgec.io.write import MAP_EXTENSIONS, check_output


@dataclass(frozen=True)
class Job:
    """One input file, and where its results go. Only a folder's jobs have a record."""

    source: Path
    image: Path
    report: Path | None = None
    error_map: Path | None = None
    overwrite: bool = False
    phase: Path | None = None
    maps: Path | None = None
    record: Record | None = None
    #: Further inputs, such as a mask.
    given: Sequence[Path] = ()
    #: The number of its images, on which the names of DICOM files depend. It is 0 until the scan has been opened.
    count: int = 0

    @property
    def images(self) -> list[Path]:
        return [path for path in (self.image, self.error_map, self.phase) if path]

    @property
    def arrays(self) -> list[Path]:
        return self.images + ([self.maps] if self.maps else [])

    @property
    def writes_dicom(self) -> bool:
        return any(extension(path) == ".dcm" for path in self.images)

    @property
    def files(self) -> list[Path]:
        """Every file that the job writes."""
        numbered = (
            name for path in self.arrays for name in file_names(path, self.count)
        )
        return with_headers(numbered) + ([self.report] if self.report else [])

    def counted(self, count: int) -> Job:
        """This job, once it is known how many images it makes."""
        job = replace(self, count=count)
        _check_outputs([job])
        return job

    def protect(self) -> None:
        """Refuse to replace anything that might be raw data."""
        for path in self.files:
            if not (self.overwrite or (self.record and self.record.lists(path))):
                check_replaceable(path)


def plan_file(request: Job, suffix: str) -> Job:
    r"""
    The job for one file, after checking that no input would be overwritten.

    :param Job request: the paths as the user gave them.
    :param str suffix: the image's extension, where only its folder is given.
    """
    source, image = locate(request.source), request.image
    image = image / f"{source.stem}{suffix}" if image.is_dir() else image
    job = replace(request, source=source, image=image)
    _check_outputs([job])
    return job


def plan_folder(request: Job, suffix: str) -> tuple[list[Job], Listing]:
    """As :func:`plan_file`, with a job for each scan in a folder. The listing tells what else is there."""
    listing = _find_scans(request)
    names = [path.relative_to(request.source) for path in listing.files]
    stems = Counter(name.with_suffix("") for name in names)
    maps_suffix = suffix if suffix in MAP_EXTENSIONS else ".npy"
    jobs = []
    for name in names:
        stem = name if stems[name.with_suffix("")] > 1 else name.with_suffix("")
        # Numbered files could take the names of another scan's, so each scan gets a folder.
        start = stem / stem.name if suffix == ".dcm" else stem
        jobs.append(
            replace(
                request,
                source=request.source / name,
                image=request.image / f"{start}{suffix}",
                report=request.report and request.report / f"{stem}.json",
                error_map=request.error_map
                and request.error_map / f"{start}.error{suffix}",
                phase=request.phase and request.phase / f"{start}.phase{suffix}",
                maps=request.maps and request.maps / f"{stem}.maps{maps_suffix}",
            )
        )
    _check_outputs(jobs)
    check_writable(request.image / RECORD_FOLDER / "entry")
    return jobs, listing


def _find_scans(request: Job) -> Listing:
    root, outputs = (
        real_path(request.source),
        [real_path(path) for path in request.arrays],
    )
    if root in outputs:
        raise ValueError(
            "a rerun would take outputs for inputs; write to another folder"
        )
    # Outputs may lie inside the input folder, or be linked there, and so may the files that options name.
    outputs = [folder for folder in outputs if folder not in root.parents]
    named = {real_path(path) for path in request.given}

    def objection(path: Path) -> str | None:
        if path.is_dir() and any(map(real_path(path).is_relative_to, outputs)):
            return "where outputs go"
        return "named by an option" if real_path(path) in named else None

    return list_scans(request.source, objection)


def _check_outputs(jobs: Sequence[Job]) -> None:
    """Refuse what not even ``--overwrite`` permits."""
    inputs = {
        identity(p) for p in with_headers([*jobs[0].given, *(j.source for j in jobs)])
    }
    outputs: set[object] = set()
    for job in jobs:
        for path in job.images:
            check_output(path)
        if job.maps:
            check_output(job.maps, MAP_EXTENSIONS)
        for path in job.files:
            check_no_input(path, inputs)
            if _place(path) in outputs:
                raise ValueError(f"{path} is taken; give each output a file of its own")
            outputs.add(_place(path))
            check_writable(path)


def _place(path: Path) -> str:
    """The same for names that a write would put in one place, whether or not they exist yet."""
    place, folder = (
        str(real_path(path.parent) / path.name),
        real_path(existing_folder(path)),
    )
    swapped = folder.parent / folder.name.swapcase()
    ignores_case = swapped != folder and identity(swapped) == identity(folder)
    return place.casefold() if ignores_case else place
