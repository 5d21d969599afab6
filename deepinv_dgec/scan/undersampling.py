"""Undersampling a fully sampled scan, to try a reconstruction on it."""

from __future__ import annotations

import math
from collections.abc import Callable

import torch
from deepinv.physics.generator import (
    EquispacedMaskGenerator,
    PhysicsGenerator,
    RandomMaskGenerator,
)
from torch import Tensor

from deepinv_dgec.coverage import is_fully_sampled
from deepinv_dgec.physics.masks import (
    LineMaskGenerator,
    PointMaskGenerator,
    PoissonMaskGenerator,
    centred_slice,
)
from deepinv_dgec.scan.calibration import MIN_CALIBRATION
from deepinv_dgec.scan.inputs import Array, as_slices, as_tensor
from deepinv_dgec.scan.sampling import CALIBRATION_SIZE, acquired_range, find_mask
from deepinv_dgec.wording import option

_LEAST_CENTRE = MIN_CALIBRATION + 1
#: The kinds of mask that drop whole lines, and those that drop points, as only a 3-D scan can.
LINE_MASKS: dict[str, Callable[..., PhysicsGenerator]] = {
    "lines": LineMaskGenerator,
    "random": RandomMaskGenerator,
    "equispaced": EquispacedMaskGenerator,
}
POINT_MASKS: dict[str, Callable[..., PhysicsGenerator]] = {
    "points": PointMaskGenerator,
    "poisson": PoissonMaskGenerator,
}


def undersample(
    kspace: Array,
    acceleration: float,
    *,
    axis: int = -1,
    seed: int = 0,
    kind: str = "lines",
    calibration: int | None = None,
) -> Tensor:
    r"""
    Keep some samples of a fully sampled scan, the same for every slice.

    Each slice or frame that holds data must be fully sampled by itself.

    :param kspace: as for :func:`~deepinv_dgec.reconstruct`.
    :param float acceleration: acquired samples per kept sample. Zero padding does not count.
    :param int axis: the phase-encode axis, -1 or -2.
    :param int seed: seed of the mask.
    :param str kind: variable-density ``"lines"``, uniformly ``"random"`` or ``"equispaced"`` lines, variable-density
        ``"points"``, or a ``"poisson"`` disc.
    :param int calibration: the lines, or the side of the square, that are kept whole at the centre. By default, as
        many as suit the acceleration.
    :return: complex64 k-space of the same shape, with zeros where samples were dropped.
    """
    coils = len(as_slices(kspace)[0])
    if axis not in (-1, -2):
        raise ValueError(f"axis must be -1 or -2, got {axis}.")
    if kind not in (kinds := [*LINE_MASKS, *POINT_MASKS]):
        raise ValueError(f"kind must be one of {', '.join(kinds)}; got {kind!r}.")
    if calibration is not None and calibration < (
        least := MIN_CALIBRATION if coils > 1 else 1
    ):
        raise ValueError(
            f"{option('calibration')} must be at least {least} for {coils} coil(s), got {calibration}."
        )
    data = as_tensor(kspace, "kspace").transpose(axis, -1)
    masks = torch.stack([find_mask(k) for k in as_slices(data)])
    if not masks.any():
        return data.transpose(axis, -1)
    if not is_fully_sampled(masks.cpu().numpy()):
        raise ValueError(
            "The scan is undersampled already, so there is no full scan to score against; "
            "reconstruct it as it is."
        )
    grid = data.shape[-2:]
    height, width = (
        min(2 * max(n // 2 - first, last - n // 2), n)
        for n, (first, last) in zip(grid, acquired_range(masks.any(0)), strict=True)
    )
    if kind in LINE_MASKS:
        height, generator = grid[0], _lines(kind, width, acceleration, calibration)
    else:
        generator = _points(kind, (height, width), acceleration, calibration)
    mask = torch.zeros(grid, device=data.device)
    region = centred_slice(grid[0], height), centred_slice(grid[1], width)
    mask[region] = generator.step(seed=seed)["mask"][0, 0]
    return (data * mask).transpose(axis, -1)


def _check_room(acceleration: float, count: int, centre: int, unit: str) -> None:
    if not 1 <= acceleration <= count / centre:
        raise ValueError(
            f"acceleration must lie between 1 and {count / centre:.3g} for {count} {unit}, "
            f"to leave enough for calibration; got {acceleration}."
        )


def _lines(
    kind: str, width: int, acceleration: float, centre: int | None
) -> PhysicsGenerator:
    # deepinv's generators need a line outside the centre.
    spare = kind != "lines"
    _check_room(acceleration, width, (centre or _LEAST_CENTRE) + spare, "lines")
    usual = 0.32 / max(acceleration, 4) * width, min(16, width / acceleration / 2)
    centre = centre or int(max(*usual, _LEAST_CENTRE))
    # The margin survives both rounding and truncation.
    return LINE_MASKS[kind]((1, width), acceleration, (centre + 0.25) / width)


def _points(
    kind: str, size: tuple[int, int], acceleration: float, centre: int | None
) -> PhysicsGenerator:
    count = math.prod(size)
    _check_room(acceleration, count, (centre or _LEAST_CENTRE) ** 2, "samples")
    usual = min(CALIBRATION_SIZE, math.isqrt(int(count / acceleration / 2)))
    return POINT_MASKS[kind](size, acceleration, centre or max(usual, _LEAST_CENTRE))
