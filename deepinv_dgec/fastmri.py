"""What ``deepinv.test`` needs to run on ``FastMRISliceDataset``, whose physics has no maps and whose targets are cropped magnitudes."""

from __future__ import annotations

from typing import Any

import torch
from deepinv.loss.metric import PSNR, SSIM, Metric
from deepinv.models import Reconstructor
from deepinv.physics import LinearPhysics
from torch import Tensor

from deepinv_dgec.optim import DGEC
from deepinv_dgec.physics import birdcage_maps
from deepinv_dgec.scan import reconstruct, zero_filled
from deepinv_dgec.scan.solve import Model
from deepinv_dgec.tensors import to_channels, to_complex

__all__ = ["MagnitudePSNR", "MagnitudeSSIM", "RawReconstructor", "ZeroFilling"]


def _kspace(y: Tensor, physics: LinearPhysics) -> Tensor:
    """Complex ``[B,N,H,W]``, with zeros where nothing was sampled."""
    if y.ndim not in (4, 5) or y.shape[1] != 2 or y.is_complex():
        raise ValueError(
            f"y must be real k-space [B,2,H,W] or [B,2,N,H,W], got {y.dtype} {list(y.shape)}."
        )
    kspace = to_complex(y).reshape(len(y), -1, *y.shape[-2:])
    mask = getattr(physics, "mask", None)
    if mask is None or mask.all():  # The default, which has a size of its own.
        return kspace
    if mask.shape[-2:] != y.shape[-2:] or len(mask) not in (1, len(y)):
        raise ValueError(
            f"The physics' mask {list(mask.shape)} does not fit y {list(y.shape)}; give the "
            "dataset's transform a mask_generator, or the physics no mask."
        )
    return kspace * (mask[:, :1] != 0)


def _maps(physics: LinearPhysics) -> Tensor | None:
    """The physics' maps, unless ``MultiCoilMRI`` made them up: one flat coil, or birdcage coils from a number."""
    maps = getattr(physics, "coil_maps", None)
    if maps is None or (maps == 1).all():
        return None
    made_up = birdcage_maps(maps.shape[-3], tuple(maps.shape[-2:])).to(maps)
    return (
        None
        if maps.shape == made_up.shape and torch.allclose(maps, made_up, atol=1e-5)
        else maps
    )


class RawReconstructor(Reconstructor):
    r"""
    :func:`~deepinv_dgec.reconstruct` as a deepinv reconstructor, for measured k-space of any size and units.

    It estimates the noise, and also the coil maps unless the physics holds real ones. The maps that ``MultiCoilMRI``
    makes up when it is given none, or only a number of coils, are ignored.

    :param model: any deepinv reconstructor, by default :class:`~deepinv_dgec.DGEC`.
    :param bool refill: keep the measured samples, noise included, as fastMRI's targets do. ``False`` denoises them.
    :param options: further arguments of :func:`~deepinv_dgec.reconstruct`, such as ``sets=1`` for a model that takes
        only two-channel images.
    """

    def __init__(
        self, model: Model | None = None, *, refill: bool = True, **options: Any
    ) -> None:
        super().__init__()
        self.model = DGEC() if model is None else model
        self.options = {"refill": refill} | options

    def forward(self, y: Tensor, physics: LinearPhysics, **kwargs: Any) -> Tensor:
        """Return the images ``[B,2,H,W]``, on the grid and in the units of ``y``."""
        options: dict[str, Any] = {"coil_maps": _maps(physics), "device": y.device}
        options |= self.options
        result = reconstruct(_kspace(y, physics), model=self.model, **options)
        return to_channels(result.image[:, None])


class ZeroFilling(Reconstructor):
    """The coils' root-sum-of-squares ``[B,1,H,W]``. As ``no_learning_method`` it replaces the adjoint, which needs maps."""

    def forward(self, y: Tensor, physics: LinearPhysics, **kwargs: Any) -> Tensor:
        return zero_filled(_kspace(y, physics))[:, None]


class _OnMagnitudes(Metric):
    """Makes a metric compare magnitudes where image and target overlap, in units of each target's peak."""

    def metric(self, x_net: Tensor, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        size = [min(pair) for pair in zip(x_net.shape[-2:], x.shape[-2:], strict=True)]
        # The squares of tiny units would underflow in single precision.
        image, target = (
            _centre(v, size).double().norm(dim=1, keepdim=True) for v in (x_net, x)
        )
        peak = target.amax((1, 2, 3), keepdim=True)
        return super().metric(
            (image / peak).float(), (target / peak).float(), *args, **kwargs
        )


def _centre(x: Tensor, size: list[int]) -> Tensor:
    """fastMRI's crop, which for an odd size lies one pixel from the one around the FFT's origin."""
    top, left = ((n - m) // 2 for n, m in zip(x.shape[-2:], size, strict=True))
    return x[..., top : top + size[0], left : left + size[1]]


class MagnitudePSNR(_OnMagnitudes, PSNR):
    r"""
    deepinv's PSNR of an image's magnitude, cropped to its target, against the peak of each target.

    |sep|

    :Examples:

        >>> target = torch.full((1, 1, 8, 8), 1e-6)
        >>> image = torch.cat([torch.zeros(1, 1, 16, 10), torch.full((1, 1, 16, 10), 9e-7)], 1)
        >>> round(float(MagnitudePSNR()(image, target)), 2)
        20.0
    """


class MagnitudeSSIM(_OnMagnitudes, SSIM):
    """deepinv's SSIM, on the images that :class:`MagnitudePSNR` compares."""
