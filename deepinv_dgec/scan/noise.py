"""The one noise model of a slice: what the caller stated, held against what the data shows."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from deepinv_dgec.physics.noise_estimation import NoiseBound
from deepinv_dgec.physics.whitening import noise_level
from deepinv_dgec.scan.inputs import Slice

# A stated level this many times above or below the data's own is in other units.
_OTHER_UNITS = 3.0


@dataclass(frozen=True)
class Noise:
    """The covariance that the model is told, its source, and the one that the data bears out.

    The two differ only for a given ``sigma``, which is obeyed but must not spoil the maps.
    """

    covariance: Tensor
    source: str
    plausible: Tensor


def _scaled(covariance: Tensor, level: float) -> Tensor:
    return covariance * (level / noise_level(covariance)) ** 2


def noise_of(scan: Slice, bound: NoiseBound) -> Noise:
    """The noise of a slice that is not empty, given the ``bound`` that its data shows."""
    if scan.covariance is None and scan.sigma is None:
        return Noise(bound.covariance, "estimated", bound.covariance)
    shape = scan.covariance
    if shape is None:
        shape = torch.eye(len(scan.kspace)).to(bound.covariance)
    stated = noise_level(shape) if scan.sigma is None else scan.sigma
    found = noise_level(bound.covariance)
    level, source = stated, "given"
    if stated > _OTHER_UNITS * found > 0:
        level, source = found, "given, lowered"
    elif bound.tight and found > _OTHER_UNITS * stated:
        level, source = found, "given, raised"
    plausible = _scaled(shape, level)
    if scan.sigma is None:
        return Noise(plausible, source, plausible)
    return Noise(_scaled(shape, stated), "given", plausible)
