"""Run D-GEC beside its truth-tuned rivals: same data, same cores, same run.

suites whose --data holds .npz files of magnitude images, under the key "slices":
  simulated        PSNR, SSIM and seconds on three kinds of scan
  sharp            sharp, nearly noise-free scans, from k-space alone
  speed, curves    the time to reach BART's PSNR; PSNR against seconds
  command          dgec reconstruct beside ecalib and pics
  stability        60 iterations on hard problems
  invariance       other scales and an odd size
  lesions          the contrast that small lesions keep
  ablation         each damping rule switched off
  simulated-error  the predicted error against the true one
  noncartesian     radial and spiral scans

suites whose --data holds .npz files of fully sampled k-space, under the key "kspace":
  real             PSNR, SSIM and seconds from k-space alone
  noisy            the multi-coil scans with much fresh noise
  preparation      the time for mask, noise and maps
  fastmri          through deepinv's dataset and test loop
  real-error       the predicted error against the true one
  noncartesian-resampled
                   the multi-coil scans along spokes and spirals

suites whose --data holds .npz files of series or volumes, under "frames" or "kspace":
  series           the frames together, beside BART's temporal models
  series-apart     beside separate frames, where there is least to share
  series-fidelity  small changes, a bolus, T2* and the phase between echoes
  series-maps      what estimated maps cost without a calibration block
  volumes          beside BART's 3-D wavelets, and the phase between slices

other suites:
  noncartesian-real
                   --data holds .npz files with "kspace", "trajectory" and "shape"
  files            --data holds "files" (undersampled) and "kspace" (their full scans)
  memory           peak memory of small and large jobs
  interfaces       the time of each public call
  startup          the time of the imports and of the first call

The sweep, 300 seeded scans of every ordinary kind, has its own --help.
So have the poster's suites: denoising, recovery, defaults, tracking.

OMP_NUM_THREADS sets the cores for every method.
"""

from __future__ import annotations

import argparse
import re
import sys
from collections.abc import Iterable
from pathlib import Path

from benchmarks import (
    error_maps,
    fastmri,
    noncartesian,
    poster,
    preparation,
    problems,
    resources,
    robustness,
    series,
    series_maps,
    speed,
    sweep,
    table,
    volumes,
)
from benchmarks.methods import METHODS
from benchmarks.tuning import Tuner

DEFAULT_METHODS = {
    "simulated": ["dgec", "bart", "sigpy", "zero-filling"],
    "sharp": ["dgec", "dgec-unwhitened", "bart", "zero-filling"],
    "real": ["dgec", "bart", "bart-prepared", "sigpy", "zero-filling"],
    "noisy": ["dgec", "bart", "zero-filling"],
    "files": ["dgec", "bart", "zero-filling"],
}
#: Suites that make a table of their own.
TABLES = {
    suite.__name__.replace("_", "-"): suite
    for suite in (
        speed.speed,
        speed.curves,
        resources.command,
        resources.memory,
        resources.interfaces,
        resources.startup,
        robustness.stability,
        robustness.invariance,
        robustness.lesions,
        robustness.ablation,
        error_maps.simulated_error,
        error_maps.real_error,
        preparation.preparation,
        fastmri.fastmri,
        noncartesian.noncartesian,
        noncartesian.noncartesian_real,
        noncartesian.noncartesian_resampled,
        series.series,
        series.series_apart,
        series.series_fidelity,
        series_maps.series_maps,
        volumes.volumes,
    )
}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "python -m benchmarks",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("suite", choices=[*DEFAULT_METHODS, *TABLES], metavar="SUITE")
    add("--data", type=Path, default=Path(), metavar="FOLDER")
    add("--methods", nargs="+", choices=METHODS, help="instead of the suite's own")
    add("--only", default="", metavar="REGEX", help="matched to 'group scan sampling'")
    add("--every", type=int, default=1, metavar="N", help="take every Nth image")
    add(
        "--fresh-noise",
        type=float,
        default=0,
        metavar="X",
        help="real: add X times the scan's noise to the input only",
    )
    add(
        "--cache", type=Path, metavar="FOLDER", help="remember the rivals' best weights"
    )
    add("--csv", type=Path, metavar="FILE", help="write one row per problem and method")
    add(
        "--panels", type=Path, metavar="FOLDER", help="save the images and their errors"
    )
    return parser


def _problems(args: argparse.Namespace) -> Iterable[problems.Problem]:
    if args.suite in ("simulated", "sharp"):
        found = getattr(problems, args.suite)(args.data, args.every)
    elif args.suite in ("files", "noisy"):
        found = getattr(problems, args.suite)(args.data)
    else:
        found = problems.real(args.data, args.fresh_noise)
    return (
        p for p in found if re.search(args.only, f"{p.group} {p.name} {p.sampling}")
    )


def _compare(args: argparse.Namespace) -> list[table.Row]:
    tuner, rows = Tuner(args.cache), []
    for problem in _problems(args):
        names = args.methods or DEFAULT_METHODS[args.suite]
        results = {name: METHODS[name](problem, tuner) for name in names}
        labels = {
            "group": problem.group,
            "scan": problem.name,
            "sampling": problem.sampling,
        }
        for name, result in results.items():
            fields = {
                key: value for key, value in vars(result).items() if key != "image"
            }
            rows.append(labels | {"method": name} | fields)
        psnrs = (f"{name} {result.psnr:.2f}" for name, result in results.items())
        print(*labels.values(), *psnrs, sep=" | ", file=sys.stderr)
        if args.panels:
            table.save_panel(args.panels, problem, results)
    return rows


def main() -> None:
    if sys.argv[1:2] and sys.argv[1] in poster.SUITES:
        return poster.main()
    if sys.argv[1:2] == ["sweep"]:
        return sweep.main()
    args = _parser().parse_args()
    args.every = max(args.every, 1)
    try:
        rows = TABLES.get(args.suite, _compare)(args)
    except (ValueError, OSError) as error:
        sys.exit(f"error: {error}")
    if not rows:
        sys.exit("error: no problem matches; check --data and --only.")
    if args.csv:
        table.write_csv(args.csv, rows)
    print(table.rst(rows) if args.suite in TABLES else table.report(rows))


if __name__ == "__main__":
    main()
