"""The two entry points: :func:`prepare` and :func:`reconstruct`."""

from __future__ import annotations

import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from deepinv.physics import LinearPhysics
from torch import Tensor
from torch.nn.functional import pad

from deepinv_dgec.optim import DGEC
from deepinv_dgec.physics.whitening import mix_coils
from deepinv_dgec.scan.calibration import (
    VIRTUAL_COILS,
    Calibration,
    calibrate,
    calibrate_frames,
)
from deepinv_dgec.scan.inputs import Array, Scan, Slice
from deepinv_dgec.scan.sampling import acquired_range
from deepinv_dgec.scan.solve import Model, pose, solve_slice


@dataclass(frozen=True)
class Reconstruction:
    r"""
    The result of :func:`~deepinv_dgec.reconstruct`, on the device of its input.

    :param torch.Tensor image: complex64 ``[H, W]`` or ``[slices, H, W]``, in the data's units.
    :param torch.Tensor error: float32 of the same shape, the predicted rms error per pixel.
        NaN for a slice where it cannot be trusted.
    :param list[dict] report: per slice, what was estimated, ready for JSON.
    """

    image: Tensor
    error: Tensor
    report: list[dict[str, Any]]


def _calibrated(
    scan: Scan, share_maps: bool, sets: int | None
) -> Iterator[tuple[Slice, Calibration | None]]:
    """Every slice with its calibration, which an empty slice does not have."""
    if sets not in (None, 1, 2):
        raise ValueError(f"sets must be 1, 2 or None (detect a wrap), got {sets!r}.")
    shared = None
    if share_maps and max(scan.peaks) > 0:
        if scan.maps is not None and len(scan.maps) > 1:
            raise ValueError(
                "share_maps=True takes one set of coil_maps, not one per slice."
            )
        shared = calibrate_frames([scan[i] for i in range(len(scan))], sets)
    for index in range(len(scan)):
        try:
            current = scan[index]
            calibration = None if current.empty else shared or calibrate(current, sets)
        except ValueError as error:
            if len(scan) == 1:
                raise
            raise ValueError(f"Slice {index}: {error}") from error
        yield current, calibration


def prepare(
    kspace: Array,
    *,
    mask: Array | None = None,
    coil_maps: Array | None = None,
    sigma: float | Array | None = None,
    noise: Array | None = None,
    device: str | torch.device | None = None,
    share_maps: bool = False,
    sets: int | None = None,
    check_layout: bool = True,
) -> tuple[Tensor, LinearPhysics]:
    r"""
    Turn raw k-space into data and physics for any deepinv reconstructor.

    The arguments are those of :func:`reconstruct`, except that ``device`` defaults to
    that of ``kspace``. Data and maps are whitened and compressed alike, so a solution of
    the returned problem has the scan's own units and shading.

    :return: ``(y, physics)``, batched over the slices. The physics is deepinv's ``MRI`` for
        one coil, its ``MultiCoilMRI`` for one set of maps, and
        :class:`~deepinv_dgec.physics.MultiSetMRI` if the field of view wraps; pass
        ``sets=1`` for a reconstructor that handles only two-channel images.

    |sep|

    :Examples:

        >>> from deepinv.utils.phantoms import generate_shepp_logan
        >>> from deepinv_dgec.physics import biot_savart_maps
        >>> from deepinv_dgec.tensors import fft2c
        >>> kspace = fft2c(biot_savart_maps(4, (64, 64))[0] * generate_shepp_logan(64))
        >>> y, physics = prepare(kspace, sets=1)
        >>> y.shape, type(physics).__name__
        (torch.Size([1, 2, 4, 64, 64]), 'MultiCoilMRI')
    """
    device = torch.device(device or _home(kspace))
    scan = Scan(kspace, mask, coil_maps, sigma, noise, device, check_layout)
    batch, coils, height, width = scan.kspace.shape
    data = torch.zeros(
        batch,
        min(coils, VIRTUAL_COILS),
        height,
        width,
        dtype=torch.complex64,
        device=device,
    )
    # An empty slice gets a problem whose answer is zero: all of its samples, one coil.
    masks = torch.ones(batch, height, width, dtype=torch.bool, device=device)
    maps = torch.zeros_like(data[:, None])
    maps[:, 0, 0] = 1
    sigmas = torch.zeros(batch)
    for i, (current, calibration) in enumerate(_calibrated(scan, share_maps, sets)):
        if calibration is None:
            continue
        count = len(calibration.maps)
        if count > maps.shape[1]:
            maps = pad(maps, (0, 0) * 3 + (0, count - maps.shape[1]))
        kept = len(calibration.mixer)
        data[i, :kept] = mix_coils(calibration.mixer, current.kspace)
        maps[i, :count, :kept] = mix_coils(calibration.mixer, calibration.maps)
        masks[i], sigmas[i] = current.mask, calibration.sigma
    return pose(data, masks, maps, sigmas)


