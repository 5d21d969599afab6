"""Reconstructing frames in batches: calibrate each, pose them to a model together, and finish each."""

from __future__ import annotations

import itertools
import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from deepinv.physics import LinearPhysics
from torch import Tensor

from deepinv_dgec.io.fourier import crop
from deepinv_dgec.optim.dgec import DGEC, evaluating, warn_of_divergence
from deepinv_dgec.optim.windows import WINDOW, stitched, windows
from deepinv_dgec.physics.coils import root_sum_of_squares
from deepinv_dgec.scan.calibration import Calibration
from deepinv_dgec.scan.finish import combine_sets, finish, require_fit
from deepinv_dgec.scan.frames import Frame
from deepinv_dgec.scan.inputs import Slice
from deepinv_dgec.scan.posing import Coiled, pose, pose_series, resolved
from deepinv_dgec.scan.sampling import acquired_range
from deepinv_dgec.scan.series import cut_short
from deepinv_dgec.scan.slices import in_slice
from deepinv_dgec.scan.threads import side_by_side
from deepinv_dgec.tensors import peak, power, to_complex

Model = Callable[[Tensor, LinearPhysics], Tensor]

#: A CPU gains from batches only up to this many pixels, which its cache holds.
CPU_PIXELS = 2**16
#: Most samples of k-space that a CPU works on at once, which bounds the memory. A larger slice runs alone.
CPU_SAMPLES = 2**23
#: The memory that a pixel takes in the network and the iteration, and for each coil.
PIXEL_BYTES, COIL_BYTES = 2000, 100
MAX_BATCH = 64

_CUT_SHORT = (
    "the frame ends before the centre of k-space, so most of its image was not measured"
)


@dataclass(frozen=True)
class Solved:
    """A frame's image, its predicted error, and its report."""

    image: Tensor
    error: Tensor
    report: dict[str, Any]


#: A result, with the number of its slice.
_Numbered = tuple[int | None, Solved]


@dataclass(frozen=True)
class _Job:
    """Frames that are solved at once: a batch, or a window of a series."""

    frames: list[Frame]
    joint: bool = False
    #: Whether the next job repeats its last frames.
    continued: bool = False


@dataclass(frozen=True)
class _Prepared:
    """A frame in units in which its image peaks near 1, as models other than DGEC expect."""

    own: Coiled
    white: Coiled
    scale: float
    #: The grid of its image, before any oversampling is cut off.
    size: Sequence[int]
    report: dict[str, Any]
    doubt: str | None


