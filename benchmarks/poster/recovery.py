"""The recovery table, and every system at its defaults."""

from __future__ import annotations

import re

import torch

from benchmarks.poster.scans import COLUMNS, simulate
from benchmarks.poster.setup import Setup, score
from benchmarks.poster.systems import SYSTEMS, evaluate
from deepinv_dgec import DGEC
from deepinv_dgec.baselines import DAMP, DVDAMP, VDAMP, PnPPDS, WhitenedVAMP
from deepinv_dgec.comparison.table import rst


def recovery(setup: Setup) -> str:
    """PSNR / SSIM on the test images, and the settings that were tuned for them."""
    scores, settings = [], []
    for name, system in SYSTEMS.items():
        if not re.search(setup.only, name):
            continue
        row = {"system, network": name} | dict.fromkeys(COLUMNS, "n/a")
        tuned = {"system, network": name, "settings": ""} | row
        for column, (coils, acceleration) in COLUMNS.items():
            if coils == 1 or system.algorithm is not DVDAMP:
                cell = evaluate(setup, name, coils, acceleration)
                row[column] = "{:.2f} / {:.3f}".format(*cell["scores"])
                tuned["settings"] = ", ".join(cell["settings"])
                tuned[column] = ", ".join(map(str, cell["settings"].values()))
        scores.append(row)
        settings += [tuned] if system.start else []
    if not scores:
        raise ValueError(f"--only matches none of {list(SYSTEMS)}.")
    return "\n".join(rst(rows) for rows in (scores, settings) if rows)


def defaults(setup: Setup) -> str:
    """PSNR / SSIM of the untuned systems on one coil at rate 1/4. They are quick, so the images are larger."""
    truth = setup.test_images(256)
    scans, rows = simulate(truth, 1, 4), []
    zero_filled = [scan.physics.A_adjoint(scan.y) for scan in scans]
    floor, _ = score(torch.cat(zero_filled), truth)
    for name, model in {
        "zero filling": lambda y, physics: physics.A_adjoint(y),
        "VDAMP()": VDAMP(),
        'VDAMP("S")': VDAMP("S"),
        "DAMP()": DAMP(),
        "WhitenedVAMP()": WhitenedVAMP(),
        "DVDAMP()": DVDAMP(),
        "PnPPDS()": PnPPDS(),
        "DGEC()": DGEC(),
    }.items():
        psnr, ssim = score(torch.cat([model(s.y, s.physics) for s in scans]), truth)
        rows.append(
            {
                "system": name,
                "PSNR / SSIM": f"{psnr:.2f} / {ssim:.3f}",
                "dB over zero filling": f"{psnr - floor:+.2f}",
            }
        )
    return rst(rows)