def estimate_maps(
    kspace: Array,
    *,
    noise: Array | None = None,
    device: str | torch.device | None = None,
    check_layout: bool = True,
) -> Tensor:
    r"""
    Estimate one slice's coil maps from a separate calibration scan.

    The arguments are those of :func:`~deepinv_dgec.prepare`. ``kspace`` is
    ``[coils, H, W]``, zero-padded to the size of the scan that the maps are for.

    :return: ``[1, sets, coils, H, W]``, to pass as ``coil_maps``.
    """
    device = torch.device(device or _home(kspace))
    scan = Scan(kspace, None, None, None, noise, device, check_layout)
    if len(scan) > 1 or scan[0].empty:
        raise ValueError("Pass one slice of calibration data that is not all zero.")
    return calibrate(scan[0]).maps[None]


def _home(kspace: Array) -> torch.device:
    return kspace.device if isinstance(kspace, Tensor) else torch.device("cpu")


@torch.no_grad()
def reconstruct(
    kspace: Array,
    *,
    mask: Array | None = None,
    coil_maps: Array | None = None,
    sigma: float | Array | None = None,
    noise: Array | None = None,
    model: Model | None = None,
    device: str | torch.device | None = None,
    share_maps: bool = False,
    sets: int | None = None,
    refill: bool = True,
    check_layout: bool = True,
) -> Reconstruction:
    r"""
    Reconstruct Cartesian k-space, estimating whatever is not given.

    Slices are handled one at a time, and each comes out as it would on its own.

    :param kspace: complex array or tensor, ``[H, W]``, ``[coils, H, W]`` or
        ``[slices, coils, H, W]``, with DC in the centre and zeros where nothing was sampled.
    :param mask: zeros and ones, ``(W,)``, ``(H, 1)``, ``(H, W)``, ``(slices, H, W)`` or
        deepinv's ``(slices, 2, H, W)``. Samples outside it are ignored.
    :param coil_maps: ``[coils, H, W]``, ``[slices, coils, H, W]`` or
        ``[slices, sets, coils, H, W]``, of any norm.
    :param sigma: noise level per real channel, one number or one per slice. On its own it
        declares the noise white; with ``noise`` it sets the level only.
    :param noise: noise samples ``[coils, n]``, or their covariance :math:`\mathbb{E}[ww^H]`.
    :param model: any deepinv reconstructor, by default :class:`~deepinv_dgec.DGEC`.
    :param device: where to compute, and where ``model`` is moved. By default the model's
        own device, or else a GPU if there is one.
    :param bool share_maps: the leading axis holds echoes or repetitions of one slice. They
        share one calibration, so their phase differences survive.
    :param int sets: sets of maps to estimate. By default 2 if the field of view wraps, else 1.
    :param bool refill: keep the measured samples, noise included, and let the model fill
        in only the others. ``False``, or given ``coil_maps``, returns the model's own,
        denoised image.
    :param bool check_layout: refuse an array that looks like coil images, or has its coils
        last or DC in the corner.
    :raises ValueError: for input that would not give a right image, with the remedy.

    |sep|

    :Examples:

        >>> from deepinv.utils.phantoms import generate_shepp_logan
        >>> from deepinv_dgec.physics import biot_savart_maps
        >>> from deepinv_dgec.scan import undersample
        >>> from deepinv_dgec.tensors import fft2c
        >>> kspace = fft2c(biot_savart_maps(4, (64, 64))[0] * generate_shepp_logan(64))
        >>> result = reconstruct(undersample(kspace, 2))
        >>> result.image.shape, result.report[0]["acceleration"]
        (torch.Size([64, 64]), 2.0)
    """
    device = _device(device, model, kspace)
    scan = Scan(kspace, mask, coil_maps, sigma, noise, device, check_layout)
    model = DGEC() if model is None else model
    if isinstance(model, torch.nn.Module):
        model.to(device)
    shape = len(scan), *scan.kspace.shape[-2:]
    image = torch.zeros(shape, dtype=torch.complex64, device=_home(kspace))
    error, reports = torch.zeros_like(image.real), []
    start = time.perf_counter()
    for i, (current, calibration) in enumerate(_calibrated(scan, share_maps, sets)):
        report: dict[str, Any] = {"note": "The slice is all zero."}
        if calibration is not None:
            image[i], error[i], notes = solve_slice(current, calibration, model, refill)
            sampling = {
                "acceleration": current.mask.numel() / int(current.mask.sum()),
                "acquired": acquired_range(current.mask),
                "spikes": current.spikes,
            }
            report = sampling | calibration.report | notes
        now = time.perf_counter()
        reports.append(report | {"seconds": now - start})
        start = now
    if len(kspace.shape) < 4:
        return Reconstruction(image[0], error[0], reports)
    return Reconstruction(image, error, reports)


def _device(
    device: str | torch.device | None, model: Model | None, kspace: Array
) -> torch.device:
    if device is not None:
        return torch.device(device)
    if isinstance(model, torch.nn.Module):
        for parameter in model.parameters():
            return parameter.device
    if _home(kspace).type == "cpu" and torch.cuda.is_available():
        return torch.device("cuda")
    return _home(kspace)
