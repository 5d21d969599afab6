"""Try a reconstruction on a fully sampled scan: undersample it, then score the result."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
import torch
from deepinv.physics.generator import (
    EquispacedMaskGenerator,
    PhysicsGenerator,
    RandomMaskGenerator,
)
from scipy import ndimage
from torch import Tensor

from deepinv_dgec.coverage import is_fully_sampled
from deepinv_dgec.physics.coils import root_sum_of_squares
from deepinv_dgec.physics.masks import (
    LineMaskGenerator,
    PointMaskGenerator,
    PoissonMaskGenerator,
    centred_slice,
)
from deepinv_dgec.scan.calibration import MIN_CALIBRATION
from deepinv_dgec.scan.inputs import Array, as_slices, as_tensor
from deepinv_dgec.scan.sampling import CALIBRATION_SIZE, acquired_range, find_mask
from deepinv_dgec.tensors import ifft2c
from deepinv_dgec.wording import option

_LEAST_CENTRE = MIN_CALIBRATION + 1
#: The kinds of mask that drop whole lines, and those that drop points, as only a 3-D scan can.
LINE_MASKS: dict[str, Callable[..., PhysicsGenerator]] = {
    "lines": LineMaskGenerator,
    "random": RandomMaskGenerator,
    "equispaced": EquispacedMaskGenerator,
}
POINT_MASKS: dict[str, Callable[..., PhysicsGenerator]] = {
    "points": PointMaskGenerator,
    "poisson": PoissonMaskGenerator,
}


def undersample(
    kspace: Array,
    acceleration: float,
    *,
    axis: int = -1,
    seed: int = 0,
    kind: str = "lines",
    calibration: int | None = None,
) -> Tensor:
    r"""
    Keep some samples of a fully sampled scan, the same for every slice.

    Each slice or frame that holds data must be fully sampled by itself.

    :param kspace: as for :func:`~deepinv_dgec.reconstruct`.
    :param float acceleration: acquired samples per kept sample. Zero padding does not count.
    :param int axis: the phase-encode axis, -1 or -2.
    :param int seed: seed of the mask.
    :param str kind: variable-density ``"lines"``, uniformly ``"random"`` or ``"equispaced"`` lines, variable-density
        ``"points"``, or a ``"poisson"`` disc.
    :param int calibration: the lines, or the side of the square, that are kept whole at the centre. By default, as
        many as suit the acceleration.
    :return: complex64 k-space of the same shape, with zeros where samples were dropped.
    """
    coils = len(as_slices(kspace)[0])
    if axis not in (-1, -2):
        raise ValueError(f"axis must be -1 or -2, got {axis}.")
    if kind not in (kinds := [*LINE_MASKS, *POINT_MASKS]):
        raise ValueError(f"kind must be one of {', '.join(kinds)}; got {kind!r}.")
    if calibration is not None and calibration < (
        least := MIN_CALIBRATION if coils > 1 else 1
    ):
        raise ValueError(
            f"{option('calibration')} must be at least {least} for {coils} coil(s), got {calibration}."
        )
    data = as_tensor(kspace, "kspace").transpose(axis, -1)
    masks = torch.stack([find_mask(k) for k in as_slices(data)])
    if not masks.any():
        return data.transpose(axis, -1)
    if not is_fully_sampled(masks.cpu().numpy()):
        raise ValueError(
            "The scan is undersampled already, so there is no full scan to score against; "
            "reconstruct it as it is."
        )
    grid = data.shape[-2:]
    height, width = (
        min(2 * max(n // 2 - first, last - n // 2), n)
        for n, (first, last) in zip(grid, acquired_range(masks.any(0)), strict=True)
    )
    if kind in LINE_MASKS:
        height, generator = grid[0], _lines(kind, width, acceleration, calibration)
    else:
        generator = _points(kind, (height, width), acceleration, calibration)
    mask = torch.zeros(grid, device=data.device)
    region = centred_slice(grid[0], height), centred_slice(grid[1], width)
    mask[region] = generator.step(seed=seed)["mask"][0, 0]
    return (data * mask).transpose(axis, -1)


def _check_room(acceleration: float, count: int, centre: int, unit: str) -> None:
    if not 1 <= acceleration <= count / centre:
        raise ValueError(
            f"acceleration must lie between 1 and {count / centre:.3g} for {count} {unit}, "
            f"to leave enough for calibration; got {acceleration}."
        )


def _lines(
    kind: str, width: int, acceleration: float, centre: int | None
) -> PhysicsGenerator:
    # deepinv's generators need a line outside the centre.
    spare = kind != "lines"
    _check_room(acceleration, width, (centre or _LEAST_CENTRE) + spare, "lines")
    usual = 0.32 / max(acceleration, 4) * width, min(16, width / acceleration / 2)
    centre = centre or int(max(*usual, _LEAST_CENTRE))
    # The margin survives both rounding and truncation.
    return LINE_MASKS[kind]((1, width), acceleration, (centre + 0.25) / width)


def _points(
    kind: str, size: tuple[int, int], acceleration: float, centre: int | None
) -> PhysicsGenerator:
    count = math.prod(size)
    _check_room(acceleration, count, (centre or _LEAST_CENTRE) ** 2, "samples")
    usual = min(CALIBRATION_SIZE, math.isqrt(int(count / acceleration / 2)))
    return POINT_MASKS[kind](size, acceleration, centre or max(usual, _LEAST_CENTRE))


def zero_filled(kspace: Array) -> Tensor:
    """The coils' root-sum-of-squares with nothing filled in: ``[H, W]`` or ``[slices, H, W]``."""
    images = [
        root_sum_of_squares(ifft2c(as_tensor(k, "kspace"))) for k in as_slices(kspace)
    ]
    return torch.stack(images) if len(kspace.shape) == 4 else images[0]


