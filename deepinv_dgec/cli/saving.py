"""Writing the results of one file."""

from __future__ import annotations

import json
from typing import Any

import numpy as np

from deepinv_dgec.cli.jobs import Job
from deepinv_dgec.cli.messages import say
from deepinv_dgec.io import RawScan, cfl, write_images
from deepinv_dgec.io.atomic import atomic_path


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
    if job.report:
        with atomic_path(job.report) as path:
            path.write_text(json.dumps(report, indent=2) + "\n")
    if job.error_map:
        write_images(job.error_map, errors, geometry, dims)
        if withheld := int(np.isnan(errors).any(axis=(2, 3)).sum()):
            say(
                f"{job.source}: error map withheld (NaN) for {withheld} image(s); --report says why"
            )
    write_images(job.image, images, geometry, dims)
