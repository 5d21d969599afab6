"""Reconstructing one file, slice by slice."""

from __future__ import annotations

import math
import sys
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from tqdm import tqdm

from deepinv_dgec.cli import given, shards, threads
from deepinv_dgec.cli.jobs import Job
from deepinv_dgec.cli.messages import attributed, plain_warnings, say
from deepinv_dgec.cli.saving import save
from deepinv_dgec.io import RawScan, open_maps, open_scan, read_mask
from deepinv_dgec.io.fourier import crop
from deepinv_dgec.io.oversampling import remove_oversampling

if TYPE_CHECKING:
    from deepinv_dgec import DGEC, CorrCorr
    from deepinv_dgec.scan.solve import Model

Record = dict[str, Any]
#: The images and error maps ``[frames, H, W]`` of a slice, and a record per frame.
Solved = tuple[np.ndarray, np.ndarray, list[Record]]

_PACKAGES = ("deepinv-dgec", "deepinv", "torch", "numpy")
_SCORED = ("scores", "zero_filled_scores")


@dataclass
class Worker:
    """The options of ``dgec reconstruct``, and the denoiser that serves all of its files.

    torch is imported only once a file has been opened, so a bad file is refused at once.
    """

    layout: dict[str, Any]
    slices: str | None
    mask: Path | None
    maps: Path | None
    sigma: float | None
    undersample: float | None
    strength: float
    weights: Path | None
    device: str | None
    _denoiser: CorrCorr | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        if not 0 < self.strength < math.inf:
            raise ValueError(
                f"--strength must be positive, such as 0.8; got {self.strength}"
            )

    def load(self) -> DGEC:
        """A new model on the device. A run keeps state in its model, so slices share only the denoiser."""
        from deepinv_dgec import DGEC, CorrCorr

        if self._denoiser is None:
            self.device = shards.working_device(self.device)
            self._denoiser = CorrCorr(
                pretrained=self.weights or "default", device=self.device
            )
        return DGEC(self._denoiser, strength=self.strength)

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
            shape = (len(indices), scan.shape[1], *(scan.image_size or scan.shape[-2:]))
            images, errors = np.zeros(shape, np.complex64), np.zeros(shape, np.float32)
            records = []
            tasks = (self._read(job, scan, i, mask, maps) for i in indices)
            most = min(len(indices), threads.MAX_SAMPLES // math.prod(scan.shape[1:]))
            results = threads.side_by_side(tasks, most if self.device == "cpu" else 1)
            bar = tqdm(
                results, total=len(indices), unit="slice", leave=False, disable=None
            )
            with plain_warnings(job.source):
                for n, result in enumerate(bar):
                    images[n], errors[n], frames = result
                    records += frames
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

    def _read(
        self,
        job: Job,
        scan: RawScan,
        index: int,
        mask: np.ndarray | None,
        read_maps: Callable[[int], np.ndarray] | None,
    ) -> Callable[[], Solved]:
        """Read a slice, and return the rest of its work, which any thread can do."""
        place = f"slice {index}: " * (scan.shape[0] > 1)
        mask = None if mask is None else mask[index % len(mask)]
        maps = read_maps(index) if read_maps else None
        with attributed(place):
            full = scan.read(index)
            size = scan.image_size or full.shape[-2:]
            # What the user gives lies on the file's grid, oversampling included.
            if maps is None and (mask is None or mask.shape[-2] == 1):
                full = remove_oversampling(full, size[0])
            if maps is None:
                maps = _calibration_maps(scan, index, full.shape[-2], self.device)
        own = self.load()
        # Called as a plain function, it spends no time on an error map.
        model = own if job.error_map or job.report else own.forward
        return attributed(place)(
            lambda: self._solve(scan, index, full, mask, maps, model)
        )

    def _solve(
        self,
        scan: RawScan,
        index: int,
        full: np.ndarray,
        mask: np.ndarray | None,
        maps: np.ndarray | None,
        model: Model,
    ) -> Solved:
        from deepinv_dgec.scan import reconstruct, scores, undersample, zero_filled

        size = scan.image_size or full.shape[-2:]
        kspace = full
        if self.undersample:
            kspace = undersample(full, self.undersample).numpy()
            mask = None if mask is None else mask * kspace.any(axis=1)
        result = reconstruct(
            kspace,
            mask=mask,
            coil_maps=maps,
            sigma=self.sigma,
            noise=scan.noise,
            model=model,
            device=self.device,
            share_maps=len(kspace) > 1,
            check_layout=False,  # The reader has settled it, for the whole file.
        )
        records = []
        for f, record in enumerate(result.report):
            counters = scan.frames[f] if scan.frames else {}
            records.append({"slice": index, "frame": f} | counters | record)
            if self.undersample and full[f].any():
                compared = (result.image[f], zero_filled(kspace[f]))
                for key, image in zip(_SCORED, compared, strict=True):
                    records[-1][key] = scores(image, full[f])
        return (
            crop(result.image.numpy(), size),
            crop(result.error.numpy(), size),
            records,
        )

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
            "weights": "given" if self.weights else "shipped",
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


def _calibration_maps(
    scan: RawScan, index: int, rows: int, device: str | None
) -> np.ndarray | None:
    """Coil maps ``[1, sets, coils, rows, W]`` from a separate calibration scan, if there is one."""
    from deepinv_dgec.scan import estimate_maps

    if (
        scan.read_calibration is None
        or not (kspace := scan.read_calibration(index)).any()
    ):
        return None
    # Calibration readouts are often short, so it is the maps that lose the oversampling.
    maps = estimate_maps(kspace, noise=scan.noise, device=device, check_layout=False)
    return crop(maps.cpu().numpy(), (rows, kspace.shape[-1]))
