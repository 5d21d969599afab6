"""Noise, whitening, coil compression and coil maps for one slice, or for its frames."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import torch
from torch import Tensor

from deepinv_dgec.physics.noise_estimation import bound_noise
from deepinv_dgec.physics.whitening import (
    mix_coils,
    noise_level,
)
from deepinv_dgec.scan.inputs import Slice
from deepinv_dgec.scan.maps import find_maps
from deepinv_dgec.scan.mixing import find_mixer, mean_snr
from deepinv_dgec.scan.noise import noise_of
from deepinv_dgec.scan.sampling import calibration_region
from deepinv_dgec.scan.trial import TRIAL_SIZE, Trial
from deepinv_dgec.wording import option

#: Fewest fully sampled lines that coil maps are estimated from.
MIN_CALIBRATION = 7


@dataclass(frozen=True)
class Calibration:
    """What turns a slice into a problem with white noise and few coils.

    ``mixer`` ``[M, N]`` whitens and compresses, and ``sigma`` is the noise level after it.
    ``maps`` ``[S, N, H, W]`` belong to the scanner's own coils. ``correct`` mends each frame's trajectory to match.
    """

    mixer: Tensor
    sigma: float
    maps: Tensor
    report: dict[str, Any]
    correct: Callable[[Slice], Slice] = lambda frame: frame
    #: Why no image of this slice can have an error map, if so.
    doubt: str | None = None


def _pooled(frames: Sequence[Slice]) -> Slice:
    """The mean of each sample over the frames that hold it."""
    counts = torch.stack([frame.mask for frame in frames]).sum(0)
    total = reduce(torch.add, (frame.kspace for frame in frames))
    return replace(frames[0], kspace=total / counts.clamp(min=1), mask=counts > 0)


def _region(frames: Sequence[Slice]) -> tuple[tuple[slice, slice], int]:
    """The calibration region of the frame with the widest one, and its shorter side."""
    regions = [calibration_region(frame.kspace, frame.mask) for frame in frames]
    sides = [min(frames[0].mask[region].shape) for region in regions]
    return regions[sides.index(max(sides))], max(sides)


def _blocks(frames: Sequence[Slice], region: tuple[slice, slice]) -> Tensor:
    """The calibration blocks ``[frames, N, h, w]`` of the frames that fill a region."""
    blocks = [f.kspace[:, region[0], region[1]] for f in frames if f.mask[region].all()]
    height, width = frames[0].mask[region].shape
    if min(height, width) < MIN_CALIBRATION:
        raise ValueError(
            f"The fully sampled centre of k-space is {height}x{width}, and coil maps need at "
            f"least {MIN_CALIBRATION} lines each way. Pass {option('coil_maps')} from a "
            "separate calibration scan."
        )
    # A frame far brighter than the others, as with a bolus, must not drown them.
    peaks = torch.stack([block.abs().max() for block in blocks])
    gains = (peaks.median() / peaks).clamp(max=1)
    return torch.stack(blocks) * gains[:, None, None, None]


def _typical(frames: Sequence[Slice]) -> Slice:
    """The frame of middling brightness, among those with about the most samples."""
    if len(frames) == 1:
        return frames[0]
    counts = [int(frame.mask.sum()) for frame in frames]
    full = [f for f, n in zip(frames, counts, strict=True) if n > 0.9 * max(counts)]
    full.sort(key=lambda frame: float(frame.kspace.abs().max()))
    return full[(len(full) - 1) // 2]


def _widened(axis: slice) -> slice:
    middle = (axis.start + axis.stop) // 2
    return slice(max(middle - TRIAL_SIZE // 2, 0), middle + TRIAL_SIZE // 2)


def calibrate(scan: Slice, sets: int | None = None) -> Calibration:
    """Estimate whatever a non-empty slice was not given. ``sets=None`` detects a wrap."""
    return calibrate_frames([scan], sets)


def calibrate_frames(frames: Sequence[Slice], sets: int | None = None) -> Calibration:
    """One calibration for the frames of a slice, of which at least one is not empty."""
    frames = [frame for frame in frames if not frame.empty]
    scan = _typical(frames)
    coils, height, width = scan.kspace.shape
    noise = noise_of(scan, bound_noise(scan.kspace, scan.mask))
    snr = mean_snr(scan.kspace, noise.plausible)
    report: dict[str, Any] = {}
    if scan.maps is not None or coils == 1:
        source = "none" if scan.maps is None else "given"
        maps = torch.ones_like(scan.kspace)[None] if scan.maps is None else scan.maps
        mixer, _ = find_mixer(
            noise.plausible, maps.transpose(0, 1).flatten(1, 2), snr, False
        )
    else:
        source = "estimated"
        region, side = _region(frames)
        if pooled := len(frames) > 1 and side < MIN_CALIBRATION:
            # Maps cannot be tried on one interleaved frame, which almost any maps fit.
            frames = [scan := _pooled(frames)]
            region, _ = _region(frames)
        blocks = _blocks(frames, region)
        mixer, back = find_mixer(
            noise.plausible, blocks.transpose(0, 1).flatten(1, 2), snr, True
        )
        # In these units, squares neither overflow nor underflow.
        scaled = mixer / float(blocks.abs().max())
        sigma = noise_level(scaled @ noise.plausible @ scaled.mH)
        rows, columns = (_widened(axis) for axis in region)
        samples = mix_coils(scaled, scan.kspace[:, rows, columns])
        trial = Trial(samples, scan.mask[rows, columns], sigma, (height, width))
        maps, report["map_misfit"] = find_maps(
            mix_coils(scaled, blocks), sigma, trial, back, (height, width), sets, pooled
        )
        report["calibration"] = [[axis.start, axis.stop] for axis in region]
    report |= {
        "noise": noise.source,
        "sigma": noise_level(noise.covariance),
        "coils": coils,
        "virtual_coils": len(mixer),
        "coil_maps": source,
        "sets": len(maps),
    }
    sigma = noise_level(mixer @ noise.covariance @ mixer.mH)
    return Calibration(mixer, sigma, maps, report)
