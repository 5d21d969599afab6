"""The two entry points: :func:`prepare` and :func:`reconstruct`."""

from __future__ import annotations

import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import torch
from deepinv.physics import LinearPhysics
from torch import Tensor

from deepinv_dgec.io.raw import RawScan
from deepinv_dgec.optim import DGEC
from deepinv_dgec.scan.arguments import Arguments
from deepinv_dgec.scan.calibration import calibrate
from deepinv_dgec.scan.inputs import Array, Scan
from deepinv_dgec.scan.kept_maps import KeptMaps
from deepinv_dgec.scan.posing import Coiled, pose, pose_series
from deepinv_dgec.scan.slices import in_slice
from deepinv_dgec.scan.solve import Model, solve_frames
from deepinv_dgec.tensors import full_precision


@dataclass(frozen=True)
class Reconstruction:
    r"""
    The result of :func:`~deepinv_dgec.reconstruct`, on the device of its input.

    :param torch.Tensor image: complex64 ``[H, W]`` or ``[slices, H, W]``, in the data's units. With ``axes``,
        it has those of the k-space, less the coils. A file with several frames gives ``[slices, frames, H, W]``, or
        ``[slices, echoes, frames, H, W]`` if it has both.
    :param torch.Tensor error: float32 of the same shape, the predicted rms error per pixel.
        NaN for a slice where it cannot be trusted.
    :param list[dict] report: per image, what was estimated, ready for JSON.
    """

    image: Tensor
    error: Tensor
    report: list[dict[str, Any]]
    _maps: KeptMaps | None = field(default=None, repr=False, compare=False)

    @cached_property
    def coil_maps(self) -> Tensor | None:
        """
        The maps that were used, as complex64 ``[slices, sets, coils, H, W]`` in the scanner's coils.

        They can be passed back as ``coil_maps``. A set that a slice does not use is zero, and so are the maps of an
        empty slice. They take memory only once they are asked for.
        """
        return (
            None if self._maps is None else self._maps.gathered().to(self.image.device)
        )


