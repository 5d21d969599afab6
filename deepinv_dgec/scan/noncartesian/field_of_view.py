"""Anatomy outside the field of view, which the oversampled readout of a radial scan still sees."""

from __future__ import annotations

import math

import torch
from torch import Tensor
from torch.nn.functional import normalize

from deepinv_dgec.physics.nufft import Trajectory
from deepinv_dgec.scan.noncartesian.spokes import directions
from deepinv_dgec.tensors import power

#: Projections come from this many spokes, and from this radius of k-space, which blurs them by its inverse.
_SPOKES, _RADIUS = 48, 32
#: A projection shows anatomy above this share of the brightest one's power, and this many times the noise's.
_FAINT, _NOISE = 1e-3, 12.0


def _projections(kspace: Tensor, radii: Tensor, places: Tensor) -> Tensor:
    """The power ``[spokes,places]`` of the projections of ``[N,spokes,samples]``, for radii from -1 to 1."""
    window = torch.cos(math.pi / 2 * radii).square()
    waves = torch.exp(2j * math.pi * radii[..., None] * places)
    samples = kspace.to(torch.complex128) * normalize(window, dim=1)
    return power(samples.transpose(0, 1) @ waves.to(samples)).mean(1)


def needed_size(
    kspace: Tensor, trajectory: Trajectory, sigma: float
) -> tuple[int, ...]:
    """The grid that holds all anatomy that the spokes' projections show. What lay outside would leave streaks."""
    if (along := directions(trajectory)) is None:
        return trajectory.size
    along = normalize(along * along.new_tensor(trajectory.size), dim=-1)
    radii = (trajectory.points * along[:, None]).sum(-1)
    low, high = (radii * trajectory.mask).aminmax(dim=1)
    reach = min(float(torch.minimum(-low, high).max()), _RADIUS)
    step = float(radii.diff().abs()[trajectory.mask[:, 1:]].nanmedian())
    # Half a spoke is no projection, and a gap in one spreads it.
    inner = radii.abs() < reach
    (whole,) = (
        ((torch.minimum(-low, high) > reach - 1) & (trajectory.mask | ~inner).all(1))
        .nonzero()
        .T
    )
    if reach < _RADIUS / 4 or len(whole) < 4 or not step < 0.9:
        return trajectory.size
    whole = whole[:: math.ceil(len(whole) / _SPOKES)]
    used, along = inner[whole].any(0), along[whole]

    places = torch.linspace(-1, 1, 4 * _RADIUS + 1).to(radii)
    profiles = _projections(
        kspace[..., used][:, whole],
        (radii[whole][:, used] / reach).clamp(-1, 1),
        places * reach,
    )
    anatomy = profiles > (_FAINT * profiles.max()).clamp_min(_NOISE * 2 * sigma**2)
    anatomy &= places.abs() < 0.5 / step
    low, high = (places * anatomy).aminmax(dim=1)
    if (torch.maximum(-low, high) <= along.abs().sum(1) / 2 + 1.5 / reach).all():
        return trajectory.size
    # The anatomy lies between the ends of every projection.
    pixels = torch.cartesian_prod(places, places)
    seen = pixels @ along.T
    extents = pixels[((seen >= low) & (seen <= high)).all(1)].abs().amax(0).tolist()
    return tuple(
        n + 16 * math.ceil(max(2 * extent - 1, 0) * n / 16)
        for n, extent in zip(trajectory.size, extents, strict=True)
    )


def doubt_about_anatomy(
    kspace: Tensor, trajectory: Trajectory, sigma: float
) -> str | None:
    """Why a scan whose grid cannot be widened has no error map, if so."""
    if needed_size(kspace, trajectory, sigma) == trajectory.size:
        return None
    return "the spokes see anatomy beyond the given coil maps, which leaves streaks; estimated maps would cover it"
