"""Results as CSV, as reST tables and as image panels."""

from __future__ import annotations

import csv
from collections import defaultdict
from pathlib import Path
from statistics import fmean
from typing import Any

from matplotlib.figure import Figure

from benchmarks.problems import Problem
from benchmarks.tuning import Result

Row = dict[str, Any]


def write_csv(path: Path, rows: list[Row]) -> None:
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)


def rst(rows: list[Row]) -> str:
    """A simple reST table of rows that share their keys."""
    cells = [list(rows[0]), *([str(value) for value in row.values()] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    rule = ["=" * width for width in widths]
    lines = rule, cells[0], rule, *cells[1:], rule
    return "".join(
        "  ".join(map(str.ljust, line, widths)).rstrip() + "\n" for line in lines
    )


def _grouped(rows: list[Row], *keys: str) -> dict[tuple[str, ...], list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[tuple(row[key] for key in keys)].append(row)
    return groups


def _cells(rows: list[Row]) -> Row:
    """Per method, the mean PSNR / SSIM / seconds; then D-GEC's gain over BART."""
    methods = {name: runs for (name,), runs in _grouped(rows, "method").items()}
    cells = {
        name: "{:.2f} / {:.3f} / {:.2f}".format(
            *(fmean(run[key] for run in runs) for key in ("psnr", "ssim", "seconds"))
        )
        for name, runs in methods.items()
    }
    if "dgec" in methods and "bart" in methods:
        pairs = zip(methods["dgec"], methods["bart"], strict=True)
        gains = [ours["psnr"] - theirs["psnr"] for ours, theirs in pairs]
        worst = f" (worst {min(gains):+.2f})" if len(gains) > 1 else ""
        cells["dB over bart"] = f"{fmean(gains):+.2f}{worst}"
    return cells


def report(rows: list[Row]) -> str:
    """One table of all problems, and one of the groups' means."""
    problems = [
        {"group": group, "scan": scan, "sampling": sampling} | _cells(runs)
        for (group, scan, sampling), runs in _grouped(
            rows, "group", "scan", "sampling"
        ).items()
    ]
    groups = _grouped(rows, "group")
    # "multi-coil, tuning" and "multi-coil, held out" are also pooled as "multi-coil".
    for (group,), runs in list(groups.items()):
        if "," in group:
            groups[(f"{group.partition(',')[0]}, all",)] += runs
    means = [
        {"group": group} | _cells(runs)
        for (group,), runs in [*sorted(groups.items()), (("all",), rows)]
    ]
    return f"Each cell is PSNR in dB / SSIM / seconds.\n\n{rst(problems)}\n{rst(means)}"


def save_panel(folder: Path, problem: Problem, results: dict[str, Result]) -> None:
    """The reference and each method's image, above their errors times 5."""
    reference = problem.reference
    images = {"reference": reference} | {
        f"{name}, {result.psnr:.2f} dB": result.image.abs()
        for name, result in results.items()
    }
    figure = Figure(figsize=(3.5 * len(images), 7.4), layout="constrained")
    style = {"cmap": "gray", "vmin": 0, "vmax": float(reference.quantile(0.999))}
    for (title, image), (above, below) in zip(
        images.items(), figure.subplots(2, len(images)).T, strict=True
    ):
        above.set_title(title)
        above.imshow(image, **style)
        below.imshow(5 * (image - reference).abs(), **style)
        above.axis("off")
        below.axis("off")
    folder.mkdir(parents=True, exist_ok=True)
    name = f"{problem.name} {problem.sampling} {problem.group}".replace(",", "")
    figure.savefig(folder / f"{name.replace(' ', '_')}.png")
