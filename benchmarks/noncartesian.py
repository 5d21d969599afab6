"""Radial and spiral scans from k-space and trajectory alone, beside tuned BART."""

from __future__ import annotations

import functools
import re
import sys
from argparse import Namespace
from collections import defaultdict
from collections.abc import Iterable
from statistics import fmean, geometric_mean

from benchmarks import noncartesian_scans as scans
from benchmarks.noncartesian_rival import tuned_bart
from benchmarks.sweep import true_error
from benchmarks.table import save_panel
from deepinv_dgec import DGEC, reconstruct
from deepinv_dgec.comparison.table import Row
from deepinv_dgec.comparison.tuning import Tuner, measure


def _compare(
    problem: scans.TracedProblem, model: DGEC, tuner: Tuner, args: Namespace
) -> dict[str, float]:
    points, size = problem.trajectory.points, problem.trajectory.size
    run = functools.cache(
        lambda: reconstruct(problem.kspace, trajectory=points, shape=size, model=model)
    )
    ours = measure(problem, lambda: run().image)
    theirs, map_seconds = tuned_bart(problem, tuner)
    squared = (ours.image.abs() - problem.reference).square()
    if problem.truth is not None:
        squared = true_error(
            ours.image, problem.truth, free_phase=len(problem.kspace) > 1
        )
    predicted = (
        run().error[problem.inside].square().mean() / squared[problem.inside].mean()
    )
    if args.panels:
        save_panel(args.panels, problem, {"dgec": ours, "bart": theirs})
    found = {
        "psnr": ours.psnr,
        "gain": ours.psnr - theirs.psnr,
        "time": ours.seconds / (theirs.seconds + map_seconds),
        "time_of_pics": ours.seconds / theirs.seconds,
        "error_map": float(10 * predicted.log10()),
    }
    figures = (f"{name} {value:.2f}" for name, value in found.items())
    print(
        problem.group,
        problem.name,
        theirs.setting,
        theirs.weight,
        *figures,
        sep=" | ",
        file=sys.stderr,
    )
    return found


def _row(group: str, runs: list[dict[str, float]]) -> Row:
    gains, errors = ([run[key] for run in runs] for key in ("gain", "error_map"))
    shown = [error for error in errors if error == error]
    return {
        "problem": group,
        "D-GEC": f"{fmean(run['psnr'] for run in runs):.2f}",
        "dB over BART": f"{fmean(gains):+.2f}"
        + f" (worst {min(gains):+.2f})" * (len(runs) > 1),
        "time": f"{geometric_mean(run['time'] for run in runs):.2f}x",
        "slowest": f"{max(run['time'] for run in runs):.2f}x",
        "over pics alone": f"{geometric_mean(run['time_of_pics'] for run in runs):.2f}x",
        "error map": f"{min(shown):+.1f} to {max(shown):+.1f}" if shown else "withheld",
        "within 2 dB": f"{sum(abs(error) <= 2 for error in shown)} of {len(runs)}",
    }


def _table(problems: Iterable[scans.TracedProblem], args: Namespace) -> list[Row]:
    model, tuner, groups = DGEC(), Tuner(args.cache), defaultdict(list)
    for problem in problems:
        if re.search(args.only, f"{problem.group} {problem.name}"):
            groups[problem.group].append(_compare(problem, model, tuner, args))
    if groups:
        groups["all"] = [run for runs in groups.values() for run in runs]
    return [_row(group, runs) for group, runs in groups.items()]


def noncartesian(args: Namespace) -> list[Row]:
    """Simulated scans of each subject."""
    return _table(scans.simulated(args.data, args.every), args)


def noncartesian_real(args: Namespace) -> list[Row]:
    """Real scans with some of their shots."""
    return _table(scans.thinned(args.data), args)


def noncartesian_resampled(args: Namespace) -> list[Row]:
    """Real Cartesian scans, resampled along spokes and spirals."""
    return _table(scans.resampled(args.data), args)
