"""Noise, corrections, whitening, coil compression and coil maps for a non-Cartesian slice, or for its frames."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from deepinv_dgec.physics.centre import Centre
from deepinv_dgec.physics.disagreement import (
    disagreement,
    doubt_about,
    require_agreement,
)
from deepinv_dgec.physics.noise_estimation import NoiseBound, evenly_spaced
from deepinv_dgec.physics.nufft import Trajectory
from deepinv_dgec.physics.readout_noise import (
    lowered,
    readout_covariance,
    residual_level,
)
from deepinv_dgec.physics.whitening import mix_coils, noise_level
from deepinv_dgec.scan.calibration import Calibration
from deepinv_dgec.scan.inputs import Slice
from deepinv_dgec.scan.maps import CoarseMaps
from deepinv_dgec.scan.mixing import find_mixer, mean_snr, mixer_for_maps
from deepinv_dgec.scan.noise import noise_of
from deepinv_dgec.scan.noncartesian.agreement import (
    doubt_about_half_spokes,
    doubt_about_misfit,
    require_central_peak,
)
from deepinv_dgec.scan.noncartesian.corrections import Corrections
from deepinv_dgec.scan.noncartesian.field_of_view import doubt_about_anatomy
from deepinv_dgec.scan.noncartesian.inputs import traced
from deepinv_dgec.scan.noncartesian.joint_maps import (
    RADIUS,
    central_samples,
    doubt_about_maps,
    joint_maps,
    outer_samples,
    require_unfoldable,
)
from deepinv_dgec.tensors import peak, power

#: Frames are pooled until they cover this share of the cells that the maps come from, or are this many.
_ENOUGH, _MOST_FRAMES = 0.6, 24
#: What the maps cannot model acts like noise. Its level is this share of that near the centre, where signal is strong.
_MISFIT_SHARE = 0.4


def _brightest(frames: Sequence[Slice]) -> int:
    """The index of a bright frame, without reading all of them."""
    if len(frames) == 1:
        return 0
    peaks = {
        i: float(f.kspace.abs().max())
        for i in evenly_spaced(len(frames))
        if not (f := frames[i]).empty
    }
    return (
        max(peaks, key=peaks.__getitem__)
        if peaks
        else next(i for i, f in enumerate(frames) if not f.empty)
    )


def _middle(frame: Slice) -> Tensor:
    """Each coil's mean sample next to the centre."""
    radii = traced(frame).points.norm(dim=-1)[frame.mask]
    return (
        frame.kspace[:, frame.mask][:, radii < radii.min() + 0.5]
        .to(torch.complex128)
        .mean(1)
    )


def _pooled(frames: Sequence[Slice], first: Slice, index: int) -> Slice:
    """A frame with the shots of as few neighbours as the maps need, each turned to its phase."""
    scan = first
    for other in sorted(range(len(frames)), key=lambda i: abs(i - index))[
        1:_MOST_FRAMES
    ]:
        if traced(scan).coverage_within(RADIUS) > _ENOUGH:
            break
        frame = frames[other]
        if frame.empty or (
            frame.mask.equal(first.mask)
            and traced(frame).points.equal(traced(first).points)
        ):
            continue
        turn = torch.exp(1j * _middle(frame).vdot(_middle(first)).angle())
        mask, points = (
            torch.cat([scan.mask, frame.mask]),
            torch.cat([traced(scan).points, traced(frame).points]),
        )
        kspace = torch.cat([scan.kspace, turn * frame.kspace], 1)
        scan = replace(
            scan,
            kspace=kspace,
            mask=mask,
            trajectory=Trajectory(points, mask, traced(scan).size),
        )
    return scan


def _even_snr(scan: Slice, covariance: Tensor) -> float:
    """The mean SNR of a Cartesian scan of the same image. Some of the shots tell it."""
    trajectory, step = traced(scan), math.ceil(len(scan.mask) / 64)
    weighted = scan.kspace[:, ::step] * trajectory.weights[::step].sqrt()
    return (
        mean_snr(weighted, covariance) * scan.mask.numel() / math.prod(trajectory.size)
    )


def _estimate(
    scan: Slice, covariance: Tensor
) -> tuple[Tensor, CoarseMaps, float, str | None]:
    """The mixer, the maps, the factor by which their misfit exceeds the noise level, and any doubt about them."""
    centre, samples = central_samples(scan.kspace, traced(scan))
    require_unfoldable(centre)
    mixer, back = find_mixer(covariance, samples, _even_snr(scan, covariance), True)
    # In these units, squares neither overflow nor underflow.
    scaled = mixer / float(peak(samples[None]))
    sigma = noise_level(scaled @ covariance @ scaled.mH)
    samples = mix_coils(scaled, samples)
    maps, misfit = joint_maps(samples, centre, sigma, traced(scan).size)
    signal = float(power(outer_samples(samples, centre)).mean())
    coarse = CoarseMaps(mix_coils(back, maps[None]), torch.ones_like(maps.real[:1]))
    return (
        mixer,
        coarse,
        _MISFIT_SHARE * misfit / sigma if sigma else 0,
        doubt_about_maps(centre, len(mixer))
        or doubt_about_misfit(misfit, signal, sigma),
    )


def calibrate_traced(frames: Sequence[Slice], sets: int | None = None) -> Calibration:
    """One calibration for the frames of a slice, of which at least one is not empty."""
    if sets == 2:
        raise ValueError(
            "A non-Cartesian scan does not wrap, and has one set of maps. Leave out sets."
        )
    frame = frames[index := _brightest(frames)]
    scan = _pooled(frames, frame, index)
    require_central_peak(scan)
    bound = readout_covariance(scan.kspace, traced(scan))
    corrections = Corrections.find(scan, noise_level(bound))
    # Frames may differ in contrast, so only the shots of one must agree.
    scan, alone = (
        corrections.mend(scan),
        corrections.mend(frame) if scan is not frame else None,
    )
    centre = Centre.of((alone or scan).kspace, traced(alone or scan))
    share = disagreement(centre, noise_level(bound))
    require_agreement(share)
    doubt = doubt_about(share) or doubt_about_half_spokes(
        centre, traced(scan), noise_level(bound), corrections.skipped
    )
    if scan.maps is not None:
        doubt = doubt or doubt_about_anatomy(
            scan.kspace, traced(scan), noise_level(bound)
        )
    bound = lowered(bound, residual_level(centre))
    noise = noise_of(scan, NoiseBound(bound, False))

    (height, width), maps, coarse = corrections.size, scan.maps, None
    if maps is not None or len(scan.kspace) == 1:
        source = "none" if maps is None else "given"
        maps = scan.kspace.new_ones(1, 1, height, width) if maps is None else maps
        snr = _even_snr(scan, noise.plausible)
        mixer = mixer_for_maps(noise.plausible, maps, snr)
    else:
        mixer, coarse, excess, doubtful_maps = _estimate(scan, noise.plausible)
        source, maps, doubt = (
            "estimated",
            coarse.at((height, width)),
            doubt or doubtful_maps,
        )
        if noise.source == "estimated" and excess > 1:
            noise = noise_of(scan, NoiseBound(bound * excess**2, False))
    found = Calibration.of(mixer, maps, noise, source, coarse)
    gain = corrections.gain(traced(frame).size)
    return replace(
        found,
        sigma=gain * found.sigma,
        report=found.report | {"disagreement": share} | corrections.report(),
        correct=corrections,
        doubt=doubt,
        gain=gain,
    )