def batch_size(shape: Sequence[int], device: torch.device) -> int:
    """How many frames of k-space ``[N,H,W]`` to solve at once."""
    pixels = math.prod(shape[1:])
    count = min(CPU_PIXELS // pixels, CPU_SAMPLES // math.prod(shape))
    if device.type == "cuda":
        free, _ = torch.cuda.mem_get_info(device)
        # What torch has cached, as after an earlier scan, is free too.
        free += torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        count = free // 2 // (pixels * (PIXEL_BYTES + shape[0] * COIL_BYTES))
    return max(1, min(count, MAX_BATCH))


def solve_frames(
    frames: Iterable[Frame],
    model: Model,
    device: torch.device,
    *,
    refill: bool = False,
    error_map: bool = True,
) -> Iterator[Solved]:
    """Yield the result of each frame in turn. Only a few batches are held at a time."""
    frames = iter(frames)
    if (first := next(frames, None)) is None:
        return
    # Only DGEC is known to keep the images of a batch apart, and to allow several threads.
    ours = isinstance(model, DGEC) and model.callback is None
    size = batch_size(first.shape, device) if ours else 1
    joint = isinstance(model, DGEC)
    jobs = _jobs(itertools.chain([first], frames), size, joint)
    threads = 1
    if ours and device.type == "cpu":
        held = max(size, min(first.series, WINDOW)) * math.prod(first.shape)
        threads = min(CPU_SAMPLES // held, torch.get_num_threads())
    # No thread is kept idle for a batch that does not exist.
    ahead = list(itertools.islice(jobs, max(threads, 1)))
    solve = partial(
        _solve_job, model=model, device=device, refill=refill, error_map=error_map
    )
    tasks = (partial(solve, job) for job in itertools.chain(ahead, jobs))
    diverged = []
    with evaluating(model) if isinstance(model, DGEC) else nullcontext():
        for number, solved in stitched(side_by_side(tasks, len(ahead)), _blend):
            if solved.report.get("diverged"):
                diverged.append(number or 0)
            yield solved
    warn_of_divergence(sorted(set(diverged)), "slice")


def _jobs(frames: Iterator[Frame], size: int, joint: bool) -> Iterator[_Job]:
    """Batches of up to ``size`` lone frames, and with ``joint`` the windows of each series."""
    for length, alike in itertools.groupby(frames, lambda f: f.series if joint else 1):
        while group := list(itertools.islice(alike, size if length == 1 else length)):
            if length == 1:
                yield _Job(group)
                continue
            for window in windows(len(group)):
                yield _Job(group[window], True, window.stop < len(group))


def _blend(earlier: _Numbered, later: _Numbered, share: float) -> _Numbered:
    """A frame between its versions from two windows. A doubt about either holds for the blend."""
    (number, a), (_, b) = earlier, later
    report = a.report | {"seconds": a.report["seconds"] + b.report["seconds"]}
    report |= {key: b.report[key] for key in ("note", "diverged") if b.report.get(key)}
    image, error = a.image.lerp(b.image, share), a.error.lerp(b.error, share)
    return number, replace(a, image=image, error=error, report=report)


@torch.no_grad()
def _solve_job(
    job: _Job, model: Model, device: torch.device, refill: bool, error_map: bool
) -> tuple[list[_Numbered], bool]:
    """The frames' results, and whether the next job continues their series."""
    start, frames = time.perf_counter(), job.frames
    results, loaded = {}, {}
    for row, frame in enumerate(frames):
        with in_slice(frame.number):
            scan, calibration = frame.load()
        if calibration is None:
            zeros = torch.zeros(frame.shape[1:], device=device)
            results[row] = Solved(zeros + 0j, zeros, {"note": "The slice is all zero."})
        else:
            loaded[row] = scan, calibration
    short = cut_short({row: loaded[row][0] for row in loaded}) if job.joint else []
    for row in short:
        scan, calibration = loaded[row]
        loaded[row] = scan, replace(calibration, doubt=_CUT_SHORT)
    series = [row for row in loaded if job.joint and row not in short]
    lone = [[row] for row in loaded if row not in series]
    alike = defaultdict(list)
    for rows in filter(None, [series, *lone]):
        scans = [loaded[row][0] for row in rows]
        with in_slice(frames[rows[0]].number):
            together = _prepare(scans, loaded[rows[0]][1])
        for row, p in zip(rows, together, strict=True):
            shapes = p.white.maps.shape, p.white.mask.shape
            alike[len(rows) > 1, shapes].append((row, p))
    for (joint, _), group in alike.items():
        whites = [p.white for _, p in group]
        posed = pose_series([whites]) if joint else pose(whites)
        outputs = _run(model, *posed, error_map)
        for (row, prepared), output in zip(group, outputs, strict=True):
            if isinstance(model, DGEC) and prepared.report["coil_maps"] == "given":
                with in_slice(frames[row].number):
                    require_fit(prepared.own, output[0])
            results[row] = _finish(prepared, *output, refill)
    seconds = {"seconds": (time.perf_counter() - start) / len(frames)}
    return [
        (
            frame.number,
            Solved(
                crop(results[row].image, frame.image_size),
                crop(results[row].error, frame.image_size),
                frame.labels | results[row].report | seconds,
            ),
        )
        for row, frame in enumerate(frames)
    ], job.continued


def _prepare(scans: list[Slice], calibration: Calibration) -> list[_Prepared]:
    """A lone frame or those of a series, on one grid and in one unit."""
    owns = [Coiled.of(scan, calibration) for scan in scans]
    owns = owns if calibration.report["coil_maps"] == "given" else resolved(owns)
    whites = [own.whitened(calibration) for own in owns]
    scale = max(_brightest(white.zero_filled()) for white in whites)
    scale /= _brightest(whites[0].maps[0])
    return [
        _Prepared(
            own.divided(scale),
            replace(white, maps=whites[0].maps).divided(scale),
            scale,
            calibration.maps.shape[2:],
            _sampling(scan) | calibration.report,
            calibration.doubt,
        )
        for scan, own, white in zip(scans, owns, whites, strict=True)
    ]


def _sampling(scan: Slice) -> dict[str, Any]:
    report: dict[str, Any] = {"spikes": scan.spikes}
    if scan.trajectory is None:
        report["acceleration"] = scan.mask.numel() / int(scan.mask.sum())
        report["acquired"] = acquired_range(scan.mask)
    else:
        # A trajectory is complete once it fills the inscribed disc.
        report["acceleration"] = max(math.pi / 4 / scan.trajectory.coverage, 1)
    return report


def _brightest(coils: Tensor) -> float:
    """The peak of the coils' root-sum-of-squares."""
    unit = float(peak(coils[None]))
    return unit * float(power(coils * (1 / unit)).sum(0).max()) ** 0.5


def _run(
    model: Model, y: Tensor, physics: LinearPhysics, error_map: bool
) -> Iterable[tuple[Tensor, Tensor, dict[str, Any]]]:
    """For each image of a batch or of one series, its complex sets ``[S,H,W]``, their error ``[H,W]`` and the model's notes."""
    notes: list[dict[str, Any]]
    if isinstance(model, DGEC):
        result = model.solve(y, physics, error_map=error_map, warn=False)
        x, error, rows = result.image, result.error, list(range(len(y)))
        if x.ndim == 5:
            x, error = x[0].transpose(0, 1), error[0].transpose(0, 1)
            rows *= len(x)
        error = root_sum_of_squares(error)
        notes = [
            {
                "iterations": result.iterations[row],
                "diverged": row in result.diverged,
                "note": result.notes[row],
                "error_calibrated": result.calibrated,
            }
            for row in rows
        ]
    else:
        x, expected = model(y, physics), physics.A_adjoint(y).shape
        if not isinstance(x, Tensor) or x.shape != expected or not x.isfinite().all():
            raise ValueError(
                f"model(y, physics) must return a finite tensor of shape {tuple(expected)}, with "
                "real and imaginary channels. To run any other model, use prepare()."
            )
        error = torch.full_like(x[:, 0], math.nan)
        notes = [{"iterations": None, "note": "This model does not predict its error."}]
    return zip(to_complex(x.float()), error.float(), notes, strict=True)


def _finish(
    prepared: _Prepared,
    images: Tensor,
    error: Tensor,
    notes: dict[str, Any],
    refill: bool,
) -> Solved:
    # The caller's maps define the image, whatever their norm.
    if prepared.report["coil_maps"] == "given":
        image = combine_sets(images)
    else:
        image, error = finish(prepared.own, images, error, prepared.size, refill)
    if prepared.doubt:
        error, notes = error * math.nan, notes | {"note": prepared.doubt}
    return Solved(
        image * prepared.scale, error * prepared.scale, prepared.report | notes
    )
