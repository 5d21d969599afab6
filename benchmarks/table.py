"""The tables and image panels of the suites that compare methods."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from deepinv_dgec.comparison.problem import Problem
from deepinv_dgec.comparison.table import Row, draw, grouped, lead, rst
from deepinv_dgec.comparison.tuning import Result


def _cells(rows: list[Row]) -> Row:
    """Per method, the mean PSNR / SSIM / seconds; then D-GEC's gain over BART."""
    methods = {name: runs for (name,), runs in grouped(rows, "method").items()}
    cells = {
        name: "{:.2f} / {:.3f} / {:.2f}".format(
            *(fmean(run[key] for run in runs) for key in ("psnr", "ssim", "seconds"))
        )
        for name, runs in methods.items()
    }
    if "dgec" in methods and "bart" in methods:
        pairs = zip(methods["dgec"], methods["bart"], strict=True)
        gains = [ours["psnr"] - theirs["psnr"] for ours, theirs in pairs]
        cells["dB over bart"] = lead(gains)
    return cells


def miss_cells(misses: Sequence[float]) -> Row:
    """How many error maps are within 2 dB, and the range of their misses. A withheld one is NaN."""
    given = [miss for miss in misses if not math.isnan(miss)] or [math.nan]
    return {
        "within 2 dB": f"{sum(abs(miss) <= 2 for miss in misses)} of {len(misses)}",
        "range of the miss": f"{min(given):+.1f} to {max(given):+.1f} dB",
    }


def report(rows: list[Row]) -> str:
    """One table of all problems, and one of the groups' means."""
    problems = [
        {"group": group, "scan": scan, "sampling": sampling} | _cells(runs)
        for (group, scan, sampling), runs in grouped(
            rows, "group", "scan", "sampling"
        ).items()
    ]
    groups = grouped(rows, "group")
    # "multi-coil, tuning" and "multi-coil, held out" are also pooled as "multi-coil".
    for (group,), runs in list(groups.items()):
        if "," in group:
            groups[(f"{group.partition(',')[0]}, all",)] += runs
    pooled = [
        {"group": group} | _cells(runs)
        for (group,), runs in [*sorted(groups.items()), (("all",), rows)]
    ]
    return (
        f"Each cell is PSNR in dB / SSIM / seconds.\n\n{rst(problems)}\n{rst(pooled)}"
    )


def save_panel(folder: Path, problem: Problem, results: dict[str, Result]) -> None:
    """Draw the results under the problem's name."""
    name = f"{problem.name} {problem.sampling} {problem.group}".replace(",", "")
    draw(folder / f"{name.replace(' ', '_')}.png", problem, results)
