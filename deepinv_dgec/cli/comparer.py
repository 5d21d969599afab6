"""Working through the scans of ``dgec compare``."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import typer

from deepinv_dgec.cli.compare_files import Outputs, as_cell
from deepinv_dgec.cli.given import select_indices
from deepinv_dgec.cli.messages import complain, plain_warnings, say
from deepinv_dgec.comparison import methods, rivals, table
from deepinv_dgec.comparison.full_scans import Sampling, slice_problems
from deepinv_dgec.comparison.problem import Problem
from deepinv_dgec.comparison.tuning import Tuner
from deepinv_dgec.io import open_scan
from deepinv_dgec.io.folders import Listing
from deepinv_dgec.models import CorrCorr
from deepinv_dgec.optim import DGEC
from deepinv_dgec.scan.sampling import find_mask

_FOOTNOTE = """\
Scores are of magnitudes inside the object, against the full scan with its own noise.
Rivals were tuned against that truth for each image; their seconds are those of one run."""


def choose_methods(names: list[str] | None, weights: str) -> dict[str, methods.Method]:
    """D-GEC, zero filling, and the named rivals or else the usual ones."""
    if not names:
        names = ["wavelet", "bart-best"] if rivals.has_bart() else ["wavelet"]
    for name in names:
        if name not in methods.METHODS:
            raise ValueError(
                f"--method {name} is unknown; choose from {', '.join(methods.METHODS)}"
            )
        if name.startswith("bart"):
            rivals.check_bart()
    chosen = {name: methods.METHODS[name] for name in ("dgec", "zero-filling", *names)}
    model = DGEC(CorrCorr(pretrained=weights))
    return chosen | {"dgec": partial(methods.dgec, model=model)}


@dataclass
class Comparer:
    """The options of ``dgec compare``, and its results so far."""

    layout: dict[str, Any]
    samplings: Sequence[Sampling]
    slices: str | None
    frames: str | None
    methods: dict[str, methods.Method]
    tuner: Tuner
    outputs: Outputs
    _rows: list[table.Row] = field(default_factory=list, init=False)
    _failures: int = field(default=0, init=False)

    def run(self, listing: Listing, names_from: Path | None) -> bool:
        """
        Compare on each file, print the means, and return whether nothing failed.

        :param pathlib.Path names_from: the folder from which the table names the scans. Without it they are numbered.
        """
        for number, path in enumerate(listing.files, 1):
            name = as_cell(path.relative_to(names_from)) if names_from else str(number)
            with self._carrying_on(path), plain_warnings(path):
                self._scan(path, number, name)
        for remark in listing.remarks():
            say(remark)
        if self._rows:
            typer.echo(table.rst(table.means(self._rows)) + _FOOTNOTE)
            say(f"Wrote {self.outputs.table}, and pictures in {self.outputs.pictures}")
        return not self._failures

    @contextmanager
    def _carrying_on(self, source: object) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            complain(error, source)
            self._failures += 1

    def _scan(self, path: Path, number: int, name: str) -> None:
        with open_scan(path, **self.layout) as scan:
            if scan.read_trajectory:
                raise ValueError(
                    "this scan is non-Cartesian, and only Cartesian scans can be compared; "
                    "use 'dgec reconstruct'"
                )
            slices, count = scan.shape[:2]
            indices = select_indices(self.slices or str(slices // 2), slices)
            frames = select_indices(self.frames or "0", count, "frames")
            say(f"scan {number} is {path}: {scan}")
            before = len(self._rows), self._failures
            for sampling in self.samplings:
                # One acceleration may be too high for a scan that takes the others.
                with self._carrying_on(f"{path}, {sampling}"):
                    for index in indices:
                        for frame, problem in slice_problems(
                            scan, index, sampling, frames
                        ):
                            labels = {"scan": name, "slice": index, "frame": frame}
                            title = (
                                f"scan {number} slice {index} frame {frame} {sampling}"
                            )
                            self._compare(problem, labels, title)
            if before == (len(self._rows), self._failures):
                raise ValueError("holds nothing but zeros there; choose other --slices")

    def _compare(self, problem: Problem, labels: table.Row, title: str) -> None:
        """Run every method on one image, and save at once, so that a long run can be read or stopped."""
        picture, results = self.outputs.picture(title.replace(" ", "_")), {}
        for name, method in self.methods.items():
            with self._carrying_on(f"{title}, {name}"):
                results[name] = method(problem, self.tuner)
        say(
            f"{title}: " + ", ".join(f"{n} {r.psnr:.2f} dB" for n, r in results.items())
        )
        assert problem.truth is not None
        acquired, kept = (
            int(find_mask(k).sum()) for k in (problem.truth, problem.kspace)
        )
        labels = labels | {
            "sampling": problem.sampling,
            "acceleration": round(acquired / kept, 2),
            "picture": picture.name,
        }
        table.draw(picture, problem, results)
        self._rows += table.result_rows(labels, results)
        table.write_csv(self.outputs.table, self._rows)
