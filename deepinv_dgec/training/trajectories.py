"""Random radial and spiral scans."""

from __future__ import annotations

import math

import numpy as np
import torch
from torch import Tensor

from deepinv_dgec.physics import radial_trajectory, spiral_trajectory
from deepinv_dgec.physics.nufft import Trajectory


def draw_trajectory(side: int, rng: np.random.Generator) -> Tensor:
    """Spokes or spiral arms ``[shots,samples,2]``, from fully sampled to about 12 times undersampled."""
    if rng.random() < 0.5:
        spokes = round(side * math.exp(rng.uniform(math.log(0.12), math.log(1.2))))
        points = radial_trajectory(side, spokes, rng.choice([1, 1.5, 2, 2]))
    else:
        centre = rng.uniform(0.4, 1.1) if rng.random() < 0.8 else rng.uniform(1.1, 2.5)
        edge = max(centre, math.exp(rng.uniform(0.3, math.log(11))))
        points = spiral_trajectory(
            side, int(rng.choice([3, 6, 12, 24])), centre, edge, rng.uniform(1, 2.5)
        )
    return torch.view_as_real(
        torch.view_as_complex(points) * np.exp(1j * rng.uniform(0, math.tau))
    )


def measure_along(
    points: Tensor, coils: Tensor, sigma: float, rng: np.random.Generator
) -> Tensor:
    """The noisy samples ``[N,shots,samples]`` of the coils' images ``[N,H,W]``."""
    kspace = Trajectory(
        points, torch.ones(points.shape[:2], dtype=torch.bool), coils.shape[1:]
    ).forward(coils)
    noise = torch.from_numpy(rng.standard_normal((*kspace.shape, 2), np.float32))
    return kspace + sigma * torch.view_as_complex(noise)
