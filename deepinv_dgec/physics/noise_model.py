"""The noise that a solver assumes: a stated level with a floor, and a learnt factor for each ring of k-space.

Errors in the coil maps act like noise that grows with the signal, and apodisation weakens the noise at the edge.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from deepinv_dgec.physics.equations import Measurements, Samples
from deepinv_dgec.tensors import choose, power

#: No noise level is trusted below this share of the image's rms: float32 solves would not resolve it.
FLOOR = 1e-4
#: The floor where some frequencies are not measured at all. There the preconditioner magnifies rounding errors.
BLIND_FLOOR = 2e-3
#: The radii between the rings, with 1 at the middle of each edge of k-space.
RING_EDGES = (0.06, 0.11, 0.18, 0.3, 0.45, 0.65, 0.9)
#: The stated noise level stands until some ring exceeds it by this factor in variance. An unfinished solve
#: alone can double the residual.
_TOLERANCE = 3.0
_LEAST_FACTOR = 0.25
#: The most that a ring's factor exceeds that of the next one out. The prior has one variance per subband, so it
#: would overrule a few samples that weigh far less than their neighbours, and the image's shading would drift.
_STEEPEST = 4.0
#: Samples of the stated level that each ring starts with, so that a ring of few samples moves little.
_PRIOR_SAMPLES = 30


def as_sigma(sigma: float | Tensor, like: Tensor) -> Tensor:
    """Check a user's noise level, and return one for each entry of ``like``, ``[B]``."""
    values = torch.as_tensor(sigma, dtype=like.dtype, device=like.device).flatten()
    if (
        len(values) not in (1, len(like))
        or not (values.isfinite() & (values >= 0)).all()
    ):
        raise ValueError(
            f"sigma must be one finite, non-negative number, or one for each of the {len(like)} images."
        )
    return values.expand_as(like)


@dataclass(frozen=True)
class NoiseModel:
    """The variance of the noise on a sample is ``variance`` times the factor of its ring."""

    #: ``[B]``: :math:`1/\gamma_w`, the stated expected squared magnitude.
    variance: Tensor
    #: ``[B,rings]``.
    factors: Tensor

    @classmethod
    def stated(cls, measurements: Measurements) -> NoiseModel:
        """The measurements' own level, raised to the floor."""
        equations = measurements.equations
        blind = equations.normal.spectrum[:, 0].amin((1, 2)) < 1e-4
        share = torch.where(blind, BLIND_FLOOR, FLOOR)
        floor = share.square() * power(equations.adjoint).mean((1, 2, 3)) + 1e-14
        channels = 1 if measurements.units.real else 2
        variance = (channels * measurements.sigma.clamp(max=1e3).square()).maximum(
            floor
        )
        return cls(variance, variance.new_ones(len(variance), len(RING_EDGES) + 1))

    def refitted(self, samples: Samples, images: Tensor) -> NoiseModel:
        """
        Take a step of expectation maximisation.

        Where there are fewer samples than unknowns, any data can be fitted. Both residuals are then small, and
        the ring stays as it is.

        :param torch.Tensor images: the linear estimates from the data and from the noise draw. The residual of
            the second is the one to expect if the present factors are right.
        """
        misfit, expected = samples.misfit(images, self.variance, self.factors)
        counts = samples.counts()
        noise = self.factors * (counts + _PRIOR_SAMPLES)
        # A residual above the noise itself is an unfinished solve, which only a gross misfit outweighs.
        informative = (expected < noise) | (misfit > 3 * expected)
        change = informative * (misfit - expected) / noise.maximum(expected)
        factors = (self.factors * (1 + change).clamp_min(0.25)).clamp_min(_LEAST_FACTOR)
        contradicted = ((factors > _TOLERANCE) | (self.factors != 1)).any(1)
        adopted = contradicted & factors.isfinite().all(1)
        return replace(
            self, factors=choose(adopted, _limited(factors, counts), self.factors)
        )


def _limited(factors: Tensor, counts: Tensor) -> Tensor:
    """Lower each factor to what the rings outside it allow. An empty ring sets no limit."""
    slopes = _STEEPEST ** torch.arange(factors.shape[1], device=factors.device)
    limits = torch.where(counts > 0, factors.clamp_min(1) * slopes, torch.inf)
    return factors.minimum(limits.flip(1).cummin(1).values.flip(1) / slopes)
