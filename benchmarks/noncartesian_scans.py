"""Radial and spiral problems: simulated ones, and real scans with some of their shots."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from benchmarks.problems import load_scan, npz_files, subjects
from deepinv_dgec.comparison.problem import Problem
from deepinv_dgec.optim.cg import conjugate_gradient
from deepinv_dgec.physics import (
    biot_savart_maps,
    birdcage_maps,
    radial_trajectory,
    spiral_trajectory,
)
from deepinv_dgec.physics.coils import root_sum_of_squares
from deepinv_dgec.physics.masks import kspace_radius
from deepinv_dgec.physics.nufft import Trajectory
from deepinv_dgec.scan.evaluation import object_mask
from deepinv_dgec.tensors import ifft2c, power

#: For each scan that allows a reference, one shot in so many is kept.
THINNING = {
    "spiral_phantom_20ch": (2, 3),
    "spiral_phantom_1ch": (2, 3),
    "radial_perfusion_3ch": (7, 5, 3.5),
}


@dataclass(frozen=True, kw_only=True)
class TracedProblem(Problem):
    """A problem whose k-space is ``[N, shots, samples]``."""

    trajectory: Trajectory


def whole(points: Tensor, size: tuple[int, ...]) -> Trajectory:
    """A trajectory that measures all of its points."""
    return Trajectory(
        points, torch.ones(points.shape[:2], dtype=torch.bool), tuple(size)
    )


def _trajectories(side: int, coils: int) -> dict[str, Tensor]:
    """About 4x for one coil. Several coils get 8x with spokes, and 5x with the spiral."""
    spokes, edge = (round(0.39 * side), 6) if coils == 1 else (round(0.2 * side), 9)
    return {
        "radial": radial_trajectory(side, spokes),
        "spiral": spiral_trajectory(side, side // 16, edge=edge),
    }


def simulated(folder: Path, every: int = 1, side: int = 224) -> Iterator[TracedProblem]:
    """Four scans of each subject. Subjects take turns in their kind of coils, and in an SNR of 30 or 40 dB."""
    for turn, (seed, name, x) in enumerate(list(subjects(folder, side))[::every]):
        for coils in 1, 8:
            maps = (biot_savart_maps, birdcage_maps)[turn % 2](coils, x.shape)[0]
            maps = maps if coils > 1 else torch.ones_like(maps)
            deviation = (power(x).mean() / coils * 10 ** -(4, 4, 3)[turn % 3]).sqrt()
            for kind, points in _trajectories(side, coils).items():
                trajectory = whole(points, x.shape)
                kspace = trajectory.forward(maps * x)
                noise = torch.randn(
                    kspace.shape,
                    dtype=kspace.dtype,
                    generator=torch.Generator().manual_seed(seed),
                )
                everywhere = torch.ones(x.shape, dtype=torch.bool)
                yield TracedProblem(
                    f"{coils}-coil {kind}", name, kind, kspace + deviation * noise, x.abs(), everywhere,
                    truth=x, shares_noise=False, trajectory=trajectory,
                )  # fmt: skip


def load(path: Path) -> tuple[Tensor, Trajectory]:
    """A real scan, with the shots of all its frames pooled."""
    with np.load(path) as file:
        kspace, points = (
            torch.from_numpy(file[key]) for key in ("kspace", "trajectory")
        )
        size = tuple(file["shape"].tolist())
    if kspace.ndim == 4:
        kspace, points = kspace.transpose(0, 1).flatten(1, 2), points.flatten(0, 1)
    return kspace, whole(points.float(), size)


def least_squares(kspace: Tensor, trajectory: Trajectory) -> Tensor:
    """The root-sum-of-squares of each coil's least-squares image, which no prior has touched.

    Even the whole scans are undersampled for their field of view, so the images are confined to a disc around the object.
    """
    scale = kspace.abs().max()
    gridded = trajectory.grid(kspace / scale)[:, None]
    radius = kspace_radius(*trajectory.size)
    disc = radius < radius[object_mask(root_sum_of_squares(gridded[:, 0]))].max() + 0.08
    images = conjugate_gradient(
        lambda x: trajectory.grid(trajectory.forward(x)),
        gridded,
        torch.zeros_like(gridded),
        lambda x: x * disc,
        8,
    )
    return root_sum_of_squares(images[:, 0]) * scale


def thinned(folder: Path, first: int = 1) -> Iterator[TracedProblem]:
    """The real scans with some of their shots, from number ``first`` on. Settings were chosen with 0."""
    for name, steps in THINNING.items():
        kspace, full = load(folder / f"{name}.npz")
        reference, count = least_squares(kspace, full), len(full.points)
        # Spokes in order of their angle are thinned evenly, and come from all frames.
        ends = full.points[:, -1]
        order = (
            (torch.atan2(*ends.T) % torch.pi).argsort()
            if "radial" in name
            else torch.arange(count)
        )
        for step in steps:
            shots = order[torch.arange(first, count, step).long()]
            yield TracedProblem(
                f"{name}, {len(shots)} of {count}", name, "thinned", kspace[:, shots], reference, object_mask(reference),
                trajectory=whole(full.points[shots], full.size),
            )  # fmt: skip


def resampled(folder: Path) -> Iterator[TracedProblem]:
    """Real Cartesian multi-coil scans along the simulation's trajectories, for their real coils and noise."""
    for path in npz_files(folder):
        if len(full := load_scan(path)) == 1:
            continue
        coils = ifft2c(full)
        reference, side = root_sum_of_squares(coils), max(coils.shape[1:])
        for kind, points in _trajectories(side, len(coils)).items():
            trajectory = whole(
                points * torch.tensor(reference.shape) / side, reference.shape
            )
            yield TracedProblem(
                kind,
                path.stem,
                kind,
                trajectory.forward(coils),
                reference,
                object_mask(reference),
                trajectory=trajectory,
            )
