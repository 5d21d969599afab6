"""Run D-GEC beside its truth-tuned rivals: same data, same cores, same run.

suites, and what --data must hold:
  simulated    .npz files of magnitude images, under the key "slices"
  sharp        the same; sharp, nearly noise-free scans from k-space alone
  real         .npz files of fully sampled k-space, under the key "kspace"
  preparation  the same; the time for mask, noise and maps
  files        the folders "files" (undersampled) and "kspace" (their full scans)

The poster's suites have their own --help: denoising, recovery, defaults, tracking.

OMP_NUM_THREADS sets the cores for every method.
"""

from __future__ import annotations

import argparse
import re
import sys
from collections.abc import Iterable
from pathlib import Path

from benchmarks import poster, problems, table
from benchmarks.methods import METHODS
from benchmarks.preparation import time_preparation
from benchmarks.tuning import Tuner

DEFAULT_METHODS = {
    "simulated": ["dgec", "bart", "sigpy", "zero-filling"],
    "sharp": ["dgec", "dgec-unwhitened", "bart", "zero-filling"],
    "real": ["dgec", "bart", "bart-prepared", "sigpy", "zero-filling"],
    "files": ["dgec", "bart", "zero-filling"],
    "preparation": [],
}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "python -m benchmarks",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("suite", choices=DEFAULT_METHODS)
    add("--data", type=Path, required=True, metavar="FOLDER")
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
        found = getattr(problems, args.suite)(args.data, max(args.every, 1))
    elif args.suite == "files":
        found = problems.files(args.data)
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
    args = _parser().parse_args()
    timing = args.suite == "preparation"
    try:
        rows = time_preparation(_problems(args)) if timing else _compare(args)
    except (ValueError, OSError) as error:
        sys.exit(f"error: {error}")
    if not rows:
        sys.exit("error: no problem matches; check --data and --only.")
    if args.csv:
        table.write_csv(args.csv, rows)
    print(table.rst(rows) if timing else table.report(rows))


if __name__ == "__main__":
    main()
