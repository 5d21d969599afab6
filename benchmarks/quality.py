"""The suites that score several methods on each of their problems, as ``dgec compare`` does."""

from __future__ import annotations

import re
import sys
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from benchmarks import problems
from benchmarks.second_simulator import birdcage_scans
from benchmarks.table import report, save_panel
from deepinv_dgec import DGEC, CorrCorr, reconstruct
from deepinv_dgec.comparison import methods
from deepinv_dgec.comparison.problem import Problem
from deepinv_dgec.comparison.table import result_rows, write_csv
from deepinv_dgec.comparison.tuning import Result, Tuner, measure
from deepinv_dgec.physics.noise_estimation import estimate_sigma
from deepinv_dgec.scan.sampling import find_mask


def _unwhitened(problem: Problem, tuner: Tuner, model: DGEC) -> Result:
    """``reconstruct`` told that the noise is white, at the level that it would estimate."""
    kspace = problem.kspace
    sigma = estimate_sigma(kspace[None], find_mask(kspace)[None])
    return measure(
        problem,
        lambda: reconstruct(kspace, sigma=sigma, model=model, refill=True).image,
    )


def _simulated(args: Namespace) -> Iterator[Problem]:
    for problem in problems.simulated(args.data, args.every):
        yield replace(problem, group=f"Biot-Savart, {problem.group}")
    yield from birdcage_scans(args.data)


#: The methods that take ``--weights``.
_OURS = {"dgec": methods.dgec, "dgec-unwhitened": _unwhitened}
METHODS = methods.METHODS | _OURS
#: Each suite's problems, and the methods that it runs beside D-GEC and zero filling.
SUITES = {
    "simulated": (_simulated, ["bart", "sigpy"]),
    "sharp": (lambda a: problems.sharp(a.data, a.every), ["dgec-unwhitened", "bart"]),
    "real": (
        lambda a: problems.real(a.data, a.fresh_noise),
        ["bart", "bart-prepared", "sigpy"],
    ),
    "noisy": (lambda a: problems.noisy(a.data), ["bart"]),
    "files": (lambda a: problems.files(a.data), ["bart"]),
}


def quality(args: Namespace) -> str:
    """The scores on each problem, and their means."""
    make, usual = SUITES[args.suite]
    model, tuner, rows = DGEC(CorrCorr(pretrained=args.weights)), Tuner(args.cache), []
    runs = METHODS | {name: partial(run, model=model) for name, run in _OURS.items()}
    names = args.methods or ["dgec", *usual, "zero-filling"]
    for problem in make(args):
        labels = {
            "group": problem.group,
            "scan": problem.name,
            "sampling": problem.sampling,
        }
        if not re.search(args.only, " ".join(labels.values())):
            continue
        results = {name: runs[name](problem, tuner) for name in names}
        rows += result_rows(labels, results)
        psnrs = (f"{name} {result.psnr:.2f}" for name, result in results.items())
        print(*labels.values(), *psnrs, sep=" | ", file=sys.stderr)
        if args.csv:
            write_csv(args.csv, rows)
        if args.panels:
            save_panel(args.panels, problem, results)
    return report(rows) if rows else ""
