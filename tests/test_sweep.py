"""A small sweep: scans of every ordinary kind, from k-space alone and with the default settings."""

import math

import numpy as np
import pytest
import torch

from benchmarks.sweep import measure, summarise
from benchmarks.sweep_scans import draw_scan, sweep_scans
from deepinv_dgec.demo import head_slice
from deepinv_dgec.scan.sampling import calibration_region
from deepinv_dgec.tensors import fft2c, to_complex

SIZES = (64, 64), (72, 57)


@pytest.fixture(scope="module")
def sources():
    return [("head", np.asarray(to_complex(head_slice())[0].abs()))]


def test_scans_repeat_and_hold_what_they_say(sources):
    scan = draw_scan(sources, 0, 2, SIZES)
    *_, again = sweep_scans(sources, 0, 3, SIZES)
    assert torch.equal(scan.kspace, again.kspace)
    assert scan.labels != draw_scan(sources, 1, 2, SIZES).labels
    clean = fft2c(scan.maps * scan.truth)
    noise = (scan.kspace - clean)[:, scan.mask].abs().square().mean()
    assert float(noise) == pytest.approx(2 * scan.sigma**2, rel=0.1)
    snr = 10 * math.log10(clean.abs().square().mean() / noise)
    assert snr == pytest.approx(scan.labels["snr"], abs=0.5)


def test_the_defaults_are_right(sources):
    rows = [measure(scan) for scan in sweep_scans(sources, 0, 12, SIZES)]
    results = {row["measure"]: row["result"] for row in summarise(rows)}
    for fault in (
        "Below zero filling",
        "Divergence",
        "Two sets of maps, though nothing wraps",
        "Error map over 6 dB low",
    ):
        assert results[fault].startswith("0 of"), fault
    assert sum(abs(row["miss"]) < 3 for row in rows) >= 9
    assert all(0.8 < row["sigma_ratio"] < 2 for row in rows if row["coils"] > 1)


def test_point_masks_reach_beyond_their_central_block(sources):
    for scan in sweep_scans(sources, 0, 30, SIZES):
        if scan.labels["sampling"] == "points":
            block = scan.mask[calibration_region(scan.kspace, scan.mask)]
            assert scan.mask.sum() >= 1.5 * block.sum()
