"""Anatomy outside the field of view, which the oversampled readout of a radial scan still sees."""

from __future__ import annotations

import math

import torch
from torch import Tensor
from torch.nn.functional import normalize

from deepinv_dgec.physics.nufft import Trajectory
from deepinv_dgec.scan.noncartesian.spokes import directions
from deepinv_dgec.tensors import power

#: Projections come from this radius of k-space, which blurs them by its inverse.
_RADIUS = 32
#: A projection shows anatomy above this share of the brightest one's power, and this many times the noise.
_FAINT, _NOISE = 1e-3, 6.0


def needed_size(
    kspace: Tensor, trajectory: Trajectory, sigma: float
) -> tuple[int, ...]:
    """
    The grid that holds all anatomy that the spokes' projections show.

    An oversampled readout sees past the field of view, and anatomy there would leave streaks in the image.
    """
    if (along := directions(trajectory)) is None:
        return trajectory.size
    some = slice(None, None, math.ceil(len(along) / 64))
    along = normalize(along[some] * along.new_tensor(trajectory.size), dim=-1)
    radii = (trajectory.points[some] * along[:, None]).sum(-1)
    measured = trajectory.mask[some]
    reach = torch.minimum(
        (radii * measured).amax(1), -(radii * measured).amin(1)
    ).clamp(max=_RADIUS)
    # Half a spoke is no projection, and a gap in one spreads it.
    window = torch.cos(math.pi / 2 * (radii / reach[:, None]).clamp(-1, 1)).square()
    whole = (reach >= _RADIUS / 4) & (measured | (window < 1e-6)).all(1)
    if whole.sum() < 4:
        return trajectory.size
    used = (window[whole] > 1e-6).any(0)
    along, radii, window = along[whole], radii[whole][:, used], window[whole][:, used]
    places = torch.linspace(-1, 1, 4 * _RADIUS + 1).to(radii)
    waves = (
        torch.exp(2j * math.pi * radii[..., None] * places)
        * (window / window.norm(dim=1, keepdim=True))[..., None]
    )
    profiles = power(kspace[:, some][:, whole][..., used].transpose(0, 1) @ waves).mean(
        1
    )
    unaliased = places.abs() < 0.5 / radii.diff().abs().median(1, keepdim=True).values
    anatomy = unaliased & (
        profiles > (_FAINT * profiles.max()).clamp_min(_NOISE * 2 * sigma**2)
    )
    low, high = (
        torch.where(anatomy, sign * places, 0).amax(1) * sign for sign in (-1, 1)
    )
    if (torch.maximum(-low, high) <= along.abs().sum(1) / 2 + 1.5 / reach[whole]).all():
        return trajectory.size
    # The anatomy lies between the ends of every projection.
    pixels = torch.cartesian_prod(places, places)
    seen = pixels @ along.T
    extents = pixels[((seen >= low) & (seen <= high)).all(1)].abs().amax(0).tolist()
    return tuple(
        n + 16 * math.ceil(max(2 * extent - 1, 0) * n / 16)
        for n, extent in zip(trajectory.size, extents, strict=True)
    )
