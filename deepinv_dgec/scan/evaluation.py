"""Scoring an image against a fully sampled scan."""

from __future__ import annotations

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from deepinv_dgec.physics.coils import root_sum_of_squares
from deepinv_dgec.scan.inputs import Array, as_slices, as_tensor
from deepinv_dgec.tensors import ifft2c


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
