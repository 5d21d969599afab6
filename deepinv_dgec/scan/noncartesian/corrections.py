"""Mending the frames of a non-Cartesian slice, all in the same way."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from deepinv_dgec.physics.centre import RADIUS, Centre
from deepinv_dgec.physics.disagreement import disagreement
from deepinv_dgec.physics.nufft import Trajectory
from deepinv_dgec.scan.inputs import Slice
from deepinv_dgec.scan.noncartesian.field_of_view import needed_size
from deepinv_dgec.scan.noncartesian.inputs import traced
from deepinv_dgec.scan.noncartesian.spokes import effects, find_faults
from deepinv_dgec.tensors import power

#: The most samples that a receiver takes to settle, and how much worse than the others such a sample fits.
_SETTLING, _OUTLIER = 8, 10.0
#: The largest share of a shot that a rewinder takes, and the disagreement above which it does harm.
_REWINDER, _STALE = 1 / 3, 0.01


def _rewinders(trajectory: Trajectory) -> Tensor:
    """``[shots,samples]``: the quick way back to the centre at the end of a shot."""
    radii, used = trajectory.points.norm(dim=-1), trajectory.mask
    places = torch.arange(used.shape[1], device=used.device)
    tails = used & (places > (radii * used).argmax(1, keepdim=True))
    quick = tails.sum(1, keepdim=True) <= _REWINDER * used.sum(1, keepdim=True)
    return tails & quick & (tails & (radii < RADIUS)).any(1, keepdim=True)


def _unsettled(centre: Centre) -> int:
    """How many samples at the start of each shot are spoilt, as by the receiver's filter."""
    if not (centre.places == 0).any():
        return 0
    # A fault of whole shots shows most in their first samples, which are the most redundant.
    left, whole = (
        torch.bincount(centre.places, x.sum(0))
        for x in (power(centre.residual), power(centre.samples) * centre.redundancy)
    )
    shares = left / whole
    # Spoilt samples drag the fit away from their sound neighbours, so only the worst count.
    bad = (shares > (_OUTLIER * shares.nanmedian()).clamp_min(0.01)) & (
        shares > 0.1 * shares[0]
    )
    return int(bad[:_SETTLING].cumprod(0).sum())


@dataclass(frozen=True)
class Corrections:
    """What all frames of a slice need."""

    #: The grid to solve on, which may reach past the field of view.
    size: tuple[int, ...]
    #: The samples to leave out at the start of each shot.
    skipped: int = 0
    #: Those of :func:`~deepinv_dgec.scan.noncartesian.spokes.effects`.
    faults: Tensor | None = None
    #: Leave out the rewinders, which see the centre again after decay and off-resonance have changed it.
    stale: bool = False

    @classmethod
    def find(cls, scan: Slice, sigma: float) -> Corrections:
        """The corrections that some shots call for, given their noise level."""
        centre = Centre.of(scan.kspace, traced(scan))
        found = cls(traced(scan).size)
        if _rewinders(traced(scan)).any() and disagreement(centre, sigma) > _STALE:
            found = replace(found, stale=True)
            centre = Centre.of(scan.kspace, traced(found.mend(scan)))
        found = replace(found, skipped=_unsettled(centre))
        if found.skipped:
            centre = Centre.of(scan.kspace, traced(found.mend(scan)))
        found = replace(found, faults=find_faults(centre, traced(scan)))
        # The caller's maps say where the anatomy is.
        if scan.maps is not None:
            return found
        return replace(
            found, size=needed_size(scan.kspace, traced(found.mend(scan)), sigma)
        )

    def gain(self, size: tuple[int, ...]) -> float:
        """The factor on k-space that keeps the brightness of an image of ``size`` on the wider grid."""
        return math.sqrt(math.prod(size) / math.prod(self.size))

    def mend(self, frame: Slice) -> Slice:
        """The frame with its true trajectory, on the grid of ``size``."""
        trajectory = traced(frame)
        if (
            not (self.skipped or self.stale)
            and self.faults is None
            and self.size == trajectory.size
        ):
            return frame
        points, mask = trajectory.points, frame.mask.clone()
        mask[:, : self.skipped] = False
        if self.stale:
            mask &= ~_rewinders(trajectory)
        factors = mask
        if self.faults is not None and (table := effects(trajectory)) is not None:
            change = (table @ self.faults.to(table))[:, None]
            points, factors = (
                points + change[..., :2],
                mask * torch.exp(-1j * change[..., 2]),
            )
        points = points * (
            points.new_tensor(self.size) / points.new_tensor(trajectory.size)
        )
        return replace(
            frame,
            kspace=frame.kspace * factors,
            mask=mask,
            trajectory=Trajectory(points, mask, self.size),
        )

    def __call__(self, frame: Slice) -> Slice:
        """:meth:`mend` a frame, and keep the brightness of its image."""
        mended, gain = self.mend(frame), self.gain(traced(frame).size)
        return mended if gain == 1 else replace(mended, kspace=mended.kspace.mul_(gain))

    def report(self) -> dict[str, Any]:
        """What was corrected, ready for JSON."""
        faults = None if self.faults is None else self.faults.tolist()
        return {
            "delays": faults and faults[:3],
            "eddy_phase": faults and faults[3:],
            "skipped_samples": self.skipped,
            "skipped_rewinders": self.stale,
            "grid": list(self.size),
        }
