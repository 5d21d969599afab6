"""Long runs, odd scales and sizes, small lesions, and what each damping rule is worth."""

from __future__ import annotations

import warnings
from argparse import Namespace
from dataclasses import replace
from statistics import fmean

import torch

from benchmarks import problems
from benchmarks.sweep import measure
from benchmarks.sweep_scans import load_sources, sweep_scans
from deepinv_dgec.comparison import methods, rivals
from deepinv_dgec.comparison.table import Row, lead
from deepinv_dgec.comparison.tuning import Tuner
from deepinv_dgec.optim import DGEC
from deepinv_dgec.tensors import box_mean, to_complex

ABLATIONS = {
    "all": {},
    "no cap": {"cap": 1e3},
    "no brake": {"brake": 1},
    "no fade": {"fade_after": 1e3},
    "no momentum": {"momentum": 0},
}
HARD_SETUPS = (1, "lines", 4), (1, "equispaced", 4), (1, "points", 16)


def stability(args: Namespace) -> list[Row]:
    """PSNR of 60 iterations without early stopping against the default run, and of that against zero filling."""
    tuner, long, results = Tuner(None), DGEC(max_iter=60, early_stop=False), {}
    for problem in problems.simulated(args.data, args.every, HARD_SETUPS):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            late = problem.score(to_complex(long(*problem.for_deepinv()))[0, 0])["psnr"]
        default, plain = (
            method(problem, tuner).psnr
            for method in (methods.dgec, methods.zero_filling)
        )
        results.setdefault(problem.group, []).append(
            (late - default, default - plain, len(caught))
        )
    rows = []
    for group, values in results.items():
        late, gain, restarts = zip(*values, strict=True)
        rows.append(
            {
                "problem": group,
                "60 iterations over default": lead(late),
                "default over zero filling": lead(gain),
                "long runs restarted": f"{sum(restarts)} of {len(values)}",
            }
        )
    return rows


def invariance(args: Namespace) -> list[Row]:
    """PSNR on one image of 256 by 256 with the data rescaled, and on a crop of 253 by 247."""
    tuner, rows = Tuner(args.cache), []
    seed, name, x = next(problems.square_images(args.data, 256))
    for setup in problems.SETUPS:
        problem = problems.simulate(x, name, *setup, seed)
        row = {"problem": problem.group}
        for scale in 1, 1e-9, 1e13:
            scaled = replace(
                problem, kspace=problem.kspace * scale, sigma=problem.sigma * scale
            )
            image = methods.dgec(scaled, tuner).image / scale
            row[f"times {scale:g}"] = f"{problem.score(image)['psnr']:.3f}"
        odd = problems.simulate(x[:253, :247], name, *setup, seed)
        row["253x247"] = f"{methods.dgec(odd, tuner).psnr:.3f}"
        rows.append(row)
    return rows


def lesions(args: Namespace) -> list[Row]:
    """
    The share of a lesion's contrast that is recovered.

    Each image gets 12 discs of radius 1.5 or 3 pixels, 10% brighter or darker than the tissue. The share is the
    difference between the reconstructions with and without them, projected onto the discs.
    """
    tuner, shares = Tuner(args.cache), {}
    for seed, name, x in problems.images(args.data, args.every):
        generator = torch.Generator().manual_seed(seed)
        tissue = box_mean(x.abs()[None, None], 9)[0, 0]
        places = (tissue > 0.5 * tissue.quantile(0.95)).nonzero()
        centres = places[torch.randperm(len(places), generator=generator)[:12]]
        rows, columns = (
            torch.arange(n) - c[:, None]
            for n, c in zip(x.shape, centres.T, strict=True)
        )
        distance = torch.hypot(rows[:, :, None].float(), columns[:, None].float())
        radii = torch.tensor([1.5, 3]).repeat_interleave(6)[:, None, None]
        signs = torch.tensor([1, -1]).repeat(6)[:, None, None]
        discs = 0.1 * signs * x.abs() * (distance <= radii)
        for setup in problems.SETUPS:
            plain, marked = (
                problems.simulate(v, name, *setup, seed)
                for v in (x, x + x.sgn() * discs.sum(0))
            )
            bart = methods.bart(plain, tuner)
            differences = {
                "D-GEC": methods.dgec(marked, tuner).image.abs()
                - methods.dgec(plain, tuner).image.abs(),
                "BART": rivals.pics(marked.kspace, marked.maps, bart.weight)[0].abs()
                - bart.image.abs(),
            }
            for method, difference in differences.items():
                share = (difference * discs).sum((1, 2)) / discs.square().sum((1, 2))
                for radius, part in zip((1.5, 3), share.chunk(2), strict=True):
                    shares.setdefault(plain.group, {}).setdefault(
                        f"{method}, radius {radius}", []
                    ).extend(part.tolist())
    return [
        {"problem": group}
        | {key: f"{fmean(values):.0%}" for key, values in columns.items()}
        for group, columns in shares.items()
    ]


def ablation(args: Namespace) -> list[Row]:
    """Each damping rule switched off, on small scans of the sweep: in the default run, and in 50 iterations."""
    scans = list(sweep_scans(load_sources(args.data), 3, 60, ((96, 96), (127, 97))))
    few_coils = [scan for scan in scans if len(scan.kspace) <= 2]
    rows, first = [], None
    for name, params in ABLATIONS.items():
        short, long = (
            DGEC(params_algo=params),
            DGEC(params_algo=params, max_iter=50, early_stop=False),
        )
        runs = [
            [measure(scan, True, model=model) for scan in some]
            for model, some in ((short, scans), (long, few_coils))
        ]
        first = first or runs
        row = {"rules": name}
        for label, ours, theirs in zip(
            ("default run", "50 iterations"), runs, first, strict=True
        ):
            gains = [a["psnr"] - b["psnr"] for a, b in zip(ours, theirs, strict=True)]
            diverged = sum(r["diverged"] for r in ours)
            row[label] = f"{lead(gains)}, {diverged} of {len(ours)} diverge"
        rows.append(
            row | {"iterations": f"{fmean(r['iterations'] for r in runs[0]):.1f}"}
        )
    return rows
