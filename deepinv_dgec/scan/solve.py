"""Reconstructing frames in batches: calibrate each, pose them to a model together, and finish each."""

from __future__ import annotations

import itertools
import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from deepinv.physics import LinearPhysics
from torch import Tensor

from deepinv_dgec.io.fourier import crop
from deepinv_dgec.optim.dgec import DGEC, evaluating, warn_of_divergence
from deepinv_dgec.physics.coils import root_sum_of_squares
from deepinv_dgec.scan.finish import combine_sets, finish
from deepinv_dgec.scan.frames import Frame, in_slice
from deepinv_dgec.scan.posing import Coiled, pose
from deepinv_dgec.scan.sampling import acquired_range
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


@dataclass(frozen=True)
class Solved:
    """A frame's image, its predicted error, and its report."""

    image: Tensor
    error: Tensor
    report: dict[str, Any]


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
    frames = itertools.chain([first], frames)
    batches = iter(lambda: list(itertools.islice(frames, size)), [])
    threads = 1
    if ours and device.type == "cpu":
        threads = min(
            CPU_SAMPLES // (size * math.prod(first.shape)), torch.get_num_threads()
        )
    # No thread is kept idle for a batch that does not exist.
    ahead = list(itertools.islice(batches, max(threads, 1)))
    solve = partial(
        _solve_batch, model=model, device=device, refill=refill, error_map=error_map
    )
    tasks = (partial(solve, batch) for batch in itertools.chain(ahead, batches))
    diverged = []
    with evaluating(model) if isinstance(model, DGEC) else nullcontext():
        for batch in side_by_side(tasks, len(ahead)):
            for frame, solved in batch:
                if solved.report.get("diverged"):
                    diverged.append(frame or 0)
                yield solved
    warn_of_divergence(sorted(set(diverged)), "slice")


@torch.no_grad()
def _solve_batch(
    frames: list[Frame],
    model: Model,
    device: torch.device,
    refill: bool,
    error_map: bool,
) -> list[tuple[int | None, Solved]]:
    """The number of each frame's slice, and its result."""
    start = time.perf_counter()
    results, alike = {}, defaultdict(list)
    for row, frame in enumerate(frames):
        with in_slice(frame.number):
            prepared = _prepare(frame)
        if prepared is None:
            zeros = torch.zeros(frame.shape[1:], device=device)
            results[row] = Solved(zeros + 0j, zeros, {"note": "The slice is all zero."})
        else:
            alike[prepared.white.maps.shape, prepared.white.mask.shape].append(
                (row, prepared)
            )
    for group in alike.values():
        outputs = _run(model, *pose([p.white for _, p in group]), error_map)
        for (row, prepared), output in zip(group, outputs, strict=True):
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
    ]


def _prepare(frame: Frame) -> _Prepared | None:
    scan, calibration = frame.load()
    if calibration is None:
        return None
    own = Coiled.of(scan, calibration)
    own = own if calibration.report["coil_maps"] == "given" else own.resolved()
    white = own.whitened(calibration)
    scale = _brightest(white.zero_filled()) / _brightest(white.maps[0])
    report: dict[str, Any] = {"spikes": scan.spikes}
    if scan.trajectory is None:
        report["acceleration"] = scan.mask.numel() / int(scan.mask.sum())
        report["acquired"] = acquired_range(scan.mask)
    else:
        # A trajectory is complete once it fills the inscribed disc.
        report["acceleration"] = max(math.pi / 4 / scan.trajectory.coverage, 1)
    size = calibration.maps.shape[2:]
    return _Prepared(
        own.divided(scale),
        white.divided(scale),
        scale,
        size,
        report | calibration.report,
        calibration.doubt,
    )


def _brightest(coils: Tensor) -> float:
    """The peak of the coils' root-sum-of-squares."""
    unit = float(peak(coils[None]))
    return unit * float(power(coils * (1 / unit)).sum(0).max()) ** 0.5


def _run(
    model: Model, y: Tensor, physics: LinearPhysics, error_map: bool
) -> Iterable[tuple[Tensor, Tensor, dict[str, Any]]]:
    """For each image of a batch, its complex sets ``[S,H,W]``, their error ``[H,W]`` and the model's notes."""
    notes: list[dict[str, Any]]
    if isinstance(model, DGEC):
        result = model.solve(y, physics, error_map=error_map, warn=False)
        x, error = result.image, root_sum_of_squares(result.error)
        notes = [
            {
                "iterations": result.iterations[row],
                "diverged": row in result.diverged,
                "note": result.notes[row],
                "error_calibrated": result.calibrated,
            }
            for row in range(len(y))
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
