"""Radial and spiral trajectories, for simulated scans."""

from __future__ import annotations

import math

import torch
from torch import Tensor

_GOLDEN_ANGLE = math.pi * (math.sqrt(5) - 1) / 2


def _points(radii: Tensor, angles: Tensor) -> Tensor:
    return torch.stack([radii * angles.cos(), radii * angles.sin()], -1).float()


def radial_trajectory(side: int, spokes: int, oversampling: float = 2) -> Tensor:
    """
    Golden-angle spokes through the centre.

    :param int side: the image's side, in pixels.
    :param int spokes: number of spokes. Full sampling takes 1.57 times the side.
    :param float oversampling: samples per Nyquist cell along a spoke.
    :return: ``[spokes, samples, 2]``, in cycles per field of view.

    >>> radial_trajectory(64, 20).shape
    torch.Size([20, 128, 2])
    """
    count = round(side * oversampling)
    radii = (torch.arange(count).double() - count // 2) / oversampling
    return _points(radii, _GOLDEN_ANGLE * torch.arange(spokes).double()[:, None])


def spiral_trajectory(
    side: int,
    arms: int,
    centre: float = 0.8,
    edge: float = 5.0,
    oversampling: float = 1.25,
) -> Tensor:
    """
    Spiral arms from the centre outwards, whose density may vary.

    :param int side: the image's side, in pixels.
    :param int arms: number of arms.
    :param float centre: distance between neighbouring turns at the centre, in Nyquist cells. 1 is full sampling.
    :param float edge: that distance at the edge of k-space. In between it grows with the radius.
    :param float oversampling: samples per Nyquist cell along an arm.
    :return: ``[arms, samples, 2]``, in cycles per field of view.

    >>> float(spiral_trajectory(64, 4).norm(dim=-1).max().round())
    32.0
    """
    fine = torch.linspace(0, 1, 32 * side, dtype=torch.float64)
    radii = fine * (side / 2)
    angles = (2 * math.pi / arms) * (
        radii[1] / (centre + (edge - centre) * fine)
    ).cumsum(0)
    length = torch.hypot(radii[1], radii * angles.diff(prepend=angles[:1])).cumsum(0)
    wanted = torch.arange(
        float(length[0]), float(length[-1]), 1 / oversampling, dtype=torch.float64
    )
    after = torch.searchsorted(length, wanted).clamp(1, len(length) - 1)
    share = (wanted - length[after - 1]) / (length[after] - length[after - 1])
    radii, angles = (x[after - 1].lerp(x[after], share) for x in (radii, angles))
    return _points(radii, angles + 2 * math.pi / arms * torch.arange(arms)[:, None])
