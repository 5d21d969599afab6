"""Try a reconstruction on a fully sampled scan: undersample it, then score the result."""

from __future__ import annotations

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from deepinv_dgec.coverage import is_fully_sampled
from deepinv_dgec.physics.coils import root_sum_of_squares
from deepinv_dgec.physics.masks import LineMaskGenerator, centred_slice
from deepinv_dgec.scan.calibration import MIN_CALIBRATION
from deepinv_dgec.scan.inputs import Array, as_slices, as_tensor
from deepinv_dgec.scan.sampling import acquired_range, find_mask
from deepinv_dgec.tensors import ifft2c


def undersample(
    kspace: Array, acceleration: float, *, axis: int = -1, seed: int = 0
) -> Tensor:
    r"""
    Keep variable-density lines of a fully sampled scan, the same for every slice.

    Each slice or frame that holds data must be fully sampled by itself.

    :param kspace: as for :func:`~deepinv_dgec.reconstruct`.
    :param float acceleration: acquired lines per kept line. Zero padding does not count.
    :param int axis: the phase-encode axis, -1 or -2.
    :param int seed: seed of the mask.
    :return: complex64 k-space of the same shape, with zeros on the dropped lines.
    """
    as_slices(kspace)
    if axis not in (-1, -2):
        raise ValueError(f"axis must be -1 or -2, got {axis}.")
    data = as_tensor(kspace, "kspace").transpose(axis, -1)
    masks = torch.stack([find_mask(k) for k in as_slices(data)])
    if not masks.any():
        return data.transpose(axis, -1)
    if not is_fully_sampled(masks.cpu().numpy()):
        raise ValueError("The scan is undersampled already; reconstruct it as it is.")
    _, (left, right) = acquired_range(masks.any(0))
    size = data.shape[-1]
    width = min(2 * max(size // 2 - left, right - size // 2), size)
    if not 1 <= acceleration <= width / (MIN_CALIBRATION + 1):
        raise ValueError(
            f"acceleration must lie between 1 and {width / (MIN_CALIBRATION + 1):.3g} for "
            f"{width} lines, to leave enough for calibration; got {acceleration}."
        )
    centre = max(
        0.32 / max(acceleration, 4) * width,
        min(16, width / acceleration / 2),
        MIN_CALIBRATION + 1,
    )
    generator = LineMaskGenerator((1, width), acceleration, int(centre) / width)
    lines = torch.zeros(size, device=data.device)
    lines[centred_slice(size, width)] = generator.step(seed=seed)["mask"].flatten()
    return (data * lines).transpose(axis, -1)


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
