"""Everything that the tables compare, each as ``method(problem, tuner) -> Result``."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable
from dataclasses import replace

import torch
from deepinv.physics import LinearPhysics
from torch import Tensor

from benchmarks import rivals
from benchmarks.problems import Problem
from benchmarks.tuning import Result, Tuner, measure
from deepinv_dgec.optim import DGEC
from deepinv_dgec.physics.coils import root_sum_of_squares
from deepinv_dgec.physics.noise_estimation import estimate_sigma
from deepinv_dgec.scan import reconstruct, zero_filled
from deepinv_dgec.scan.sampling import find_mask
from deepinv_dgec.tensors import to_channels, to_complex

_model = functools.cache(DGEC)


def dgec(problem: Problem, tuner: Tuner) -> Result:
    """``DGEC()(y, physics)`` where the maps are known, else ``reconstruct(kspace)``."""
    model = _model()
    if problem.maps is None:
        run = functools.partial(reconstruct, model=model, refill=problem.shares_noise)
        return measure(problem, lambda: run(problem.kspace).image)
    y, physics = problem.for_deepinv()
    return measure(problem, lambda: to_complex(model(y, physics))[0, 0])


def dgec_unwhitened(problem: Problem, tuner: Tuner) -> Result:
    """``reconstruct`` told that the noise is white, at the level that it would estimate."""
    kspace, model = problem.kspace, _model()
    sigma = estimate_sigma(kspace[None], find_mask(kspace)[None])
    return measure(
        problem,
        lambda: reconstruct(kspace, sigma=sigma, model=model, refill=True).image,
    )


def _with_maps(
    problem: Problem,
    tuner: Tuner,
    name: str,
    estimate: Callable[[Tensor], Tensor],
    solve: Callable[[Tensor, Tensor, float], Tensor],
) -> Result:
    """Tune a rival on the true maps, or else on its own, whose time then counts too."""
    kspace, start = problem.kspace, time.perf_counter()
    maps = problem.maps
    if maps is None:
        maps = estimate(kspace) if len(kspace) > 1 else torch.ones_like(kspace)
    seconds = time.perf_counter() - start
    result = tuner(problem, name, functools.partial(solve, kspace, maps))
    return replace(result, seconds=result.seconds + seconds)


def bart(problem: Problem, tuner: Tuner) -> Result:
    """``ecalib`` and tuned ``pics``, with two sets of maps where that is better."""

    def solve(kspace: Tensor, maps: Tensor, weight: float) -> Tensor:
        return root_sum_of_squares(rivals.pics(kspace, maps, weight))

    one = _with_maps(problem, tuner, "bart", rivals.ecalib, solve)
    if problem.maps is not None or len(problem.kspace) == 1:
        return one
    two = _with_maps(
        problem, tuner, "bart 2", functools.partial(rivals.ecalib, sets=2), solve
    )
    return one if one.psnr >= two.psnr else replace(two, setting="2 sets")


def bart_prepared(problem: Problem, tuner: Tuner) -> Result:
    """Tuned ``pics`` in D-GEC's place: on our whitened data and maps, and with our refill."""

    def run(weight: float) -> Tensor:
        def model(y: Tensor, physics: LinearPhysics) -> Tensor:
            kspace = to_complex(y).reshape(-1, *y.shape[-2:])
            maps = getattr(physics, "coil_maps", torch.ones_like(kspace))[0]
            # Whitening can shrink the maps a lot, and pics expects a norm near 1.
            norm = root_sum_of_squares(maps).max()
            x = rivals.pics(kspace / norm, maps / norm, weight)[None]
            # BART's FFT differs from ours by a constant phase unless 4 divides the sides.
            phase = (to_complex(physics.A_adjoint(y)) * x.conj()).sum().sgn()
            return to_channels(phase * x)

        return reconstruct(problem.kspace, model=model, device="cpu", refill=True).image

    return tuner(problem, "bart prepared", run)


def sigpy(problem: Problem, tuner: Tuner) -> Result:
    """``EspiritCalib`` and tuned ``L1WaveletRecon``."""
    return _with_maps(problem, tuner, "sigpy", rivals.sigpy_maps, rivals.sigpy_l1)


def zero_filling(problem: Problem, tuner: Tuner) -> Result:
    return measure(problem, lambda: zero_filled(problem.kspace))


METHODS = {
    method.__name__.replace("_", "-"): method
    for method in (dgec, dgec_unwhitened, bart, bart_prepared, sigpy, zero_filling)
}
