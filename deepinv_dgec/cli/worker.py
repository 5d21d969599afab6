"""Reconstructing one file."""

from __future__ import annotations

import math
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from tqdm import tqdm

from deepinv_dgec.cli import given, scores, shards
from deepinv_dgec.cli.jobs import Job
from deepinv_dgec.cli.messages import plain_warnings, say
from deepinv_dgec.cli.record import digest_file
from deepinv_dgec.cli.saving import Results, save
from deepinv_dgec.io import RawScan, dicom, open_maps, open_scan, read_mask

if TYPE_CHECKING:
    from deepinv_dgec import DGEC

_PACKAGES = ("deepinv-dgec", "deepinv", "torch", "numpy")


@dataclass
class Worker:
    """The options of ``dgec reconstruct``, and the model that serves all of its files.

    torch is imported only once a file has been opened, so a bad file is refused at once.
    """

    layout: dict[str, Any]
    slices: str | None
    mask: Path | None
    maps: Path | None
    sigma: float | None
    undersample: float | None
    strength: float
    refill: bool
    weights: str
    device: str | None
    separate_frames: bool
    like: Path | None
    _identity: dict[str, Any] = field(default_factory=dict, init=False, repr=False)
    _weights_hash: str = field(default="", init=False)
    _model: DGEC | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        if not 0 < self.strength < math.inf:
            raise ValueError(
                f"--strength must be positive, such as 0.8; got {self.strength}"
            )
        if self.like:
            self._identity = dicom.read_identity(self.like)

    def load(self) -> DGEC:
        """The model, on the device."""
        from deepinv_dgec import DGEC, CorrCorr
        from deepinv_dgec.models.weights import PACKAGED

        if self._model is None:
            self.device = shards.working_device(self.device)
            denoiser = CorrCorr(pretrained=self.weights)
            self._model = DGEC(denoiser, strength=self.strength, device=self.device)
            self._weights_hash = digest_file(
                Path(PACKAGED.get(self.weights, self.weights))
            )
        return self._model

    def count(self, job: Job) -> Job:
        """The job with the names of all its files. Those of DICOM files depend on the scan."""
        if not job.writes_dicom:
            return job
        with open_scan(job.source, **self.layout) as scan:
            indices = given.select_indices(self.slices, scan.shape[0])
        return job.counted(len(indices) * scan.shape[1])

    def run(self, job: Job) -> None:
        """Read, reconstruct and save. Nothing is written unless every slice succeeds."""
        with ExitStack() as stack:
            scan = stack.enter_context(open_scan(job.source, **self.layout))
            if self.undersample and scan.read_trajectory:
                raise ValueError(
                    "--undersample drops Cartesian lines, and this scan is non-Cartesian; "
                    "leave out shots with a --mask of (shots, 1) instead"
                )
            indices = given.select_indices(self.slices, scan.shape[0])
            maps = (
                stack.enter_context(open_maps(self.maps, scan, indices))
                if self.maps
                else None
            )
            mask = read_mask(self.mask, scan) if self.mask else None
            self.load()
            start = time.perf_counter()
            say(f"{job.source}: {scan}")
            with plain_warnings(job.source):
                results = self._solve(job, scan, indices, mask, maps)
            if self.undersample:
                scores.add(results, scan, indices, self.undersample)
        if not results.images.any():
            raise ValueError("holds nothing but zeros in these slices; check the file")
        report = self._report(scan, results.records, time.perf_counter() - start)
        save(job, scan, indices, results, report, dicom.Study(self._identity))
        if self.undersample:
            summary = scores.summary(report)
            say(f"{job.source} at {self.undersample:g}x: {summary}", sys.stdout)

    def _solve(
        self,
        job: Job,
        scan: RawScan,
        indices: list[int],
        masks: np.ndarray | None,
        read_maps: Callable[[int], np.ndarray] | None,
    ) -> Results:
        import torch

        from deepinv_dgec.scan import undersample
        from deepinv_dgec.scan.frames import file_frames
        from deepinv_dgec.scan.kept_maps import KeptMaps
        from deepinv_dgec.scan.slices import kept_size
        from deepinv_dgec.scan.solve import solve_frames

        if factor := self.undersample:
            read = scan.read
            scan = replace(scan, read=lambda i: undersample(read(i), factor).numpy())
        device = torch.device(self.device or "cpu")
        sigmas = None if self.sigma is None else [self.sigma] * scan.shape[0]
        frames = file_frames(
            scan,
            indices,
            device,
            masks=masks,
            read_maps=read_maps,
            sigmas=sigmas,
            separate_frames=self.separate_frames,
        )
        kept = KeptMaps(len(indices), scan.shape[1])
        frames = kept.watch(frames) if job.maps else frames
        wanted = bool(job.error_map or job.report)
        solving = solve_frames(
            frames, self.load(), device, refill=self.refill, error_map=wanted
        )
        shape = (len(indices), scan.shape[1], *kept_size(scan))
        results = Results(np.zeros(shape, np.complex64), np.zeros(shape, np.float32))
        bar = tqdm(
            solving, total=math.prod(shape[:2]), unit="image", leave=False, disable=None
        )
        for n, solved in enumerate(bar):
            place = divmod(n, shape[1])
            results.images[place] = solved.image.cpu()
            results.errors[place] = solved.error.cpu()
            results.records.append(solved.report)
        results.maps = kept.gathered().numpy() if job.maps else None
        return results

    def _report(
        self, scan: RawScan, records: list[dict[str, Any]], seconds: float
    ) -> dict[str, Any]:
        # No file's or variable's name goes in, as they often hold the patient's.
        names = ("slices", "frames", "coils", "rows", "columns")
        shape = dict(zip(names, (*scan.shape[:3], *scan.grid), strict=True))
        if scan.echoes > 1:
            shape |= {"echoes": scan.echoes, "frames": scan.shape[1] // scan.echoes}
        if scan.read_trajectory:
            shape |= {"shots": scan.shape[3], "samples": scan.shape[4]}
        report = {
            "format": scan.format,
            "shape": shape,
            "notes": scan.notes,
            "voxel_mm": scan.geometry and scan.geometry.voxel.tolist(),
            "strength": self.strength,
            "undersample": self.undersample,
            "refill": self.refill,
            "weights": {"default": "shipped", "large": "large"}.get(
                self.weights, "given"
            ),
            "weights_sha256": self._weights_hash,
            "separate_frames": self.separate_frames,
            "device": self.device,
            "seconds": seconds,
            "versions": {name: version(name) for name in _PACKAGES},
        }
        return report | scores.means(records) | {"images": records}
