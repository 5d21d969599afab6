"""Simulated coil sensitivity maps, and sums over coils."""

from __future__ import annotations

import math

import torch
from deepinv.physics import MultiCoilMRI
from torch import Tensor
from torch.nn.functional import interpolate

# Maps are smooth, so the field is integrated on a grid this fine and interpolated.
_FIELD_GRID = 64


def root_sum_of_squares(x: Tensor, dim: int = -3) -> Tensor:
    """Combine coils. Squares are taken in units of the peak, so any scale is safe."""
    magnitude = x.abs()
    peak = magnitude.amax(dim, keepdim=True).clamp(min=torch.finfo(x.dtype).tiny)
    return (magnitude / peak).square().sum(dim).sqrt() * peak.squeeze(dim)


def relative_energy(kspace: Tensor) -> Tensor:
    """The energy ``[H, W]`` of complex ``[N, H, W]``, in units that neither overflow nor underflow."""
    parts = torch.view_as_real(kspace.resolve_conj())
    low, high = parts.aminmax()
    scaled = parts / high.maximum(-low).clamp(min=torch.finfo(parts.dtype).tiny)
    real, imaginary = scaled.square_().sum(0).unbind(-1)
    return real + imaginary


def _check(n_coils: int, img_size: tuple[int, ...]) -> tuple[int, int]:
    if n_coils < 1 or len(img_size) < 2 or min(img_size) < 1:
        raise ValueError(
            f"Need at least one coil and an img_size of (H, W), got {n_coils} and {img_size}."
        )
    return img_size[-2], img_size[-1]


def biot_savart_maps(
    n_coils: int,
    img_size: tuple[int, ...],
    *,
    fov: float = 0.24,
    loop_radius: float = 0.04,
    distance: float = 0.18,
    rotation: float = 0.0,
    normalize: bool = True,
    device: str | torch.device = "cpu",
) -> Tensor:
    r"""
    Maps of circular loops spaced evenly around the object, by the Biot-Savart law.

    :param int n_coils: number of loops.
    :param tuple img_size: ``(H, W)`` or ``(C, H, W)``.
    :param float fov: length of the image's longer side, in metres.
    :param float loop_radius: radius of each loop, in metres.
    :param float distance: from the image's centre to each loop's, in metres. The default
        keeps every wire outside the image, where the field stays finite.
    :param float rotation: angle of the first loop, in radians.
    :param bool normalize: give every pixel a root-sum-of-squares of 1. Otherwise the maps
        keep their shading, with a largest magnitude of 1.
    :param str, torch.device device: device of the maps.
    :return: complex64 maps of shape ``[1, n_coils, H, W]``.

    |sep|

    :Examples:

        >>> biot_savart_maps(4, (32, 48)).shape
        torch.Size([1, 4, 32, 48])
    """
    size = _check(n_coils, img_size)
    pixel = fov / max(size)
    y, x = (
        torch.linspace(-(n // 2), (n - 1) // 2, min(n, _FIELD_GRID)) * pixel
        for n in size
    )
    y = y[:, None]
    angle = rotation + torch.arange(n_coils).view(-1, 1, 1) * (2 * math.pi / n_coils)
    depth = (distance - x * angle.cos() + y * angle.sin())[..., None]
    offset = (x * angle.sin() + y * angle.cos())[..., None]
    # 60 wire segments, of which mirror pairs contribute equally to the image plane.
    cos = torch.cos((torch.arange(30) + 0.5) * (math.pi / 30))
    squared = depth**2 + offset**2 + loop_radius * (loop_radius - 2 * offset * cos)
    weight = squared.rsqrt() / squared
    field = torch.complex(
        (weight * (offset * cos - loop_radius)).sum(-1), -(weight * depth * cos).sum(-1)
    )
    field = field * torch.exp(1j * angle)
    if normalize:
        field = field / root_sum_of_squares(field)
    parts = torch.stack([field.real, field.imag]).to(device)
    maps = torch.complex(*interpolate(parts, size, mode="bicubic", align_corners=True))
    return (maps / (root_sum_of_squares(maps) if normalize else maps.abs().max()))[None]


def birdcage_maps(
    n_coils: int, img_size: tuple[int, ...], *, device: str | torch.device = "cpu"
) -> Tensor:
    r"""
    The birdcage maps of deepinv's ``MultiCoilMRI``, with a root-sum-of-squares of 1.

    :param int n_coils: number of coils.
    :param tuple img_size: ``(H, W)`` or ``(C, H, W)``.
    :param str, torch.device device: device of the maps.
    :return: complex64 maps of shape ``[1, n_coils, H, W]``.
    """
    size = _check(n_coils, img_size)
    return MultiCoilMRI(coil_maps=n_coils, img_size=size, device=device).coil_maps
