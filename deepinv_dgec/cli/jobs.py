"""Which files a run reads and writes."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from deepinv_dgec.io import cfl, open_scan
from deepinv_dgec.io.folders import extension, visible_files
from deepinv_dgec.io.read import INPUT_EXTENSIONS, locate
from deepinv_dgec.io.write import check_output


@dataclass(frozen=True)
class Job:
    """One input file, and where its results go."""

    source: Path
    image: Path
    report: Path | None = None
    error_map: Path | None = None

    @property
    def outputs(self) -> list[Path]:
        return [path for path in (self.image, self.report, self.error_map) if path]

    @property
    def finished(self) -> bool:
        return all(path.exists() for path in _with_headers(self.outputs))


def plan(
    request: Job, suffix: str, given: Sequence[Path], overwrite: bool
) -> list[Job]:
    r"""
    Expand folders into one job per file, and check that no input would be overwritten.

    :param Job request: the paths as the user gave them.
    :param str suffix: the images' extension, where only their folder is given.
    :param given: further inputs, such as a mask.
    :param bool overwrite: whether the outputs of a single file may replace other raw data.
    """
    given = [locate(path) for path in given]
    if request.source.is_dir():
        jobs = _folder(request, suffix, given)
    else:
        source, image = locate(request.source), request.image
        image = image / f"{source.stem}{suffix}" if image.is_dir() else image
        jobs = [Job(source, image, request.report, request.error_map)]
    inputs = {_identity(p) for p in _with_headers([*given, *(j.source for j in jobs)])}
    outputs: set[object] = set()
    for job in jobs:
        for path in _with_headers(job.outputs):
            if _identity(path) in inputs:
                raise ValueError(
                    f"{path} is an input; choose another name for the output"
                )
            if _identity(path) in outputs or path.is_dir():
                raise ValueError(f"{path} is taken; give each output a file of its own")
            outputs.add(_identity(path))
            _check_writable(path)
        for path in filter(None, (job.image, job.error_map)):
            check_output(path)
        for path in job.outputs:
            # As after `dgec reconstruct *.h5` on two scans. A folder's run skips what exists.
            if not (overwrite or request.source.is_dir()) and _holds_kspace(path):
                raise ValueError(
                    f"{path} holds raw k-space; choose another name for the output, or "
                    "pass --overwrite"
                )
    return jobs


def _folder(request: Job, suffix: str, given: Sequence[Path]) -> list[Job]:
    root = request.source.resolve()
    if root in [path.resolve() for path in (request.image, request.error_map) if path]:
        raise ValueError(
            "a rerun would take outputs for inputs; write to another folder"
        )
    # Outputs may lie inside the input folder, and so may the mask and the maps.
    ignored = [
        path.resolve()
        for path in (*request.outputs, *given)
        if root in path.resolve().parents
    ]
    names = [
        name
        for name in (path.relative_to(root) for path in visible_files(root))
        if extension(name) in INPUT_EXTENSIONS
        and not any((root / name).is_relative_to(path) for path in ignored)
    ]
    if not names:
        raise ValueError(
            f"{request.source} holds no {', '.join(INPUT_EXTENSIONS)} file"
        )
    stems = Counter(name.with_suffix("") for name in names)
    jobs = []
    for name in names:
        stem = name if stems[name.with_suffix("")] > 1 else name.with_suffix("")
        report = request.report and request.report / f"{stem}.json"
        error_map = request.error_map and request.error_map / f"{stem}.error{suffix}"
        image = request.image / f"{stem}{suffix}"
        jobs.append(Job(request.source / name, image, report, error_map))
    return jobs


def _with_headers(paths: Iterable[Path]) -> list[Path]:
    return [
        p
        for path in paths
        for p in (cfl.pair(path) if extension(path) == ".cfl" else [path])
    ]


def _identity(path: Path) -> object:
    """The same for every name of a file: links, and other letter cases where they match."""
    return (path.stat().st_dev, path.stat().st_ino) if path.exists() else path.resolve()


def _holds_kspace(path: Path) -> bool:
    try:
        with open_scan(path) as scan:
            return not scan.from_images
    except ValueError:
        return False


def _check_writable(path: Path) -> None:
    """Fail now, and not after the reconstruction."""
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise ValueError(
            f"{folder} is not a folder that can be written to; choose another"
        )
