"""Radial and spiral scans from k-space and trajectory alone, beside tuned BART."""

from __future__ import annotations

import re
import sys
from argparse import Namespace
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from statistics import fmean, geometric_mean
from typing import TypeVar

from benchmarks import noncartesian_scans as scans
from benchmarks.noncartesian_rival import tuned_bart
from benchmarks.sweep import true_error
from benchmarks.table import miss_cells, save_panel
from deepinv_dgec import DGEC, CorrCorr, reconstruct
from deepinv_dgec.comparison.table import Row, lead
from deepinv_dgec.comparison.tuning import Tuner, measure
from deepinv_dgec.scan import Reconstruction

T = TypeVar("T")


def _reconstruct(
    problem: scans.TracedProblem, model: DGEC, refill: bool = False
) -> Reconstruction:
    points, size = problem.trajectory.points, problem.trajectory.size
    return reconstruct(
        problem.kspace, trajectory=points, shape=size, model=model, refill=refill
    )


def _grouped(
    problems: Iterable[scans.TracedProblem],
    run: Callable[[scans.TracedProblem], T],
    only: str,
) -> dict[str, list[T]]:
    groups = defaultdict(list)
    for problem in problems:
        if re.search(only, f"{problem.group} {problem.name}"):
            groups[problem.group].append(found := run(problem))
            print(problem.group, problem.name, found, sep=" | ", file=sys.stderr)
    everything = [found for group in groups.values() for found in group]
    return groups | {"all": everything} if groups else {}


def _compare(
    problem: scans.TracedProblem, model: DGEC, tuner: Tuner, args: Namespace
) -> dict[str, float]:
    ours = measure(problem, lambda: _reconstruct(problem, model).image)
    theirs, map_seconds = tuned_bart(problem, tuner)
    if args.panels:
        save_panel(args.panels, problem, {"dgec": ours, "bart": theirs})
    found = {
        "psnr": ours.psnr,
        "dB over BART": ours.psnr - theirs.psnr,
        "time": ours.seconds / (theirs.seconds + map_seconds),
        "time of pics": ours.seconds / theirs.seconds,
    }
    if problem.shares_noise:
        refilled = problem.score(_reconstruct(problem, model, refill=True).image)
        found["with refill"] = refilled["psnr"] - theirs.psnr
    return found


def _row(group: str, runs: list[dict[str, float]]) -> Row:
    values = {key: [run[key] for run in runs] for key in runs[0]}
    row: Row = {"problem": group, "D-GEC": f"{fmean(values['psnr']):.2f}"}
    for key in "dB over BART", "with refill":
        if gains := values.get(key):
            row[key] = lead(gains)
    return row | {
        "time": f"{geometric_mean(values['time']):.2f}x",
        "slowest": f"{max(values['time']):.2f}x",
        "over pics alone": f"{geometric_mean(values['time of pics']):.2f}x",
    }


def _table(problems: Iterable[scans.TracedProblem], args: Namespace) -> list[Row]:
    model = DGEC(CorrCorr(pretrained=args.weights))
    run = partial(_compare, model=model, tuner=Tuner(args.cache), args=args)
    return [_row(*group) for group in _grouped(problems, run, args.only).items()]


def noncartesian(args: Namespace) -> list[Row]:
    """Simulated scans of each subject."""
    return _table(scans.simulated(args.data, args.every), args)


def noncartesian_real(args: Namespace) -> list[Row]:
    """Real scans with some of their shots."""
    return _table(scans.thinned(args.data), args)


def noncartesian_resampled(args: Namespace) -> list[Row]:
    """Real Cartesian scans, resampled along spokes and spirals."""
    return _table(scans.resampled(args.data), args)


def noncartesian_error(args: Namespace) -> list[Row]:
    """The predicted squared error of the simulated scans over their true one."""
    model = DGEC(CorrCorr(pretrained=args.weights))

    def miss(problem: scans.TracedProblem) -> float:
        result, several = _reconstruct(problem, model), len(problem.kspace) > 1
        true = true_error(result.image, problem.truth, free_phase=several)
        return float(10 * (result.error.square().mean() / true.mean()).log10())

    groups = _grouped(scans.simulated(args.data, args.every), miss, args.only)
    return [{"problem": group} | miss_cells(each) for group, each in groups.items()]
