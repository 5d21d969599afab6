"""Time beside BART: the default run, the time to reach BART's PSNR, and PSNR against seconds."""

from __future__ import annotations

import itertools
from argparse import Namespace
from collections.abc import Iterator
from functools import partial
from statistics import fmean, geometric_mean

from matplotlib.figure import Figure

from benchmarks import problems
from deepinv_dgec.comparison import methods, rivals
from deepinv_dgec.comparison.problem import Problem
from deepinv_dgec.comparison.table import Row
from deepinv_dgec.comparison.tuning import Result, Tuner, measure
from deepinv_dgec.optim import DGEC
from deepinv_dgec.tensors import to_complex

SETUPS = (
    (1, "points", 4),
    (1, "lines", 4),
    (4, "points", 8),
    (4, "lines", 4),
    (8, "points", 8),
    (8, "lines", 4),
)
SUBJECTS = 5
RIVAL_ITERATIONS = 10, 20, 50, 100, 200, 300


def _problems(args: Namespace, setups: tuple[problems.Setup, ...]) -> Iterator[Problem]:
    for seed, name, x in itertools.islice(problems.subjects(args.data, 320), SUBJECTS):
        for setup in setups:
            yield problems.simulate(x, name, *setup, seed)


def _ours(problem: Problem, iterations: int) -> Result:
    """A whole call that is cut off after so many iterations."""
    model, inputs = DGEC(max_iter=iterations, early_stop=False), problem.for_deepinv()
    return measure(problem, lambda: to_complex(model(*inputs))[0, 0])


def speed(args: Namespace) -> list[Row]:
    """Seconds on 320 by 320 images of several subjects, as geometric means, and ours as a share of BART's."""
    tuner, times, gains = Tuner(args.cache), {}, {}
    for problem in _problems(args, SETUPS):
        if not times:
            _ours(problem, 2)  # torch builds its kernels on the first call
        bart = methods.bart(problem, tuner)
        runs = (_ours(problem, n) for n in range(1, 21))
        level = next(
            (run.seconds for run in runs if run.psnr >= bart.psnr), float("inf")
        )
        ours = methods.dgec(problem, tuner)
        seconds = bart.seconds, ours.seconds, level
        gains.setdefault(problem.group, []).append(ours.psnr - bart.psnr)
        times.setdefault(problem.group, []).append(seconds)
    times["all"] = [seconds for group in times.values() for seconds in group]
    gains["all"] = [gain for group in gains.values() for gain in group]
    rows = []
    for group, seconds in times.items():
        bart, default, level = map(geometric_mean, zip(*seconds, strict=True))
        rows.append(
            {
                "problem": group,
                "BART": f"{bart:.2f} s",
                "default run": f"{default:.2f} s ({default / bart:.2f}x)",
                "slowest": f"{max(ours / theirs for theirs, ours, _ in seconds):.2f}x",
                "dB over BART": f"{fmean(gains[group]):+.2f}",
                "to BART's PSNR": f"{level:.2f} s ({level / bart:.2f}x)",
            }
        )
    return rows


def curves(args: Namespace) -> list[Row]:
    """PSNR against seconds on one image. Each rival keeps the weight that is best at 100 iterations."""
    tuner, rows = Tuner(args.cache), []
    figure = Figure(figsize=(10, 3.3), layout="constrained")
    for axes, problem in zip(
        figure.subplots(1, 3), _problems(args, problems.SETUPS), strict=False
    ):
        _ours(problem, 2)
        results = {"D-GEC": {n: _ours(problem, n) for n in (1, 2, 3, 4, 6, 9, 14)}}
        for name, tune, solve in (
            ("BART", methods.bart, rivals.pics),
            ("sigpy", methods.sigpy, rivals.sigpy_l1),
        ):
            run = partial(
                solve, problem.kspace, problem.maps, tune(problem, tuner).weight
            )
            results[name] = {
                n: measure(problem, partial(run, n)) for n in RIVAL_ITERATIONS
            }
        for name, runs in results.items():
            axes.semilogx(
                *zip(*((r.seconds, r.psnr) for r in runs.values()), strict=True),
                ".-",
                label=name,
            )
            rows.append(
                {"problem": problem.group, "method": name}
                | {
                    "iterations: dB": ", ".join(
                        f"{n}: {r.psnr:.1f}" for n, r in runs.items()
                    )
                }
            )
        axes.set(
            title=problem.group, xlim=(0.05, 10), xlabel="seconds", ylabel="PSNR (dB)"
        )
        axes.grid(alpha=0.3)
    axes.legend()
    if args.panels:
        args.panels.mkdir(parents=True, exist_ok=True)
        figure.savefig(args.panels / "curves.png", dpi=100)
    return rows
