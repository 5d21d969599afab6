"""The units of a trajectory, and the size of its image."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral

import numpy as np

from deepinv_dgec.io.encoding import Encoding
from deepinv_dgec.io.noncartesian.points import radii
from deepinv_dgec.wording import option

#: The units that a trajectory may have.
UNITS = {
    "fov": "cycles per field of view",
    "pixel": "cycles per pixel",
    "radians": "radians per pixel",
    "edge": "any, scaled to reach the edge of k-space",
}
#: Unless they are stated, units must bring the trajectory this share of the way to the edge of k-space.
_CLEAR = 0.8, 1.1
#: A trajectory that reaches less is not in cycles per field of view, for its image would be tiny.
_NORMALISED = 8


@dataclass(frozen=True)
class Tracing:
    r"""
    What the user says about a non-Cartesian scan.

    :param numpy.ndarray trajectory: as it was stored, if it is not in the scan's readouts.
    :param str units: one of :data:`UNITS`.
    :param shape: the image's ``(H, W)``.
    """

    trajectory: np.ndarray | None = None
    units: str | None = None
    shape: Sequence[int] | None = None

    def __post_init__(self) -> None:
        given = self.trajectory
        if given is not None and not (
            given.dtype.kind in "iufc" and given.size > 3 and given.any()
        ):
            raise ValueError(
                f"its trajectory holds no coordinates, or only zeros; check {option('trajectory')}"
            )
        if self.units not in (None, *UNITS):
            raise ValueError(
                f"unknown {option('trajectory_units')} '{self.units}'; use one of {', '.join(UNITS)}"
            )
        if self.shape is not None and not (
            np.shape(self.shape) == (2,)
            and all(isinstance(n, Integral) and n > 0 for n in self.shape)
        ):
            raise ValueError(
                f"{option('shape')} must be the image's rows and columns, got {self.shape}"
            )


@dataclass(frozen=True)
class Scaling:
    """The factors that give cycles per field of view, the image's size, and a note on any assumption."""

    factors: np.ndarray
    size: tuple[int, int]
    notes: list[str]


def find_scaling(
    points: np.ndarray, tracing: Tracing, header: Encoding | None = None
) -> Scaling:
    r"""
    Settle units and size, or refuse.

    :param numpy.ndarray points: ``[..., samples, 2]``. If the size is known, the outermost ones will do.
    :param Tracing tracing: what is stated.
    :param Encoding header: gives the size, unless ``tracing`` states another.
    """
    reach = np.abs(points).reshape(-1, 2).max(axis=0).astype(float)
    if not reach.all():
        raise ValueError(
            "its trajectory does not leave one axis; store kx and ky as its first two coordinates"
        )
    if header is not None:
        size, resolved, kept = header.recon_matrix[:2], _resolved(header), header.kept
        # Writers count cycles over the reconstructed or the encoded field of view.
        views = [np.ones(2), kept[[0, 0]], kept[:2]]
    elif tracing.shape is not None:
        size = resolved = np.array(tracing.shape)
        views = [np.ones(2)]
    elif tracing.units == "fov" or (not tracing.units and reach.max() >= _NORMALISED):
        notes = [] if tracing.units else [f"trajectory in {UNITS['fov']}"]
        return Scaling(np.ones(2, np.float32), resolved_shape(points), notes)
    else:
        raise ValueError(
            f"its trajectory reaches {reach.max():.3g}, and does not tell the size of the "
            f"image; give that with {option('shape')}"
        )
    view = min(views, key=lambda v: np.abs(np.log(2 * reach * v / resolved)).max())
    factors = {"fov": view, "pixel": resolved, "radians": resolved / (2 * math.pi)}
    units, notes = tracing.units, []
    if units is None:
        fitting = [
            name
            for name, factor in factors.items()
            if _CLEAR[0] <= (2 * reach * factor / resolved).max() <= _CLEAR[1]
        ]
        if len(fitting) != 1:
            choices = " or ".join(option("trajectory_units", name) for name in UNITS)
            raise ValueError(
                f"its trajectory reaches {reach.max():.4g}, where an image of {size[0]}x{size[1]} "
                f"needs {max(resolved) / 2:g} in cycles per field of view, 0.5 in cycles per pixel "
                f"or 3.14 in radians; pass {choices} (for any other units), or correct {option('shape')}"
            )
        units = fitting[0]
        notes.append(f"trajectory in {UNITS[units]}")
    factors["edge"] = np.ones(2) / (2 * reach / resolved).max()
    return Scaling(
        factors[units].astype(np.float32), (int(size[0]), int(size[1])), notes
    )


def _ellipse(points: np.ndarray) -> list[float] | None:
    """The half axes of the ellipse on which all shots ``[..., samples, 2]`` end, if there clearly is one."""
    shots = points.reshape(-1, *points.shape[-2:])
    squares = (
        shots[np.arange(len(shots)), radii(shots).argmax(axis=1)].astype(float) ** 2
    )
    inverse, _, rank, _ = np.linalg.lstsq(squares, np.ones(len(shots)), rcond=0.1)
    exact = np.abs(squares @ inverse - 1).max() < 1e-4 and inverse.min() > 0
    return (inverse**-0.5).tolist() if exact and rank == 2 and len(shots) > 4 else None


def resolved_shape(points: np.ndarray) -> tuple[int, int]:
    """The size of the image that points ``[..., samples, 2]`` in cycles per field of view resolve."""
    reach = np.abs(points).reshape(-1, 2).max(axis=0).tolist()
    radius = float(radii(points).max())
    # Few shots need not point along the axes, but points that fill a square reach farther in its corners.
    if min(reach) > 0.8 * radius:
        reach = _ellipse(points) or [radius] * 2
    height, width = (2 * math.ceil(side - 0.25) for side in reach)
    return height, width


def _resolved(header: Encoding) -> np.ndarray:
    """The pixels across the reconstructed field of view, before any interpolation by the scanner."""
    # The encoded matrix may count the samples of a spiral, and its second entry the shots.
    zoom = header.recon_matrix[0] / (header.kept[0] * header.matrix[0])
    return header.recon_matrix[:2] / (zoom if 1 < zoom <= 2.05 else 1)