def prepare(
    kspace: Array | RawScan,
    *,
    axes: str | None = None,
    trajectory: Array | None = None,
    shape: tuple[int, int] | None = None,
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

    :return: ``(y, physics)``, batched over the slices. A series has an axis of time, and deepinv's ``DynamicMRI`` or
        :class:`~deepinv_dgec.physics.DynamicMultiCoilMRI`; with ``share_maps=True`` its frames are in the batch.
        Otherwise the physics is deepinv's ``MRI`` for
        one coil, its ``MultiCoilMRI`` for one set of maps, :class:`~deepinv_dgec.physics.TrajectoryMRI` for a
        non-Cartesian scan, and :class:`~deepinv_dgec.physics.MultiSetMRI` if the field of view wraps; pass
        ``sets=1`` for a reconstructor that handles only two-channel images. A file's images may still hold
        oversampling: keep their central ``image_size``.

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
    given = Arguments(
        kspace,
        axes,
        trajectory,
        shape,
        mask,
        coil_maps,
        sigma,
        noise,
        device,
        share_maps,
        sets,
        check_layout,
    )
    frames = list(given.open().frames)
    if isinstance(kspace, RawScan) and len({frame.shape for frame in frames}) > 1:
        # A batch has one size, so if some slices keep their oversampling, all do.
        whole = replace(given, kspace=replace(kspace, image_size=None))
        frames = list(whole.open().frames)
    slices = []
    for frame in frames:
        with in_slice(frame.number):
            scan, calibration = frame.load()
        if calibration is None:
            # An empty slice gets a problem whose answer is zero: all of its samples, one coil.
            zeros = scan.kspace[:1]
            ones = zeros.new_ones(1, 1, *frame.shape[1:])
            slices.append(Coiled(zeros, ~scan.mask, ones, 0, scan.trajectory))
        else:
            slices.append(Coiled.of(scan, calibration).whitened(calibration))
    size = [max(s.maps.shape[axis] for s in slices) for axis in (2, 3)]
    slices = [s.widened(size) for s in slices]
    if (length := frames[0].series) == 1:
        return pose(slices)
    return pose_series([slices[n : n + length] for n in range(0, len(slices), length)])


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
    with full_precision(device):
        return calibrate(scan[0]).maps[None]


def _home(kspace: Array | RawScan) -> torch.device:
    return kspace.device if isinstance(kspace, Tensor) else torch.device("cpu")


def reconstruct(
    kspace: Array | RawScan,
    *,
    axes: str | None = None,
    trajectory: Array | None = None,
    shape: tuple[int, int] | None = None,
    mask: Array | None = None,
    coil_maps: Array | None = None,
    sigma: float | Array | None = None,
    noise: Array | None = None,
    model: Model | None = None,
    device: str | torch.device | None = None,
    share_maps: bool = False,
    sets: int | None = None,
    refill: bool = False,
    check_layout: bool = True,
) -> Reconstruction:
    r"""
    Reconstruct k-space, estimating whatever is not given.

    Slices run in batches that fit the device, and each comes out as it would on its own, up to rounding.

    :param kspace: complex array or tensor, ``[H, W]``, ``[coils, H, W]`` or
        ``[slices, coils, H, W]``, with DC in the centre and zeros where nothing was sampled.
        Or what :func:`~deepinv_dgec.io.open_scan` gives, for the same images as the command's.
    :param str axes: one letter for each axis of ``kspace``, in any order: ``x`` and ``y`` for rows and columns,
        ``z`` for the partitions of 3-D k-space, ``c`` coils, ``s`` slices, ``t`` time, ``e`` echoes, ``a`` averages,
        ``r`` real and imaginary parts. The frames of a slice are reconstructed together. The image has the same axes,
        less ``c``, ``a`` and ``r``. ``mask`` has those of ``kspace`` or of the image, and ``coil_maps`` those of
        ``kspace`` less ``t`` and ``e``.
    :param trajectory: for a non-Cartesian scan, ``[shots, samples, 2]`` in cycles per field of view, with frames
        first if it changes. ``H`` and ``W`` of ``kspace`` and ``mask`` are then the shots and the samples. See
        :doc:`/noncartesian`.
    :param tuple shape: with a trajectory, the image's ``(H, W)``. By default, what the trajectory resolves.
    :param mask: zeros and ones, ``(W,)``, ``(H, 1)``, ``(H, W)``, ``(slices, H, W)`` or
        deepinv's ``(slices, 2, H, W)``. Samples outside it are ignored.
    :param coil_maps: ``[coils, H, W]``, ``[slices, coils, H, W]`` or
        ``[slices, sets, coils, H, W]``, of any norm.
    :param sigma: noise level per real channel, one number or one per slice. On its own it
        declares the noise white; with ``noise`` it sets the level only.
    :param noise: noise samples ``[coils, n]``, or their covariance :math:`\mathbb{E}[ww^H]`.
    :param model: any deepinv reconstructor, by default :class:`~deepinv_dgec.DGEC`, whose own ``sigma``
        stands in for a missing one.
    :param device: where to compute, and where ``model`` is moved. By default the model's
        own device, or else a GPU if there is one.
    :param bool share_maps: reconstruct the frames of a slice one by one. They share only their calibration, so
        their phase differences survive. Without ``axes``, it says that an array's leading axis holds frames.
    :param int sets: sets of maps to estimate. By default 2 if the field of view wraps, else 1.
    :param bool refill: keep the measured samples, noise included, and let the model fill
        in only the others. By default the image is denoised. It has no effect with ``coil_maps``.
    :param bool check_layout: refuse an array that looks like coil images, has its coils
        last or DC in the corner, or is not in the order of its trajectory.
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
    if model is not None and (isinstance(model, type) or not callable(model)):
        raise ValueError(
            f"model must be a reconstructor, such as DGEC(CorrCorr(pretrained='large')), got {model!r}."
        )
    device = _device(device, model, kspace)
    if isinstance(model, DGEC) and model.sigma is not None:
        # It is in the data's units, and the model will see them whitened and rescaled.
        sigma, model = model.sigma if sigma is None else sigma, _without_sigma(model)
    source = Arguments(
        kspace,
        axes,
        trajectory,
        shape,
        mask,
        coil_maps,
        sigma,
        noise,
        device,
        share_maps,
        sets,
        check_layout,
    ).open()
    model = DGEC() if model is None else model
    if isinstance(model, torch.nn.Module):
        model.to(device)
    images = torch.zeros(source.shape, dtype=torch.complex64, device=_home(kspace))
    errors, reports = torch.zeros_like(images.real), []
    maps = KeptMaps(*source.shape[:2])
    results = solve_frames(maps.watch(source.frames), model, device, refill=refill)
    for row, solved in enumerate(results):
        place = divmod(row, source.shape[1])
        images[place], errors[place] = solved.image, solved.error
        reports.append(solved.report)
    return Reconstruction(source.restore(images), source.restore(errors), reports, maps)


def _without_sigma(model: DGEC) -> DGEC:
    """A copy that takes the noise level from the physics, and shares the caller's parts."""
    parts = model.denoiser, model.error_model, model.callback, model.custom_init
    model = copy.deepcopy(model, {id(part): part for part in parts})
    model.sigma = None
    return model


def _device(
    device: str | torch.device | None, model: Model | None, kspace: Array | RawScan
) -> torch.device:
    if device is not None:
        return torch.device(device)
    if isinstance(model, torch.nn.Module):
        for parameter in model.parameters():
            return parameter.device
    if _home(kspace).type == "cpu" and torch.cuda.is_available():
        return torch.device("cuda")
    return _home(kspace)
