"""Noise, whitening, coil compression and coil maps for one slice."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from scipy.ndimage import binary_fill_holes
from torch import Tensor

from deepinv_dgec.physics.espirit import espirit_maps, orthonormalize
from deepinv_dgec.physics.noise_estimation import (
    estimate_noise_covariance,
    raise_to_centre,
)
from deepinv_dgec.physics.whitening import (
    mix_coils,
    sample_covariance,
    whitening_matrix,
)
from deepinv_dgec.scan.grids import resize_kspace
from deepinv_dgec.scan.inputs import Slice
from deepinv_dgec.scan.sampling import calibration_region
from deepinv_dgec.tensors import ifft2c, power

#: More coils than this are compressed to this many.
VIRTUAL_COILS = 12
#: Fewest fully sampled lines that coil maps are estimated from.
MIN_CALIBRATION = 7

# Map errors are not shaped like thermal noise, so whitening stops short of complete.
_RIDGE = 0.3
# Above this SNR (40 dB) map errors outweigh the noise, and whitening fades out.
_CLEAN = 1e4
# ESPIRiT's threshold for ordinary and for clean scans. The usual 0.02 misses a wrap in a
# narrow block.
_THRESHOLDS = 0.01, 0.004
# Least eigenvalue of a pixel that a set of maps covers.
_CROP = 0.9
# A second set is kept if it holds this much of the first one's energy, above the noise.
_WRAP = 1e-3
# A noise scan this many times louder than the data's own noise is in other units.
_TOO_LOUD = 5


@dataclass(frozen=True)
class Calibration:
    """What turns a slice into a problem with white noise and few coils.

    ``mixer`` ``[M, N]`` whitens and compresses, and ``sigma`` is the noise level after it.
    ``maps`` ``[S, N, H, W]`` belong to the scanner's own coils.
    """

    mixer: Tensor
    sigma: float
    maps: Tensor
    report: dict[str, Any]


def _level(covariance: Tensor) -> float:
    """Standard deviation per real channel, as an rms over the coils."""
    return math.sqrt(max(float(covariance.diagonal().real.mean()), 0) / 2)


def _snr(kspace: Tensor, covariance: Tensor) -> float:
    """Mean power of a sample over that of its noise, at most 120 dB."""
    peak = float(kspace.abs().max())
    signal = float(power(kspace / peak).mean())
    return signal / max(2 * (_level(covariance) / peak) ** 2, 1e-12 * signal)


def _estimate_noise(scan: Slice) -> Tensor:
    return estimate_noise_covariance(scan.kspace[None], scan.mask[None])[0]


def _noise(scan: Slice) -> tuple[Tensor, str]:
    """The noise covariance and where it came from."""
    white = torch.eye(len(scan.kspace), dtype=torch.complex128, device=scan.mask.device)
    if scan.covariance is not None:
        covariance, source = scan.covariance, "given"
    elif scan.sigma is not None:
        covariance, source = white, "given"
    else:
        covariance, source = _estimate_noise(scan), "estimated"
    if scan.sigma is not None:
        covariance = covariance * (scan.sigma / _level(covariance)) ** 2
    return covariance, source


def _lower_to_data(covariance: Tensor, scan: Slice, block: Tensor) -> Tensor:
    """Scale a noise scan's covariance down if the data cannot hold that much noise."""
    most = _level(raise_to_centre(_estimate_noise(scan), block))
    if 0 < _TOO_LOUD * most < _level(covariance):
        return covariance * (most / _level(covariance)) ** 2
    return covariance


def _mixer(covariance: Tensor, signal: Tensor, snr: float) -> tuple[Tensor, Tensor]:
    """A matrix of norm 1 that whitens and compresses, and its way back to the coils."""
    whitener = torch.eye(len(covariance)).to(covariance)
    if _level(covariance) > 0:
        whitener = whitening_matrix(covariance, _RIDGE + snr / _CLEAN)
    whitener = whitener / torch.linalg.matrix_norm(whitener, 2)
    strongest = torch.linalg.eigh(sample_covariance(mix_coils(whitener, signal)))[1]
    strongest = strongest.flip(1)[:, :VIRTUAL_COILS]
    mixer, back = strongest.mH @ whitener, torch.linalg.pinv(whitener) @ strongest
    # Eigenvectors come with any phase, which must not leak into the image.
    phase = back.gather(0, back.abs().argmax(0, keepdim=True)).sgn()
    return mixer * phase.T, back * phase.conj()


