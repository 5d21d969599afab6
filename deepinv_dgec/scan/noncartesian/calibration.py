"""Noise, whitening, coil compression and coil maps for a non-Cartesian slice, or for its frames."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from deepinv_dgec.physics.espirit import espirit_maps
from deepinv_dgec.physics.noise_estimation import NoiseBound
from deepinv_dgec.physics.nufft import Trajectory
from deepinv_dgec.physics.readout_noise import readout_covariance
from deepinv_dgec.physics.whitening import noise_level
from deepinv_dgec.scan.calibration import Calibration
from deepinv_dgec.scan.inputs import Slice
from deepinv_dgec.scan.mixing import find_mixer, mean_snr
from deepinv_dgec.scan.noise import noise_of
from deepinv_dgec.tensors import fft2c


def calibrate_traced(frames: Sequence[Slice], sets: int | None = None) -> Calibration:
    """One calibration for the frames of a slice, of which at least one is not empty."""
    frames = [frame for frame in frames if not frame.empty]
    scan = frames[0]
    assert scan.trajectory is not None
    kspace = torch.cat([f.kspace for f in frames], 1)
    points = torch.cat([f.trajectory.points for f in frames if f.trajectory])
    pooled = Trajectory(
        points, torch.cat([f.mask for f in frames]), scan.trajectory.size
    )
    noise = noise_of(scan, NoiseBound(readout_covariance(kspace, pooled), False))
    mixer, _ = find_mixer(
        noise.plausible, kspace, mean_snr(kspace, noise.plausible), True
    )
    maps, source = scan.maps, "given"
    if maps is None and len(kspace) == 1:
        maps, source = kspace.new_ones(1, 1, *pooled.size), "none"
    elif maps is None:
        centre = Trajectory(points, pooled.mask & (points.abs() < 12).all(-1), (24, 24))
        height, width = pooled.size
        maps, source = (
            espirit_maps(fft2c(centre.grid(kspace)), (height, width))[0],
            "estimated",
        )
    report = {
        "noise": noise.source,
        "sigma": noise_level(noise.covariance),
        "coils": len(kspace),
        "virtual_coils": len(mixer),
        "coil_maps": source,
        "sets": len(maps),
    }
    return Calibration(
        mixer, noise_level(mixer @ noise.covariance @ mixer.mH), maps, report
    )
