"""The scores of ``dgec reconstruct --undersample``."""

from __future__ import annotations

from statistics import fmean
from typing import Any

from deepinv_dgec.cli.saving import Results
from deepinv_dgec.io import RawScan

#: The report's keys for the scores of our image, and for those of zero filling.
_KEYS = ("scores", "zero_filled_scores")


def add(results: Results, scan: RawScan, indices: list[int], factor: float) -> None:
    """Add the scores of each image, and of zero filling, to its record."""
    import torch

    from deepinv_dgec.comparison.full_scans import Sampling, slice_problems
    from deepinv_dgec.scan import zero_filled

    count, sampling = scan.shape[1], Sampling(factor)
    for row, index in enumerate(indices):
        for frame, problem in slice_problems(scan, index, sampling, range(count)):
            ours = torch.from_numpy(results.images[row, frame])
            pair = ours, zero_filled(problem.kspace)
            for key, image in zip(_KEYS, pair, strict=True):
                results.records[row * count + frame][key] = problem.score(image)


def means(records: list[dict[str, Any]]) -> dict[str, dict[str, float]]:
    """The mean scores of the images that have any."""
    return {
        key: {name: fmean(row[name] for row in rows) for name in rows[0]}
        for key in _KEYS
        if (rows := [record[key] for record in records if key in record])
    }


def summary(report: dict[str, Any]) -> str:
    """A report's mean scores, for people."""
    ours, plain = (
        "PSNR {psnr:.2f} dB, SSIM {ssim:.3f}".format(**report[key]) for key in _KEYS
    )
    return f"{ours} (zero-filled: {plain})"
