"""One calibrated slice: pose it to a model, and turn the answer into the user's image."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch
from deepinv.physics import MRI, GaussianNoise, LinearPhysics, MultiCoilMRI
from torch import Tensor

from deepinv_dgec.optim import DGEC
from deepinv_dgec.physics.coils import root_sum_of_squares
from deepinv_dgec.physics.espirit import orthonormalize
from deepinv_dgec.physics.multiset import MultiSetMRI
from deepinv_dgec.physics.whitening import mix_coils
from deepinv_dgec.scan.calibration import Calibration
from deepinv_dgec.scan.grids import resample, resize_kspace
from deepinv_dgec.scan.inputs import Slice
from deepinv_dgec.scan.sampling import resolved_size
from deepinv_dgec.tensors import fft2c, ifft2c, to_channels, to_complex

Model = Callable[[Tensor, LinearPhysics], Tensor]


def pose(
    kspace: Tensor, mask: Tensor, maps: Tensor, sigma: Tensor
) -> tuple[Tensor, LinearPhysics]:
    """deepinv's data and the plainest physics for a whitened batch with maps ``[B,S,M,H,W]``."""
    y = to_channels(kspace[:, None])
    options = {
        "mask": mask[:, None].float(),
        "noise_model": GaussianNoise(sigma.to(y)),
        "device": y.device,
    }
    if maps.shape[1] > 1:
        return y, MultiSetMRI(coil_maps=maps, **options)
    if maps.shape[2] == 1 and (maps == 1).all():
        return y[:, :, 0], MRI(**options)
    return y, MultiCoilMRI(coil_maps=maps[:, 0], **options)


def _run(
    model: Model, y: Tensor, physics: LinearPhysics
) -> tuple[Tensor, Tensor, dict[str, Any]]:
    """One slice's complex images ``[S, H, W]``, their error ``[H, W]`` and the model's notes."""
    if isinstance(model, DGEC):
        solution = model.solve(y, physics)
        notes = {"iterations": solution.iterations[0], "note": solution.notes[0]}
        return (
            to_complex(solution.image)[0],
            root_sum_of_squares(solution.error[0]),
            notes,
        )
    x, expected = model(y, physics), physics.A_adjoint(y).shape
    if not isinstance(x, Tensor) or x.shape != expected or not x.isfinite().all():
        raise ValueError(
            f"model(y, physics) must return a finite tensor of shape {tuple(expected)}, with "
            "real and imaginary channels. To run any other model, use prepare()."
        )
    notes = {"iterations": None, "note": "This model does not predict its error."}
    return to_complex(x)[0], torch.full_like(x[0, 0], math.nan), notes


def solve_slice(
    scan: Slice, calibration: Calibration, model: Model, refill: bool
) -> tuple[Tensor, Tensor, dict[str, Any]]:
    """The image ``[H, W]``, its predicted error and the model's notes."""
    full = size = scan.mask.shape[0], scan.mask.shape[1]
    maps = calibration.maps
    if scan.maps is None:
        # Extrapolating into zero padding costs time and quality, and invents detail.
        size = resolved_size(scan.mask)
        maps = maps if size == full else orthonormalize(resample(maps, size))
    kspace, mask = resize_kspace(scan.kspace, size), resize_kspace(scan.mask, size)
    white, white_maps = (mix_coils(calibration.mixer, x) for x in (kspace, maps))
    # DGEC takes any scale, but other models expect images that peak near 1.
    scale = float(
        root_sum_of_squares(ifft2c(white)).max()
        / root_sum_of_squares(white_maps[0]).max()
    )
    sigma = torch.tensor([calibration.sigma / scale])
    images, error, notes = _run(
        model, *pose(white[None] / scale, mask[None], white_maps[None], sigma)
    )
    images = images * scale
    if (
        scan.maps is not None
    ):  # The caller's maps define the image, whatever their norm.
        return (
            torch.polar(root_sum_of_squares(images), images[0].angle()),
            error * scale,
            notes,
        )

    predicted = fft2c((maps * images[:, None]).sum(0))
    if refill:
        predicted = torch.where(mask, kspace, predicted)
        # The measured samples bring their noise back.
        noise = calibration.report["sigma"] / scale
        error = (error.square() + 2 * noise**2 * mask.float().mean()).sqrt()
    coils = ifft2c(resize_kspace(predicted, full))
    phase = (calibration.maps[0].conj() * coils).sum(0).angle()
    error = resample(error, full) * scale * math.sqrt(math.prod(size) / math.prod(full))
    return torch.polar(root_sum_of_squares(coils), phase), error, notes
