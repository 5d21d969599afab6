"""Writing the results of one file."""

from __future__ import annotations

import json
from typing import Any

import numpy as np

from deepinv_dgec.cli.jobs import Job
from deepinv_dgec.cli.messages import say
from deepinv_dgec.io import RawScan, cfl
from deepinv_dgec.io.atomic import write_files
from deepinv_dgec.io.write import encode_images


def save(
    job: Job,
    scan: RawScan,
    indices: list[int],
    images: np.ndarray,
    errors: np.ndarray,
    report: dict[str, Any],
) -> None:
    geometry = scan.geometry and scan.geometry.select(indices)
    echoes = bool(scan.frames) and set(scan.frames[0]) == {"echo"}
    dims = (scan.bart_dims[0], cfl.ECHO if echoes else cfl.TIME, *scan.bart_dims[1:])
    files = {}
    if job.report:
        files[job.report] = f"{json.dumps(report, indent=2)}\n".encode()
    if job.error_map:
        files |= encode_images(job.error_map, errors, geometry, dims)
    files |= encode_images(job.image, images, geometry, dims)
    job.protect()  # Again, for a file may have appeared during the reconstruction.
    # The record goes first, so that a kill never leaves an output that it does not list.
    write_files((job.record.entries(files) if job.record else {}) | files)
    if job.error_map and (withheld := int(np.isnan(errors).any(axis=(2, 3)).sum())):
        say(
            f"{job.source}: error map withheld (NaN) for {withheld} image(s); --report says why"
        )
