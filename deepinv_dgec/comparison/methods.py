"""Everything that the tables compare, each as ``method(problem, tuner) -> Result``."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

import torch
from deepinv.physics import LinearPhysics
from torch import Tensor

from deepinv_dgec.baselines import DAMP, DVDAMP, VDAMP, PnPPDS, WhitenedVAMP
from deepinv_dgec.comparison import rivals
from deepinv_dgec.comparison.problem import Problem
from deepinv_dgec.comparison.tuning import (
    ITERATIONS,
    WEIGHTS,
    Result,
    Tuner,
    measure,
    search,
)
from deepinv_dgec.comparison.wavelet_fista import WaveletFISTA
from deepinv_dgec.optim import DGEC
from deepinv_dgec.physics.coils import root_sum_of_squares
from deepinv_dgec.scan import reconstruct, zero_filled
from deepinv_dgec.scan.solve import Model
from deepinv_dgec.tensors import to_channels, to_complex

Method = Callable[[Problem, Tuner], Result]

_model = functools.cache(DGEC)


def _prepared(problem: Problem, model: Model) -> Tensor:
    """A model's image in D-GEC's place: on our whitened data and maps, and with our refill."""
    return reconstruct(
        problem.kspace,
        coil_maps=problem.maps,
        noise=problem.noise,
        model=model,
        device="cpu",
        refill=problem.shares_noise,
        check_layout=False,
    ).image


def dgec(problem: Problem, tuner: Tuner, model: DGEC | None = None) -> Result:
    """``DGEC()(y, physics)`` where the maps are known, else ``reconstruct(kspace)``."""
    ours = _model() if model is None else model
    if problem.maps is None:
        return measure(problem, lambda: _prepared(problem, ours))
    y, physics = problem.for_deepinv()
    return measure(problem, lambda: to_complex(ours(y, physics))[0, 0])


def _maps(problem: Problem, estimate: Callable[[Tensor], Tensor]) -> Tensor:
    if problem.maps is not None:
        return problem.maps
    kspace = problem.kspace
    return estimate(kspace) if len(kspace) > 1 else torch.ones_like(kspace)


def _with_maps(
    problem: Problem,
    tuner: Tuner,
    name: str,
    estimate: Callable[[Tensor], Tensor],
    solve: Callable[[Tensor, Tensor, float], Tensor],
) -> Result:
    """Tune a rival on the true maps, or else on its own, whose time then counts too."""
    kspace, start = problem.kspace, time.perf_counter()
    maps = _maps(problem, estimate)
    seconds = time.perf_counter() - start
    result = tuner(problem, name, functools.partial(solve, kspace, maps))
    return replace(result, seconds=result.seconds + seconds)


def _pics(
    kspace: Tensor, maps: Tensor, weight: float, iterations: int = ITERATIONS[0]
) -> Tensor:
    return root_sum_of_squares(rivals.pics(kspace, maps, weight, iterations))


def bart(problem: Problem, tuner: Tuner) -> Result:
    """``ecalib`` and tuned ``pics``, with two sets of maps where that is better."""
    one = _with_maps(problem, tuner, "bart", rivals.ecalib, _pics)
    if problem.maps is not None or len(problem.kspace) == 1:
        return one
    two = _with_maps(
        problem, tuner, "bart 2", functools.partial(rivals.ecalib, sets=2), _pics
    )
    return one if one.psnr >= two.psnr else replace(two, setting="2 sets")


def _prepared_pics(
    problem: Problem, weight: float, iterations: int = ITERATIONS[0]
) -> Tensor:
    def model(y: Tensor, physics: LinearPhysics) -> Tensor:
        kspace = to_complex(y).reshape(-1, *y.shape[-2:])
        maps = getattr(physics, "coil_maps", torch.ones_like(kspace)[None])[0]
        # Whitening can shrink the maps a lot, and pics expects a norm near 1.
        norm = root_sum_of_squares(maps).max()
        x = rivals.pics(kspace / norm, maps / norm, weight, iterations)[None]
        # BART's FFT differs from ours by a constant phase unless 4 divides the sides.
        phase = (to_complex(physics.A_adjoint(y)) * x.conj()).sum().sgn()
        return to_channels(phase * x)

    return _prepared(problem, model)


def bart_prepared(problem: Problem, tuner: Tuner) -> Result:
    """Tuned ``pics`` in D-GEC's place."""
    return tuner(problem, "bart prepared", functools.partial(_prepared_pics, problem))


