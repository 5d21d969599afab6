"""Samples that an electrical discharge has spoilt."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn.functional import pad

from deepinv_dgec.physics.coils import relative_energy
from deepinv_dgec.scan.sampling import signal_peak

# A spike has this many times the energy of every neighbour.
_CONTRAST = 25
# Neighbours lie within the first of these distances that holds enough of them.
_REACHES = 3, 6, 12
_NEIGHBOURS = 12
# The most spikes that a slice is searched for.
_MOST = 256


def find_spikes(kspace: Tensor, mask: Tensor) -> Tensor:
    """The isolated samples of ``[N, H, W]`` k-space that tower over their neighbours, as ``[H, W]``."""
    energy = relative_energy(kspace) * mask
    height, width = mask.shape
    reach = _REACHES[-1]
    padded, measured = pad(energy, (reach,) * 4), pad(mask, (reach,) * 4)

    def shifted(down: int, across: int) -> Tensor:
        return padded[reach + down :, reach + across :][:height, :width]

    # Comparing with the nearest samples first leaves only a few to look at closely.
    nearest = torch.stack(
        [shifted(*step) for step in ((0, 1), (0, -1), (1, 0), (-1, 0))]
    )
    suspects = (energy * (energy > _CONTRAST * nearest.amax(0))).flatten()
    strengths, places = suspects.topk(min(_MOST, len(suspects)))
    rows, columns = places // width, places % width
    steps = torch.arange(2 * reach + 1, device=mask.device)
    around = (rows[:, None] + steps)[..., None], (columns[:, None] + steps)[:, None]
    energies, counted = padded[around], measured[around]
    away = (steps - reach).abs()
    distance = away[:, None].maximum(away)
    # A straight edge in the image is a streak along a row or a column of k-space.
    streak = (away[:, None] == 0) ^ (away == 0)
    towers = torch.zeros_like(strengths, dtype=torch.bool)
    for limit in _REACHES:
        near = ((distance > 0) & (distance <= limit)) | (
            streak & (distance <= 2 * limit)
        )
        enough = (counted & near).sum((1, 2)) >= _NEIGHBOURS
        towers |= enough & (strengths > _CONTRAST * (energies * near).amax((1, 2)))
    spikes = torch.zeros_like(mask)
    spikes[rows, columns] = towers
    if not towers.any():
        return spikes
    # An even object that fills the field of view has a peak as sharp as a spike, and a
    # periodic one has such peaks in pairs around it. The peak is its own mirror image.
    row, column = signal_peak(energy)
    spikes[height // 2, width // 2] = False
    shift = 2 * row + 1 - height, 2 * column + 1 - width
    return spikes & ~spikes.flip(0, 1).roll(shift, (0, 1))
