"""How well D-GEC predicts the error at its denoiser's input, and the poster's figures."""

from __future__ import annotations

from pathlib import Path

import torch
from torch import Tensor

from benchmarks.poster.scans import COLUMNS, SIZE, Scan, simulate
from benchmarks.poster.setup import Setup
from benchmarks.poster.systems import SYSTEMS, evaluate
from deepinv_dgec import DGEC, plots
from deepinv_dgec.comparison.table import rst
from deepinv_dgec.optim import DGECState

#: The iterations that are judged. The QQ plots show the last.
FIRST, LAST = 5, 10
#: The test image that the figures show.
SHOWN = 5


def _states(scan: Scan, iterations: int) -> list[DGECState]:
    states: list[DGECState] = []
    model = DGEC(max_iter=iterations, early_stop=False, callback=states.append)
    model(scan.y, scan.physics)
    return states


def _misses(scan: Scan) -> Tensor:
    """Predicted over true deviation in dB, per iteration and subband."""
    states = _states(scan, LAST)[FIRST - 1 :]
    predicted, true = plots.subband_deviations(scan.truth, states)
    return 20 * (predicted / true).log10()


def _figures(setup: Setup, folder: Path) -> None:
    scan, images = simulate(setup.test_images(SIZE), 1, 4)[SHOWN], {}
    for algorithm in "D-GEC", "D-VDAMP", "PnP-PDS":
        name = f"{algorithm}, default"
        settings = evaluate(setup, name, 1, 4)["settings"]
        images[algorithm] = SYSTEMS[name].run(setup, scan, settings)[:, :1]
    states = _states(scan, 20)
    folder.mkdir(parents=True, exist_ok=True)
    for name, figure in {
        "recoveries": plots.plot_recoveries(scan.truth, images),
        "deviations": plots.plot_deviations(scan.truth, states),
        "qq": plots.plot_qq(scan.truth, states[LAST - 1]),
    }.items():
        figure.savefig(folder / f"poster_{name}.png", dpi=72)


def tracking(setup: Setup) -> str:
    """The miss of the predicted deviation over all test images and subbands, in dB."""
    images, rows = setup.test_images(SIZE), []
    for column, sampling in COLUMNS.items():
        misses = torch.stack([_misses(s) for s in simulate(images, *sampling)])
        rows.append(
            {
                "scan": column,
                "median miss": f"{misses.abs().median():.2f}",
                "90th percentile": f"{misses.abs().quantile(0.9):.2f}",
                "median bias": f"{misses.median():+.2f}",
            }
        )
    if setup.figures:
        _figures(setup, setup.figures)
    return rst(rows)
