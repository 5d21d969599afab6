"""Learn how the noise level varies with the distance from the centre of k-space.

Errors in the coil maps act like noise that grows with the signal, and apodisation weakens the noise at the edge.
"""

from __future__ import annotations

import torch
from torch import Tensor

from deepinv_dgec.physics.masks import kspace_radius

_EDGES = (0.06, 0.11, 0.18, 0.3, 0.45, 0.65, 0.9)
#: The stated noise level stands until some ring exceeds it by this factor in variance.
_TOLERANCE = 2.0
_LEAST_FACTOR = 0.25
#: The most that a ring's factor exceeds that of the next one out. The prior has one variance per subband, so it
#: would overrule a few samples that weigh far less than their neighbours, and the image's shading would drift.
_STEEPEST = 4.0
#: Samples of the stated level that each ring starts with, so that a ring of few samples moves little.
_PRIOR_SAMPLES = 30


class NoiseRings:
    """
    A factor on the stated noise variance for each ring of each image.

    :param torch.Tensor sampled: ``[B,H,W]``, with the zero frequency first.
    :param int n_coils: samples at each sampled point.
    """

    def __init__(self, sampled: Tensor, n_coils: int) -> None:
        radius = torch.fft.ifftshift(kspace_radius(*sampled.shape[-2:]))
        self._ring = torch.bucketize(radius, torch.tensor(_EDGES)).to(sampled.device)
        self._counts = n_coils * self._sum(sampled.float())
        self.factors = torch.ones_like(self._counts)

    def update(self, misfit: Tensor, expected: Tensor) -> Tensor | None:
        """
        Take a step of expectation maximisation, and return the factors as ``[B,H,W]`` unless all are still one.

        Where there are fewer samples than unknowns, any data can be fitted. Both arguments are then small, and
        the ring stays as it is.

        :param torch.Tensor misfit: ``[B,H,W]``, the estimate's squared residual, summed over the coils, in units
            of the stated variance.
        :param torch.Tensor expected: what that would be if the present factors were right.
        """
        misfit, expected = self._sum(misfit), self._sum(expected)
        noise = self.factors * (self._counts + _PRIOR_SAMPLES)
        # A residual above the noise itself is an unfinished solve, which only a gross misfit outweighs.
        telling = (expected < noise) | (misfit > 3 * expected)
        change = telling * (misfit - expected) / noise.maximum(expected)
        factors = (self.factors * (1 + change).clamp_min(0.25)).clamp_min(_LEAST_FACTOR)
        off = (factors > _TOLERANCE) | (self.factors != 1)
        adopt = off.any(1) & factors.isfinite().all(1)
        for i in reversed(range(len(_EDGES))):
            limited = factors[:, i].minimum(_STEEPEST * factors[:, i + 1].clamp_min(1))
            factors[:, i] = torch.where(
                self._counts[:, i + 1] > 0, limited, factors[:, i]
            )
        self.factors = torch.where(adopt[:, None], factors, self.factors)
        return self.factors[:, self._ring] if adopt.any() else None

    def _sum(self, values: Tensor) -> Tensor:
        rings = [
            (values * (self._ring == i)).sum((1, 2)) for i in range(len(_EDGES) + 1)
        ]
        return torch.stack(rings, 1)
