"""Noise, whitening, coil compression and coil maps for one slice, or for its frames."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from deepinv_dgec.io.fourier import crop
from deepinv_dgec.physics.noise_estimation import NoiseBound, bound_noise
from deepinv_dgec.physics.whitening import (
    mix_coils,
    noise_level,
    principal_coils,
)
from deepinv_dgec.scan.ghosts import without_ghosts
from deepinv_dgec.scan.inputs import Slice
from deepinv_dgec.scan.maps import CoarseMaps, find_maps
from deepinv_dgec.scan.mixing import find_mixer, mean_snr, mixer_for_maps
from deepinv_dgec.scan.noise import Noise, noise_of
from deepinv_dgec.scan.sampling import CALIBRATION_SIZE
from deepinv_dgec.scan.series import Region, Survey, sides, widened
from deepinv_dgec.scan.trial import TRIAL_SIZE, Trial
from deepinv_dgec.wording import option

#: Fewest fully sampled lines that coil maps are estimated from.
MIN_CALIBRATION = 7
# Frames that all hold the first number of central lines gain nothing from each other's, and a frame with the second
# number is a calibration scan.
_AMPLE, _REFERENCE = 12, 16
# Frames are related if one image explains this share of their energy.
_RELATED = 0.6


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
    #: What estimated maps were interpolated from.
    coarse: CoarseMaps | None = None
    #: The factor by which ``correct`` scales k-space, and so its noise.
    gain: float = 1.0

    @classmethod
    def of(
        cls,
        mixer: Tensor,
        maps: Tensor,
        noise: Noise,
        source: str,
        coarse: CoarseMaps | None,
    ) -> Calibration:
        """The calibration with what every report holds. ``source`` says where the maps came from."""
        report = {
            "noise": noise.source,
            "sigma": noise_level(noise.covariance),
            "coils": maps.shape[1],
            "virtual_coils": len(mixer),
            "coil_maps": source,
            "sets": len(maps),
        }
        sigma = noise_level(mixer @ noise.covariance @ mixer.mH)
        return cls(mixer, sigma, maps, report, coarse=coarse)


def calibrate(scan: Slice, sets: int | None = None) -> Calibration:
    """Estimate whatever a non-empty slice was not given. ``sets=None`` detects a wrap."""
    return calibrate_frames([scan], sets)


def calibrate_frames(
    frames: Sequence[Slice],
    sets: int | None = None,
    *,
    maps: Tensor | None = None,
    bound: NoiseBound | None = None,
) -> Calibration:
    """
    One calibration for the frames of a slice, of which at least one is not empty.

    ``maps`` and the ``bound`` on the noise may come from elsewhere, as from the whole of a volume.
    """
    survey = Survey(frames)
    scan = survey.typical()
    coils, height, width = scan.kspace.shape
    noise = noise_of(scan, bound or bound_noise(scan.kspace, scan.mask))
    snr = mean_snr(scan.kspace, noise.plausible)
    maps, coarse = scan.maps if maps is None else maps, None
    report: dict[str, Any] = {}
    if maps is not None or coils == 1:
        source = "none" if maps is None else "given"
        maps = torch.ones_like(scan.kspace)[None] if maps is None else maps
        mixer = mixer_for_maps(noise.plausible, maps, snr)
    else:
        source = "estimated"
        mixer, coarse, report = _estimate(survey, scan, noise.plausible, snr, sets)
        maps = coarse.at((height, width))
    found = Calibration.of(mixer, maps, noise, source, coarse)
    return replace(found, report=report | found.report)


def _related(blocks: Tensor) -> bool:
    """Whether frames are alike enough to fill in each other's missing lines."""
    energies = principal_coils(blocks)[0]
    return bool(energies[0] > _RELATED * energies.sum())


def _regions(survey: Survey) -> tuple[Region, bool]:
    """Where to calibrate, and whether the frames fill that only together."""
    region, pooled = survey.common_region(), False
    if len(survey) > 1 and (lines := min(sides(region))) < _AMPLE:
        widest, joint = survey.widest_region(), survey.pooled_region()
        if lines < MIN_CALIBRATION and min(sides(widest)) >= _REFERENCE:
            region = widest
        elif min(sides(joint)) > lines and (
            lines < MIN_CALIBRATION or _related(survey.blocks(region))
        ):
            region, pooled = joint, True
    height, width = sides(region)
    if min(height, width) < MIN_CALIBRATION:
        raise ValueError(
            f"The fully sampled centre of k-space is {height}x{width}{', over all frames' * (len(survey) > 1)}, and "
            f"coil maps need at least {MIN_CALIBRATION} lines each way. Pass {option('coil_maps')} from a "
            "separate calibration scan."
        )
    return region, pooled


def _estimate(
    survey: Survey, scan: Slice, covariance: Tensor, snr: float, sets: int | None
) -> tuple[Tensor, CoarseMaps, dict[str, Any]]:
    """The mixer, the maps and their report. ``scan`` is a typical frame."""
    size = scan.mask.shape[0], scan.mask.shape[1]
    region, pooled = _regions(survey)
    if pooled:
        blocks, masks = survey.centres(region)
        signal = blocks.transpose(0, 1)[:, None, masks]
    else:
        blocks = survey.blocks(region)
        signal = blocks.transpose(0, 1).flatten(1, 2)
    mixer, back = find_mixer(covariance, signal, snr, True)
    # In these units, squares neither overflow nor underflow.
    scaled = mixer / float(blocks.abs().max())
    sigma, blocks = (
        noise_level(scaled @ covariance @ scaled.mH),
        mix_coils(scaled, blocks),
    )
    if pooled:
        # Maps cannot be tried on one interleaved frame, which almost any maps fit.
        blocks, sigma = without_ghosts(blocks, masks, sigma, size)
        trial = Trial(blocks[0] * masks.any(0), masks.any(0), sigma, size)
        blocks = crop(blocks, [CALIBRATION_SIZE] * 2)
    else:
        rows, columns = widened(region, TRIAL_SIZE)
        samples = mix_coils(scaled, scan.kspace[:, rows, columns])
        trial = Trial(samples, scan.mask[rows, columns], sigma, size)
    maps, misfit = find_maps(blocks, sigma, trial, back, size, sets, pooled)
    ranges = [[axis.start, axis.stop] for axis in region]
    return mixer, maps, {"map_misfit": misfit, "calibration": ranges}
