"""Reconstructing one file."""

from __future__ import annotations

import math
import sys
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from tqdm import tqdm

from deepinv_dgec.cli import given, shards
from deepinv_dgec.cli.jobs import Job
from deepinv_dgec.cli.messages import plain_warnings, say
from deepinv_dgec.cli.saving import save
from deepinv_dgec.io import RawScan, open_maps, open_scan, read_mask
from deepinv_dgec.io.fourier import crop, to_image, to_kspace

if TYPE_CHECKING:
    from deepinv_dgec import DGEC

Record = dict[str, Any]

_PACKAGES = ("deepinv-dgec", "deepinv", "torch", "numpy")
_SCORED = ("scores", "zero_filled_scores")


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
    _model: DGEC | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        if not 0 < self.strength < math.inf:
            raise ValueError(
                f"--strength must be positive, such as 0.8; got {self.strength}"
            )

    def load(self) -> DGEC:
        """The model, on the device."""
        from deepinv_dgec import DGEC, CorrCorr

        if self._model is None:
            self.device = shards.working_device(self.device)
            denoiser = CorrCorr(pretrained=self.weights)
            self._model = DGEC(denoiser, strength=self.strength, device=self.device)
        return self._model

    def run(self, job: Job) -> None:
        """Read, reconstruct and save. Nothing is written unless every slice succeeds."""
        with (
            open_scan(job.source, **self.layout) as scan,
            open_maps(self.maps, scan) if self.maps else nullcontext() as maps,
        ):
            indices = given.select_slices(self.slices, scan.shape[0])
            mask = read_mask(self.mask, scan) if self.mask else None
            self.load()
            start = time.perf_counter()
            say(f"{job.source}: {scan}")
            with plain_warnings(job.source):
                images, errors, records = self._solve(job, scan, indices, mask, maps)
            if self.undersample:
                _score(scan, indices, self.undersample, images, records)
        if not images.any():
            raise ValueError("holds nothing but zeros in these slices; check the file")
        report = self._report(scan, records, time.perf_counter() - start)
        save(job, scan, indices, images, errors, report)
        if self.undersample:
            ours, plain = (_scores_text(report[key]) for key in _SCORED)
            say(
                f"{job.source} at {self.undersample:g}x: {ours} (zero-filled: {plain})",
                sys.stdout,
            )

    def _solve(
        self,
        job: Job,
        scan: RawScan,
        indices: list[int],
        masks: np.ndarray | None,
        read_maps: Callable[[int], np.ndarray] | None,
    ) -> tuple[np.ndarray, np.ndarray, list[Record]]:
        """The images and error maps ``[slices, frames, H, W]``, and a record for each image."""
        import torch

        from deepinv_dgec.scan import undersample
        from deepinv_dgec.scan.frames import file_frames, kept_size
        from deepinv_dgec.scan.solve import solve_frames

        if factor := self.undersample:
            read = scan.read
            scan = replace(scan, read=lambda i: undersample(read(i), factor).numpy())
        device = torch.device(self.device or "cpu")
        sigmas = None if self.sigma is None else [self.sigma] * scan.shape[0]
        frames = file_frames(
            scan, indices, device, masks=masks, read_maps=read_maps, sigmas=sigmas
        )
        wanted = bool(job.error_map or job.report)
        results = solve_frames(
            frames, self.load(), device, refill=self.refill, error_map=wanted
        )
        shape = (len(indices), scan.shape[1], *kept_size(scan))
        images, errors = np.zeros(shape, np.complex64), np.zeros(shape, np.float32)
        records = []
        bar = tqdm(
            results, total=math.prod(shape[:2]), unit="image", leave=False, disable=None
        )
        for n, solved in enumerate(bar):
            place = divmod(n, shape[1])
            images[place], errors[place] = solved.image.cpu(), solved.error.cpu()
            records.append(solved.report)
        return images, errors, records

    def _report(self, scan: RawScan, records: list[Record], seconds: float) -> Record:
        # No file's or variable's name goes in, as they often hold the patient's.
        names = ("slices", "frames", "coils", "rows", "columns")
        report = {
            "format": scan.format,
            "shape": dict(zip(names, scan.shape, strict=True)),
            "notes": scan.notes,
            "voxel_mm": scan.geometry and scan.geometry.voxel.tolist(),
            "strength": self.strength,
            "undersample": self.undersample,
            "refill": self.refill,
            "weights": {"default": "shipped", "large": "large"}.get(
                self.weights, "given"
            ),
            "device": self.device,
            "seconds": seconds,
            "versions": {name: version(name) for name in _PACKAGES},
        }
        for key in _SCORED:
            if rows := [record[key] for record in records if key in record]:
                report[key] = {
                    m: float(np.mean([row[m] for row in rows])) for m in rows[0]
                }
        return report | {"images": records}


def _scores_text(scores: dict[str, float]) -> str:
    return f"PSNR {scores['psnr']:.2f} dB, SSIM {scores['ssim']:.3f}"


def _score(
    scan: RawScan,
    indices: list[int],
    factor: float,
    images: np.ndarray,
    records: list[Record],
) -> None:
    """Add the scores of each image, and of zero filling, to its record."""
    from deepinv_dgec.scan import scores, undersample, zero_filled

    size, unscored = images.shape[2:], iter(records)
    for index, frames in zip(indices, images, strict=True):
        full = scan.read(index)
        plain = crop(zero_filled(undersample(full, factor)), size)
        references = to_kspace(crop(to_image(full), size))
        for reference, *pair in zip(references, frames, plain, strict=True):
            record = next(unscored)
            if reference.any():
                for key, image in zip(_SCORED, pair, strict=True):
                    record[key] = scores(image, reference)
