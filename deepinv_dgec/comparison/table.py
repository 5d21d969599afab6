"""Results as CSV, as reST tables and as image panels."""

from __future__ import annotations

import csv
from collections import defaultdict
from collections.abc import Sequence
from operator import itemgetter
from pathlib import Path
from statistics import fmean
from typing import Any

from deepinv_dgec.comparison.problem import Problem
from deepinv_dgec.comparison.tuning import Result
from deepinv_dgec.io.atomic import atomic_path
from deepinv_dgec.io.fourier import crop
from deepinv_dgec.plots import plot_recoveries

Row = dict[str, Any]


def result_rows(labels: Row, results: dict[str, Result]) -> list[Row]:
    """One row for each method's result on a problem."""
    return [
        labels
        | {"method": name}
        | {k: v for k, v in vars(result).items() if k != "image"}
        for name, result in results.items()
    ]


def write_csv(path: Path, rows: list[Row]) -> None:
    with (
        atomic_path(path) as temporary,
        temporary.open("w", newline="", encoding="utf-8") as file,
    ):
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(
            {k: f"{v:.6g}" if isinstance(v, float) else v for k, v in row.items()}
            for row in rows
        )


def rst(rows: list[Row]) -> str:
    """A simple reST table of rows that share their keys."""
    cells = [list(rows[0]), *([str(value) for value in row.values()] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    rule = ["=" * width for width in widths]
    lines = rule, cells[0], rule, *cells[1:], rule
    return "".join(
        "  ".join(map(str.ljust, line, widths)).rstrip() + "\n" for line in lines
    )


def grouped(rows: list[Row], *keys: str) -> dict[tuple[str, ...], list[Row]]:
    """The rows that agree in some columns, in the order of their first appearance."""
    groups = defaultdict(list)
    for row in rows:
        groups[tuple(row[key] for key in keys)].append(row)
    return groups


def lead(gains: Sequence[float]) -> str:
    """The mean of some gains in dB, and the worst of them."""
    worst = f" (worst {min(gains):+.2f})" if len(gains) > 1 else ""
    return f"{fmean(gains):+.2f}{worst}"


def means(rows: list[Row]) -> list[Row]:
    """Per sampling and method, the mean scores, and D-GEC's lead on the images that both have reconstructed."""
    image = itemgetter("scan", "slice", "frame", "sampling")
    ours = {image(row): row["psnr"] for row in rows if row["method"] == "dgec"}
    table = []
    for (sampling, method), runs in grouped(rows, "sampling", "method").items():
        leads = [ours[image(run)] - run["psnr"] for run in runs if image(run) in ours]
        table.append(
            {
                "sampling": sampling,
                "method": method,
                "images": len(runs),
                "PSNR (dB)": f"{fmean(run['psnr'] for run in runs):.2f}",
                "SSIM": f"{fmean(run['ssim'] for run in runs):.3f}",
                "seconds": f"{fmean(run['seconds'] for run in runs):.2f}",
                "D-GEC's lead (dB)": lead(leads) if leads and method != "dgec" else "",
            }
        )
    return table


def draw(path: Path, problem: Problem, results: dict[str, Result]) -> None:
    """Save the reference and each method's image, above their errors on one scale."""
    size = problem.reference.shape
    images = {name: crop(r.image.squeeze(0), size) for name, r in results.items()}
    figure = plot_recoveries(problem.reference, images)
    # The table's scores may count fewer pixels than the plot's own.
    titles = ["reference", *(f"{name}, {r.psnr:.2f} dB" for name, r in results.items())]
    for axes, title in zip(figure.axes, titles, strict=False):
        axes.set_title(title)
    with atomic_path(path) as temporary:
        figure.savefig(temporary, dpi=150)
