"""Writing the results of one file."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from deepinv_dgec.cli.jobs import Job
from deepinv_dgec.cli.messages import say
from deepinv_dgec.io import RawScan, cfl, dicom
from deepinv_dgec.io.atomic import write_files
from deepinv_dgec.io.write import Quantity, encode_images, encode_maps
from deepinv_dgec.wording import UNASKED


@dataclass
class Results:
    """Images and error maps ``[slices, frames, H, W]``, a record for each image, and the coil maps if wanted."""

    images: np.ndarray
    errors: np.ndarray
    records: list[dict[str, Any]] = field(default_factory=list)
    maps: np.ndarray | None = None


def _doubts(results: Results) -> list[str]:
    """Why error maps were withheld. A user who wants only the images must hear that too."""
    withheld = np.isnan(results.errors).any(axis=(2, 3)).flat
    pairs = zip(results.records, withheld, strict=True)
    return [
        record["note"] for record, nan in pairs if nan and record["note"] != UNASKED
    ]


def save(
    job: Job,
    scan: RawScan,
    indices: list[int],
    results: Results,
    report: dict[str, Any],
    study: dicom.Study,
) -> None:
    """Write all of a job's files, or none."""
    geometry = scan.geometry and scan.geometry.select(indices)
    echoes = bool(scan.frames) and set(scan.frames[0]) == {"echo"}
    dims = (scan.bart_dims[0], cfl.ECHO if echoes else cfl.TIME, *scan.bart_dims[1:])

    def encode(path: Path, images: np.ndarray, quantity: Quantity) -> dict[Path, bytes]:
        if scan.echoes > 1:
            images = images.reshape(len(images), scan.echoes, -1, *images.shape[2:])
        return encode_images(path, images, geometry, dims, study, quantity)

    files = {}
    if job.report:
        files[job.report] = f"{json.dumps(report, indent=2)}\n".encode()
    if job.maps and results.maps is not None:
        files |= encode_maps(job.maps, results.maps, scan.bart_dims)
    if job.phase:
        files |= encode(job.phase, np.angle(results.images), "phase")
    if job.error_map:
        files |= encode(job.error_map, results.errors, "error")
    files |= encode(job.image, results.images, "image")
    job.protect()  # Again, for a file may have appeared during the reconstruction.
    # The record goes first, so that a kill never leaves an output that it does not list.
    with dicom.replacing(job.images, job.count, job.given):
        write_files((job.record.entries(files) if job.record else {}) | files)
    if doubts := _doubts(results):
        say(
            f"warning: {job.source}: the error of {len(doubts)} image(s) cannot be predicted: {doubts[0]}"
            + "; --report lists the other reasons" * (len(set(doubts)) > 1)
        )
    if job.writes_dicom and not dicom.is_oriented(geometry):
        say(
            f"{job.source}: its orientation is unknown, so the DICOM files are nominally axial, and say so"
        )
