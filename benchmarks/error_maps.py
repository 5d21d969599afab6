"""The predicted error against the true one."""

from __future__ import annotations

import math
import sys
import time
from argparse import Namespace
from statistics import median

import torch
from torch.nn.functional import avg_pool2d

from benchmarks import problems
from benchmarks.table import miss_cells
from deepinv_dgec import DGEC, reconstruct
from deepinv_dgec.comparison.table import Row
from deepinv_dgec.physics import estimate_sigma
from deepinv_dgec.scan.sampling import find_mask
from deepinv_dgec.tensors import power, to_complex


def _decibels(ratio: torch.Tensor) -> float:
    return 10 * math.log10(float(ratio))


@torch.no_grad()
def simulated_error(args: Namespace) -> list[Row]:
    """The mean square's miss, and the correlation of the squared errors over windows of 16 by 16."""
    model, results = DGEC(), {}
    for problem in problems.simulated(args.data, args.every):
        y, physics = problem.for_deepinv()
        start = time.perf_counter()
        model(y, physics)
        middle = time.perf_counter()
        result = model.solve(y, physics)
        cost = (time.perf_counter() - middle) / (middle - start) - 1
        true = power(to_complex(result.image)[0, 0] - problem.truth)
        pair = torch.stack([result.error[0, 0].square(), true])
        miss = _decibels(pair[0].mean() / pair[1].mean())
        correlation = float(
            avg_pool2d(pair, 16).flatten(1).corrcoef().nan_to_num()[0, 1]
        )
        print(
            problem.group,
            problem.name,
            f"{miss:+.1f} dB, r = {correlation:.2f}",
            file=sys.stderr,
        )
        results.setdefault(problem.group, []).append((miss, correlation, cost))
    results["all"] = [value for values in results.values() for value in values]
    rows = []
    for group, values in results.items():
        misses, correlations, costs = zip(*values, strict=True)
        rows.append(
            {
                "problem": group,
                **miss_cells(misses),
                "median correlation": f"{median(correlations):.2f}",
                "extra time": f"{median(costs):.1%}",
            }
        )
    return rows


def real_error(args: Namespace) -> list[Row]:
    """
    The predicted mean square over the true one, inside the object.

    The true one is the squared difference of the magnitudes from the full scan. Nothing is taken off for the full
    scan's own noise, so a map reads lower here than it is. The last column takes off the noise of the samples that
    were not used.
    """
    model, rows = DGEC(), []
    for problem in problems.real(args.data):
        result = reconstruct(problem.kspace, model=model, refill=True)
        predicted = result.error[problem.inside].square().mean()
        true = (result.image.abs() - problem.reference)[problem.inside].square().mean()
        acquired = find_mask(problem.truth)
        unused = (acquired & ~find_mask(problem.kspace)).float().mean()
        own = (
            true
            - unused * estimate_sigma(problem.truth[None], acquired[None])[0].square()
        )
        cells = {"miss": "withheld", "miss, less that noise": result.report[0]["note"]}
        if predicted.isfinite():
            net = f"{_decibels(predicted / own):+.1f} dB" if own > 0 else "all noise"
            cells = {
                "miss": f"{_decibels(predicted / true):+.1f} dB",
                "miss, less that noise": net,
            }
        rows.append({"scan": problem.name, "sampling": problem.sampling} | cells)
    return rows