def object_mask(reference: Tensor) -> Tensor:
    """Pixels of an ``[H, W]`` magnitude image that lie inside the object, cavities included."""
    smooth = ndimage.gaussian_filter(reference.cpu().numpy(), 2)
    background, bright = np.percentile(smooth, [2, 99])
    inside = ndimage.binary_fill_holes(
        smooth >= background + 0.1 * (bright - background)
    )
    return torch.from_numpy(inside).to(reference.device)


def without_phase_offset(image: Tensor, truth: Tensor) -> Tensor:
    """Turn a complex ``[H, W]`` image by its smooth offset from the truth, which estimated maps leave open."""
    # The second pass takes what the first leaves of a steep offset at the object's edge.
    for _ in range(2):
        offset = ndimage.gaussian_filter((image * truth.conj()).numpy(), 3)
        image = image * torch.from_numpy(offset).sgn().conj()
    return image


def compare(image: Tensor, reference: Tensor, inside: Tensor) -> dict[str, float]:
    """PSNR and SSIM of an ``[H, W]`` magnitude over some pixels, against the reference's peak."""
    # Importing torchmetrics takes a second.
    from torchmetrics.functional.image import structural_similarity_index_measure

    x, truth = (
        v.abs().to(reference.device) / reference.abs().max() for v in (image, reference)
    )
    _, similarity = structural_similarity_index_measure(
        x[None, None], truth[None, None], data_range=1.0, return_full_image=True
    )
    error = (x - truth)[inside].square().mean().clamp(min=1e-15)
    return {
        "psnr": float(-10 * error.log10()),
        "ssim": float(similarity[0, 0][inside].mean()),
    }


def scores(image: Array, full_kspace: Array) -> dict[str, float]:
    r"""
    Score magnitudes inside the object, against the fully sampled root-sum-of-squares.

    :param image: ``[H, W]`` or ``[slices, H, W]``, in the data's units.
    :param full_kspace: the fully sampled scan, as for :func:`~deepinv_dgec.reconstruct`.
    :return: ``"psnr"`` in dB and ``"ssim"``, each a mean over the slices that are not empty.
    """
    images, references = as_tensor(image, "image"), zero_filled(full_kspace)
    if images.shape != references.shape or not references.any():
        raise ValueError(
            f"Cannot score an image of shape {tuple(images.shape)} against k-space of shape "
            f"{tuple(full_kspace.shape)}: their slices must match and hold data."
        )
    pairs = zip(
        *(x.reshape(-1, *x.shape[-2:]) for x in (images, references)), strict=True
    )
    rows = [compare(x, truth, object_mask(truth)) for x, truth in pairs if truth.any()]
    return {name: float(np.mean([row[name] for row in rows])) for name in rows[0]}