def _settled_bart(problem: Problem, tuner: Tuner) -> Result:
    short = bart(problem, tuner)
    sets = 2 if short.setting else 1

    def run(weight: float, iterations: int) -> Tensor:
        maps = _maps(problem, functools.partial(rivals.ecalib, sets=sets))
        return _pics(problem.kspace, maps, weight, iterations)

    setting = (
        f"ecalib -m {sets}" if problem.maps is None and len(problem.kspace) > 1 else ""
    )
    return tuner.converged(
        problem, f"bart {sets}", run, replace(short, setting=setting)
    )


def bart_best(problem: Problem, tuner: Tuner) -> Result:
    """The better of :func:`bart` and :func:`bart_prepared`, each run until it settles."""
    if problem.maps is not None:  # With the true maps there is nothing to prepare.
        return _settled_bart(problem, tuner)
    short = replace(bart_prepared(problem, tuner), setting="prepared")
    run = functools.partial(_prepared_pics, problem)
    results = [tuner.converged(problem, "bart prepared", run, short)]
    # ecalib gives up on some small calibration regions.
    with suppress(ValueError):
        results.append(_settled_bart(problem, tuner))
    return max(results, key=lambda result: result.psnr)


def wavelet(problem: Problem, tuner: Tuner) -> Result:
    """Tuned l1-wavelet compressed sensing in D-GEC's place, run until it settles."""

    def run(weight: float, iterations: int = ITERATIONS[0]) -> Tensor:
        return _prepared(problem, WaveletFISTA(weight, iterations))

    return tuner.converged(problem, "wavelet", run, tuner(problem, "wavelet", run))


def _baseline(
    build: Callable[..., Model],
    knob: str,
    default: float = 1,
    **ladders: Sequence[float],
) -> Method:
    """
    One of our baselines in D-GEC's place.

    The tuner's weight scales the square of ``knob``, the noise that the denoiser is told of, and 0.1 gives its
    default. It is tuned afresh for each trial of the other settings, which start in the middle of their ``ladders``.
    """

    def method(problem: Problem, tuner: Tuner) -> Result:
        @functools.cache
        def tuned(**others: float) -> Result:
            def settings(weight: float) -> dict[str, float]:
                return {knob: default * (10 * weight) ** 0.5} | others

            tuner.latest[name := f"{build.__name__} {others}"] = WEIGHTS.index(0.1)
            best = tuner(
                problem, name, lambda w: _prepared(problem, build(**settings(w)))
            )
            chosen = (f"{k} {v:.3g}" for k, v in settings(best.weight or 0).items())
            return replace(best, setting=", ".join(chosen), weight=None)

        start = {name: ladder[len(ladder) // 2] for name, ladder in ladders.items()}
        return tuned(**search(lambda **s: tuned(**s).psnr, ladders, start, 0.02))

    return method


def vdamp(problem: Problem, tuner: Tuner) -> Result:
    """VDAMP in D-GEC's place. It tunes itself."""
    return measure(problem, lambda: _prepared(problem, VDAMP()))


def sigpy(problem: Problem, tuner: Tuner) -> Result:
    """``EspiritCalib`` and tuned ``L1WaveletRecon``."""
    return _with_maps(problem, tuner, "sigpy", rivals.sigpy_maps, rivals.sigpy_l1)


def zero_filling(problem: Problem, tuner: Tuner) -> Result:
    return measure(problem, lambda: zero_filled(problem.kspace))


METHODS: dict[str, Method] = {
    "dgec": dgec,
    "zero-filling": zero_filling,
    "wavelet": wavelet,
    "bart": bart,
    "bart-prepared": bart_prepared,
    "bart-best": bart_best,
    "sigpy": sigpy,
    "pnp-pds": _baseline(PnPPDS, "level", 0.07, stepsize=[2**n for n in range(11)]),
    "damp": _baseline(DAMP, "strength"),
    "vamp": _baseline(WhitenedVAMP, "strength"),
    "dvdamp": _baseline(DVDAMP, "strength", step=(0.1, 0.2, 0.35, 0.5, 0.7, 1)),
    "vdamp": vdamp,
}
