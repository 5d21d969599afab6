"""Run D-GEC beside its truth-tuned rivals: same data, same cores, same run.

suites whose --data holds .npz files of magnitude images, under the key "slices":
  simulated        PSNR, SSIM and seconds on the scans of two simulators
  sweep            how often the defaults fail, on seeded scans of every ordinary kind
  sharp            sharp, nearly noise-free scans, from k-space alone
  speed, curves    the time to reach BART's PSNR; PSNR against seconds
  command          dgec reconstruct beside ecalib and pics
  stability        60 iterations on hard problems
  invariance       other scales and an odd size
  lesions          the contrast that small lesions keep
  ablation         each damping rule switched off
  simulated-error  the predicted error against the true one
  noncartesian     radial and spiral scans
  noncartesian-error
                   their predicted error against the true one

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

the poster's suites, whose --data holds the folders "train" and "test", with images as `dgec train` reads them.
They keep their DnCNNs in --cache, by default build/poster, and first train those that it lacks:
  denoising        white, corr+corr and genie DnCNNs on noise that is coloured by subband
  recovery         D-GEC beside tuned PnP-PDS and D-VDAMP, with DnCNNs and with the default network
  defaults         every system at its defaults, beside zero filling
  tracking         predicted against true subband deviations, and the figures

suites whose --data holds the folders "kspace", "series" and "images/train":
  people           the PSNR of some weights on the held-out scans of people
  fine-tuning      what training on raw scans of the body gains on other such scans
  adaptation       what a scan gains from training on its own samples
  training-speed   patches per CPU second

other suites:
  noncartesian-real
                   --data holds .npz files with "kspace", "trajectory" and "shape"
  files            --data holds "files" (undersampled) and "kspace" (their full scans)
  memory           peak memory of small and large jobs
  interfaces       the time of each public call
  startup          the time of the imports and of the first call

OMP_NUM_THREADS sets the cores for every method.
"""

from __future__ import annotations

import argparse
import sys
from collections.abc import Callable
from pathlib import Path

from benchmarks import (
    error_maps,
    fastmri,
    noncartesian,
    preparation,
    quality,
    resources,
    robustness,
    series,
    series_maps,
    speed,
    sweep,
    training,
    volumes,
)
from benchmarks.poster import denoising, recovery, tracking
from benchmarks.poster.setup import HOLD_OUT, Setup
from deepinv_dgec.comparison.table import Row, rst, write_csv


def _by_name(*suites: Callable) -> dict[str, Callable]:
    return {suite.__name__.replace("_", "-"): suite for suite in suites}


#: Each takes the options, and returns the rows of a table or a finished text.
SUITES = dict.fromkeys(quality.SUITES, quality.quality) | _by_name(
    sweep.sweep,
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
    noncartesian.noncartesian_error,
    noncartesian.noncartesian_real,
    noncartesian.noncartesian_resampled,
    series.series,
    series.series_apart,
    series.series_fidelity,
    series_maps.series_maps,
    volumes.volumes,
    training.people,
    training.fine_tuning,
    training.adaptation,
    training.training_speed,
)
POSTER = _by_name(
    denoising.denoising, recovery.recovery, recovery.defaults, tracking.tracking
)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "python -m benchmarks",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("suite", choices=[*SUITES, *POSTER], metavar="SUITE")
    add("--data", type=Path, default=Path(), metavar="FOLDER")
    add(
        "--only",
        default="",
        metavar="REGEX",
        help="matched to 'group scan sampling', or to a row's name",
    )
    add("--every", type=int, default=1, metavar="N", help="take every Nth image")
    add(
        "--cache",
        type=Path,
        metavar="FOLDER",
        help="remember the rivals' best settings",
    )
    add("--csv", type=Path, metavar="FILE", help="write the rows behind the table")
    add(
        "--panels", type=Path, metavar="FOLDER", help="save the images and their errors"
    )

    add = parser.add_argument_group(", ".join(quality.SUITES)).add_argument
    add(
        "--methods",
        nargs="+",
        choices=quality.METHODS,
        metavar="NAME",
        help="instead of the suite's own: %(choices)s",
    )
    add(
        "--weights",
        default="default",
        help="the denoiser's; also for the sweep, training and non-Cartesian scans",
    )
    add(
        "--fresh-noise",
        type=float,
        default=0,
        metavar="X",
        help="real: add X times the scan's noise to the input only",
    )

    add = parser.add_argument_group("sweep").add_argument
    add("--seed", type=int, default=0)
    add("--count", type=int, default=300, metavar="N", help="number of scans")
    add("--true-maps", action="store_true", help="give the coil maps")

    add = parser.add_argument_group("fine-tuning").add_argument
    add("--tuning-steps", type=int, default=1250, metavar="N")
    add("--undersample", type=float, metavar="R", help="train on scans at this rate")

    add = parser.add_argument_group(", ".join(POSTER)).add_argument
    add(
        "--hold-out",
        nargs="+",
        default=HOLD_OUT,
        metavar="PATTERN",
        help="the training files to validate and tune on",
    )
    add("--steps", type=int, default=16000, help="training steps of each DnCNN")
    add("--figures", type=Path, metavar="FOLDER", help="tracking: write figures here")
    return parser


def _run(args: argparse.Namespace) -> str:
    if args.suite in POSTER:
        return POSTER[args.suite](Setup.of(args))
    result: str | list[Row] = SUITES[args.suite](args)
    if not result:
        raise ValueError("no problem matches; check --data and --only.")
    if isinstance(result, str):
        return result
    if args.csv:
        write_csv(args.csv, result)
    return rst(result)


def main(argv: list[str] | None = None) -> None:
    parser = _parser()
    args = parser.parse_args(argv)
    if min(args.count, args.every) < 1 or args.seed < 0:
        parser.error("--count and --every must be positive, and --seed not negative")
    try:
        print(_run(args))
    except (ValueError, OSError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
