"""How often the defaults are wrong, or their error map is, over scans of every ordinary kind.

--data holds .npz files of magnitude images, under the key "slices". PSNR compares magnitudes over all pixels. The
miss is the error map's mean square over the true one, so a negative miss is the dangerous side.
"""

from __future__ import annotations

import math
import sys
import time
import warnings
from argparse import Namespace
from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Any

from torch import Tensor

from benchmarks.sweep_scans import SweepScan, load_sources, sweep_scans
from deepinv_dgec import DGEC, CorrCorr, reconstruct
from deepinv_dgec.comparison.table import Row, rst, write_csv
from deepinv_dgec.optim import DivergenceWarning
from deepinv_dgec.scan import zero_filled
from deepinv_dgec.scan.evaluation import without_phase_offset
from deepinv_dgec.tensors import power


def true_error(image: Tensor, truth: Tensor, *, free_phase: bool) -> Tensor:
    """The squared error per pixel. With estimated maps, a smooth offset of the phase is no error."""
    return power((without_phase_offset(image, truth) if free_phase else image) - truth)


def _psnr(image: Tensor, truth: Tensor) -> float:
    return -10 * math.log10(float(power(image.abs() - truth.abs()).mean()))


def measure(scan: SweepScan, true_maps: bool = False, **options: Any) -> Row:
    """Reconstruct one scan with ``options``, and return its labels and its scores."""
    maps = scan.maps if true_maps else None
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", DivergenceWarning)
        start = time.process_time()
        result = reconstruct(scan.kspace, coil_maps=maps, **options)
        seconds = time.process_time() - start
    (report,) = result.report
    free_phase = report["coil_maps"] == "estimated"
    error = true_error(result.image, scan.truth, free_phase=free_phase)
    return scan.labels | {
        "psnr": _psnr(result.image, scan.truth),
        "zero_filled": _psnr(zero_filled(scan.kspace), scan.truth),
        "miss": 10 * float((power(result.error).mean() / error.mean()).log10()),
        "diverged": any(issubclass(w.category, DivergenceWarning) for w in caught),
        "sigma_ratio": report["sigma"] / scan.sigma,
        **{key: report[key] for key in ("sets", "virtual_coils", "iterations", "note")},
        "seconds": seconds,
    }


def summarise(rows: Sequence[Row]) -> list[Row]:
    """The share of scans with each fault, and the mean scores."""

    def share(among: Sequence[Row], holds: Callable[[Row], bool]) -> str:
        count = sum(map(holds, among))
        return f"{count} of {len(among)} ({count / max(len(among), 1):.1%})"

    # One coil cannot undo equispaced sampling, so there the map is withheld by design.
    solvable = [r for r in rows if (r["coils"], r["sampling"]) != (1, "equispaced")]
    mapped = [r for r in rows if not math.isnan(r["miss"])]
    results = {
        "Below zero filling": share(rows, lambda r: r["psnr"] < r["zero_filled"]),
        "Divergence": share(rows, lambda r: r["diverged"]),
        "Two sets of maps, though nothing wraps": share(rows, lambda r: r["sets"] > 1),
        "Noise level off by over 1.5 times": share(
            rows, lambda r: not 1 / 1.5 <= r["sigma_ratio"] <= 1.5
        ),
        "Error map withheld": share(solvable, lambda r: math.isnan(r["miss"])),
        "Error map over 3 dB low": share(mapped, lambda r: r["miss"] < -3),
        "Error map over 6 dB low": share(mapped, lambda r: r["miss"] < -6),
        "Error map within 2 dB": share(mapped, lambda r: abs(r["miss"]) <= 2),
        "Mean PSNR": f"{fmean(r['psnr'] for r in rows):.2f} dB",
        "Mean PSNR of zero filling": f"{fmean(r['zero_filled'] for r in rows):.2f} dB",
    }
    return [{"measure": name, "result": value} for name, value in results.items()]


def sweep(args: Namespace) -> str:
    """The summary of ``--count`` scans."""
    rows, model = [], DGEC(CorrCorr(pretrained=args.weights))
    for scan in sweep_scans(load_sources(args.data), args.seed, args.count):
        rows.append(row := measure(scan, args.true_maps, model=model))
        scores = f"{row['psnr']:.2f} dB, miss {row['miss']:+.1f} dB"
        print(*scan.labels.values(), scores, sep=" | ", file=sys.stderr)
        if args.csv:  # After every scan, so that a long run can be read or stopped.
            write_csv(args.csv, rows)
    return rst(summarise(rows))
