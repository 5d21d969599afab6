"""BART on non-Cartesian k-space: ``pics -t`` with density weights, on the maps of ``ecalib`` or ``nlinv``."""

from __future__ import annotations

import functools
import time
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import pad

from benchmarks.noncartesian_scans import TracedProblem
from deepinv_dgec.comparison.rivals import Placed, bart
from deepinv_dgec.comparison.tuning import Result, Tuner
from deepinv_dgec.io.fourier import crop
from deepinv_dgec.physics.coils import root_sum_of_squares
from deepinv_dgec.physics.nufft import Trajectory
from deepinv_dgec.scan.grids import resample, resize_kspace
from deepinv_dgec.tensors import fft2c

_SAMPLES, _COILS = (3, 2, 1), (3, 0, 1)


def _placed(points: Tensor) -> Placed:
    return pad(points, (0, 1)), (2, 1, 0)


def _centre(kspace: Tensor, trajectory: Trajectory, side: int) -> list[Placed]:
    """The points and samples in a central square. Maps are smooth, so more would cost BART time for nothing."""
    inside = (trajectory.points.abs() < side / 2).all(-1)
    return [
        _placed(trajectory.points[inside][None]),
        (kspace[:, None, inside], _SAMPLES),
    ]


def ecalib(kspace: Tensor, trajectory: Trajectory) -> Tensor:
    """ESPIRiT's maps ``[N,H,W]``, from as much of the centre as is fully sampled."""
    (images,) = bart("nufft -i -t -d 48:48:1", _centre(kspace, trajectory, 48), _COILS)
    radii = trajectory.points.norm(dim=-1)
    filled = (
        r
        for r in range(12, 6, -1)
        if trajectory.weights[radii < r].sum() > 0.7 * torch.pi * r**2
    )
    centre = resize_kspace(fft2c(images), trajectory.size)
    return bart(f"ecalib -m 1 -r {2 * next(filled, 6)}", [(centre, _COILS)], _COILS)[0]


def nlinv(kspace: Tensor, trajectory: Trajectory) -> Tensor:
    """NLINV's maps, with a root-sum-of-squares of 1."""
    image, maps = bart(
        "nlinv -i 12 -t {0}", _centre(kspace, trajectory, 64), (0, 1), _COILS
    )
    # They cover twice the field of view.
    maps = resample(crop(maps, image.shape), trajectory.size)
    return maps / root_sum_of_squares(maps)


def pics(kspace: Tensor, trajectory: Trajectory, maps: Tensor, weight: float) -> Tensor:
    """BART's image. It applies the density weights to both the model and the data."""
    inputs = [
        _placed(trajectory.points),
        (trajectory.weights.sqrt(), (2, 1)),
        (kspace, _SAMPLES),
        (maps, _COILS),
    ]
    return bart(
        f"pics -S -e -i 100 -R W:3:0:{weight:g} -t {{0}} -p {{1}}", inputs, (0, 1)
    )[0]


def tuned_bart(problem: TracedProblem, tuner: Tuner) -> tuple[Result, float]:
    """The result on the better maps, with the time of one ``pics``, and the time that those maps took."""
    trajectory = problem.trajectory
    scale = float(root_sum_of_squares(trajectory.grid(problem.kspace)).max())
    kspace, results = problem.kspace / scale, []
    estimates = {"ecalib": ecalib, "nlinv": nlinv}
    if len(kspace) == 1:
        estimates = {"none": lambda *_: kspace.new_ones(1, *trajectory.size)}
    for name, estimate in estimates.items():
        start = time.perf_counter()
        maps = estimate(kspace, trajectory)
        seconds = time.perf_counter() - start
        solve = functools.partial(pics, kspace, trajectory, maps)
        result = tuner(
            problem, f"bart {name}", lambda weight, solve=solve: solve(weight) * scale
        )
        results.append((replace(result, setting=name), seconds))
    return max(results, key=lambda pair: pair[0].psnr)
