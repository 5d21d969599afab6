"""The probability with which each point of k-space was sampled."""

from __future__ import annotations

import torch
from scipy.optimize import isotonic_regression
from torch import Tensor

from deepinv_dgec.physics.masks import kspace_radius


def estimate_density(mask: Tensor) -> Tensor:
    """
    Return the most likely sampling density that does not rise with the distance from the centre of k-space.

    For a mask of whole lines the distance is measured across the lines. A fully sampled centre gets density one,
    and every sampled point a positive one.

    |sep|

    :Examples:

    >>> import torch
    >>> from deepinv_dgec.baselines import estimate_density
    >>> estimate_density(torch.tensor([[0, 1, 1, 1, 1, 1, 0]]))
    tensor([[0., 1., 1., 1., 1., 1., 0.]])

    :param torch.Tensor mask: ``[...,H,W]``, not zero where a point was sampled.
    """
    if mask.ndim < 2 or not mask.numel():
        raise ValueError(f"mask must have shape [...,H,W], got {list(mask.shape)}.")
    planes = (mask != 0).reshape(-1, *mask.shape[-2:]).cpu()
    densities = torch.stack([_fit(plane).expand_as(plane) for plane in planes])
    return densities.reshape(mask.shape).to(mask.device, torch.float32)


def _fit(mask: Tensor) -> Tensor:
    for dim in (0, 1):
        if (mask == mask.narrow(dim, 0, 1)).all():
            mask = mask.narrow(dim, 0, 1)
    _, ring, counts = kspace_radius(*mask.shape).unique(
        return_inverse=True, return_counts=True
    )
    shares = ring.flatten().bincount(mask.flatten().double()) / counts
    fit = isotonic_regression(shares.numpy(), weights=counts.numpy(), increasing=False)
    return torch.from_numpy(fit.x.copy())[ring]