def _estimate_maps(
    block: Tensor, size: tuple[int, int], sigma: float, snr: float, sets: int | None
) -> tuple[Tensor, Tensor]:
    """Maps ``[S, M, H, W]`` of whitened coils, and the pixels ``[S, H, W]`` that each covers."""
    peak = float(block.abs().max())
    block, sigma = block / peak, sigma / peak
    threshold = _THRESHOLDS[snr > _CLEAN]
    maps, eigenvalues = espirit_maps(
        block, size, n_sets=sets or 2, threshold=threshold, sigma=sigma
    )
    support = eigenvalues > _CROP

    # Judge the maps on the block's own blurred coil images, tapered against ringing.
    rows, columns = (torch.hann_window(n + 1)[1:].to(block) for n in block.shape[1:])
    taper = rows[:, None] * columns
    images = ifft2c(resize_kspace(block * taper, size))
    energy = power(images).sum(0)
    covered = (support[0] | (energy > 0.04 * energy.max())).cpu().numpy()
    support[0] = torch.from_numpy(binary_fill_holes(covered))  # dim anatomy is no hole
    if sets is None:
        first, second = (power((maps.conj() * images).sum(1)) * support).sum((1, 2))
        noise = 2 * sigma**2 * len(block) * power(taper).sum()
        if second < _WRAP * first + noise:
            maps, _ = espirit_maps(block, size, threshold=threshold, sigma=sigma)
    return maps, support[: len(maps)]


def calibrate(scan: Slice, sets: int | None = None) -> Calibration:
    """Estimate whatever a non-empty slice was not given. ``sets=None`` detects a wrap."""
    coils, height, width = scan.kspace.shape
    stated, source = _noise(scan)
    covariance = stated
    report: dict[str, Any] = {}
    given = scan.maps
    if given is None and coils == 1:
        given = torch.ones_like(scan.kspace)[None]
    if given is not None:
        signal = given.transpose(0, 1).flatten(1, 2)
    else:
        region = calibration_region(scan.kspace, scan.mask)
        signal = scan.kspace[(slice(None), *region)]
        if min(signal.shape[1:]) < MIN_CALIBRATION:
            raise ValueError(
                f"The fully sampled centre of k-space is {signal.shape[1]}x{signal.shape[2]}, "
                f"and coil maps need at least {MIN_CALIBRATION} lines each way. Pass "
                "coil_maps from a separate calibration scan."
            )
        report["calibration"] = [[axis.start, axis.stop] for axis in region]
        # Apodised edges and noise scans in other units read low, and maps fitted to
        # noise give an aliased image.
        covariance = raise_to_centre(covariance, signal)
        if scan.covariance is not None and scan.sigma is None:
            covariance = _lower_to_data(covariance, scan, signal)
    snr = _snr(scan.kspace, covariance)
    mixer, back = _mixer(covariance, signal, snr)
    maps = given
    if maps is None:
        sigma = _level(mixer @ covariance @ mixer.mH)
        maps, support = _estimate_maps(
            mix_coils(mixer, signal), (height, width), sigma, snr, sets
        )
        # Unit norm in the scanner's coils gives the image their root-sum-of-squares shading.
        maps = orthonormalize(mix_coils(back, maps)) * support[:, None]
    if scan.sigma is not None:  # The caller's own figure is what the model is told.
        covariance = stated
    if covariance is not stated:
        source += ", raised" if _level(covariance) > _level(stated) else ", lowered"
    report |= {
        "noise": source,
        "sigma": _level(covariance),
        "coils": coils,
        "virtual_coils": len(mixer),
        "coil_maps": "given"
        if scan.maps is not None
        else "estimated"
        if coils > 1
        else "none",
        "sets": len(maps),
    }
    return Calibration(mixer, _level(mixer @ covariance @ mixer.mH), maps, report)


def calibrate_frames(frames: Sequence[Slice], sets: int | None = None) -> Calibration:
    """One calibration for the frames of a slice, of which at least one is not empty."""
    frames = [frame for frame in frames if not frame.empty]
    widths = [min(f.mask[calibration_region(f.kspace, f.mask)].shape) for f in frames]
    widest = [
        f for f, width in zip(frames, widths, strict=True) if width == max(widths)
    ]
    widest.sort(key=lambda frame: float(frame.kspace.abs().max()))
    typical = widest[(len(widest) - 1) // 2]
    if max(widths) >= MIN_CALIBRATION or typical.maps is not None:
        return calibrate(typical, sets)
    counts = sum(frame.mask.int() for frame in frames)
    mean = sum(frame.kspace for frame in frames) / counts.clamp(min=1)
    pooled = replace(typical, kspace=mean, mask=counts > 0)
    return calibrate(replace(pooled, covariance=_noise(typical)[0]), sets)
