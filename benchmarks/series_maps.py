"""What the estimated maps and noise level cost a series in which no frame has a calibration block."""

from __future__ import annotations

import re
import sys
from argparse import Namespace

import torch
from torch import Tensor

from benchmarks import series_scans as scans
from deepinv_dgec import reconstruct
from deepinv_dgec.comparison.table import Row
from deepinv_dgec.physics import LineMaskGenerator, biot_savart_maps
from deepinv_dgec.tensors import fft2c, power

#: No setting was chosen on these.
NAMES = "cine_scd04", "ir_kidney", "megre_kidney_siemens"
#: The kind of mask, its acceleration, and the coils.
SETUPS = ("random", 8, 4), ("interleaved", 5, 8)


def _lines(kind: str, acceleration: int, frames: int, width: int) -> Tensor:
    if kind == "interleaved":
        return (
            torch.arange(width) - 2 * torch.arange(frames)[:, None]
        ) % acceleration == 0
    generator = LineMaskGenerator((1, width), acceleration, 0, power=4)
    return generator.step(frames, seed=0)["mask"][:, 0, 0]


def _cell(name: str, truth: Tensor, kind: str, acceleration: int, coils: int) -> str:
    maps = biot_savart_maps(coils, truth.shape[1:])[0]
    full = fft2c(maps * truth[:, None])
    level = float(power(full).mean() * 10 ** (-scans.SNR / 10)) ** 0.5
    full += level * torch.randn_like(full, generator=torch.Generator().manual_seed(1))
    lines = _lines(kind, acceleration, len(truth), truth.shape[-1])
    series = scans.Series(name, full * lines[:, None, None], maps, truth)
    sigma = level / 2**0.5
    try:
        alone = reconstruct(series.kspace, axes="tcxy")
    except ValueError:
        return "refused"
    results = [
        reconstruct(series.kspace, axes="tcxy", **known)
        for known in ({"coil_maps": maps, "sigma": sigma}, {"coil_maps": maps})
    ]
    best, noise, own = (series.score(r.image)["psnr"] for r in (*results, alone))
    ratio = alone.report[0]["sigma"] / sigma
    return f"{best:.1f} / {noise - best:+.1f} ({ratio:.2f}) / {own - noise:+.1f}"


def series_maps(args: Namespace) -> list[Row]:
    """PSNR with the true maps and noise level / the change by the estimated level (its ratio) / and by the maps."""
    truths = {name: scans.frames_of(args.data / f"{name}.npz") for name in NAMES}
    truths["bolus and breathing"] = scans.bolus(truths[NAMES[0]][0])[0]
    rows = []
    for name, truth in truths.items():
        if re.search(args.only, name):
            cells = {
                "{} {}x, {} coils".format(*s): _cell(name, truth, *s) for s in SETUPS
            }
            rows.append({"series": name} | cells)
            print(*rows[-1].values(), sep=" | ", file=sys.stderr)
    return rows
