"""Reproduce the poster. Each suite prints its tables as reST.

suites:
  denoising  white, corr+corr and genie DnCNNs on noise that is coloured by subband
  recovery   D-GEC beside tuned PnP-PDS and D-VDAMP, with DnCNNs and with the default network
  defaults   every system at its defaults, beside zero filling
  tracking   predicted against true subband deviations, and the figures

--data must hold the folders "train" and "test", with images as `dgec train` reads them.
DnCNNs that --cache lacks are trained first.
"""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

from benchmarks.poster.denoising import denoising
from benchmarks.poster.recovery import defaults, recovery
from benchmarks.poster.setup import HOLD_OUT, Setup
from benchmarks.poster.tracking import tracking

SUITES = {suite.__name__: suite for suite in (denoising, recovery, defaults, tracking)}


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m benchmarks",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("suite", choices=SUITES)
    add("--data", type=Path, required=True, metavar="FOLDER")
    add(
        "--cache",
        type=Path,
        default=Path("build/poster"),
        metavar="FOLDER",
        help="keeps weights, tuned settings and scores",
    )
    add(
        "--hold-out",
        nargs="+",
        default=HOLD_OUT,
        metavar="PATTERN",
        help="the training files to validate and tune on",
    )
    add("--steps", type=int, default=16000, help="training steps of each DnCNN")
    add("--only", default="", metavar="REGEX", help="recovery: the rows to run")
    add("--figures", type=Path, metavar="FOLDER", help="tracking: write figures here")
    options = vars(parser.parse_args())
    try:
        print(SUITES[options.pop("suite")](Setup(**options)))
    except (ValueError, OSError) as error:
        sys.exit(f"error: {error}")
