"""Whole processes: their time and memory, and how both grow."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import time
import timeit
from argparse import Namespace
from pathlib import Path

import h5py
import numpy as np
import torch
from torch import Tensor

from benchmarks import problems
from benchmarks.noncartesian_scans import whole
from deepinv_dgec import DGEC, CorrCorr, WaveletMRI, prepare, reconstruct
from deepinv_dgec.comparison import rivals
from deepinv_dgec.comparison.problem import Problem
from deepinv_dgec.comparison.table import Row
from deepinv_dgec.demo import head_slice
from deepinv_dgec.physics import (
    LineMaskGenerator,
    PointMaskGenerator,
    PoissonMaskGenerator,
    biot_savart_maps,
    radial_trajectory,
)
from deepinv_dgec.tensors import to_channels, to_complex

_IMPORTS = "import deepinv_dgec.scan, deepinv_dgec.io, deepinv_dgec.demo"
_ITERATE = """
from deepinv_dgec import DGEC
from deepinv_dgec.demo import head_slice, simulate_scan
from deepinv_dgec.physics import PointMaskGenerator
mask = PointMaskGenerator((320, 320), 8).step(seed=0)["mask"]
DGEC(max_iter={}, early_stop=False)(*simulate_scan(head_slice((320, 320)), mask, 8))
"""


def _python(*arguments: str | Path) -> tuple[float, float]:
    """Seconds and peak megabytes of a new Python process."""
    # A child starts with its parent's peak, so a small process stands in between.
    launcher = (
        "import resource, subprocess, sys;"
        "subprocess.run(sys.argv[1:], check=True, capture_output=True);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    start = time.perf_counter()
    command = [
        sys.executable,
        "-c",
        launcher,
        sys.executable,
        *map(os.fspath, arguments),
    ]
    kibibytes = int(subprocess.check_output(command))
    return time.perf_counter() - start, kibibytes * 1024 / 1e6


def _head(size: tuple[int, int], coils: int) -> Problem:
    x = to_complex(head_slice(size))[0, 0]
    return problems.simulate(x, "head", coils, "lines", 4, 0)


def _reconstruct_file(slices: list[Tensor]) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as folder:
        with h5py.File(source := Path(folder, "scan.h5"), "w") as file:
            data = file.create_dataset("kspace", (len(slices), *slices[0].shape), "c8")
            for index, kspace in enumerate(slices):
                data[index] = kspace.numpy()
        return _python(
            "-m", "deepinv_dgec", "reconstruct", source, Path(folder, "image.npy")
        )


def _reconstruct_radial() -> tuple[float, float]:
    trajectory = whole(radial_trajectory(512, 977), (512, 512))
    coils = biot_savart_maps(32, (512, 512))[0] * to_complex(head_slice((512, 512)))[0]
    kspace = trajectory.forward(coils)
    kspace += 1e-3 * torch.randn(
        kspace.shape, dtype=kspace.dtype, generator=torch.Generator().manual_seed(0)
    )
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "scan.npz")
        np.savez(source, kspace=kspace, trajectory=trajectory.points, shape=(512, 512))
        return _python(
            "-m", "deepinv_dgec", "reconstruct", source, Path(folder, "image.npy")
        )


def memory(args: Namespace) -> list[Row]:
    """Time and peak memory above the imports."""
    base_seconds, base = _python("-c", _IMPORTS)
    runs = {
        f"DGEC, 8x320x320, {n} iterations": _python("-c", _ITERATE.format(n))
        for n in (10, 40)
    }
    kspace = _head((640, 320), 32).kspace
    for n in 3, 30:
        runs[f"dgec reconstruct, {n} slices of 32x640x320"] = _reconstruct_file(
            [kspace] * n
        )
    runs["dgec reconstruct, 32x977x1024 radial, to 512x512"] = _reconstruct_radial()
    return [
        {
            "job": job,
            "seconds": f"{seconds - base_seconds:.1f}",
            "MB": f"{peak - base:.0f}",
        }
        for job, (seconds, peak) in runs.items()
    ]


def command(args: Namespace) -> list[Row]:
    """``dgec reconstruct`` as a whole process, beside ``ecalib`` and ``pics``, on 16 slices of 8x320x320."""
    square = [x for _, _, x in problems.subjects(args.data, 320)]
    slices = [
        problems.simulate(square[i % len(square)], "", 8, "lines", 4, 0).kspace
        for i in range(16)
    ]
    ours, _ = _reconstruct_file(slices)
    start = time.perf_counter()
    for kspace in slices:
        rivals.pics(kspace, rivals.ecalib(kspace), 1e-3)
    return [
        {
            "dgec reconstruct": f"{ours:.1f} s",
            "ecalib + pics": f"{time.perf_counter() - start:.1f} s",
        }
    ]


def interfaces(args: Namespace) -> list[Row]:
    """Milliseconds of each interface on small and large problems, the better of two calls."""
    table: dict[str, Row] = {}
    for side, coils in (160, 4), (320, 4), (512, 4), (320, 32):
        for name, call in _calls((side, side), coils).items():
            seconds = min(timeit.repeat(call, number=1, repeat=2))
            table.setdefault(name, {"call": name})[f"{coils}x{side}x{side}"] = (
                f"{1e3 * seconds:.0f}"
            )
    return list(table.values())


def startup(args: Namespace) -> list[Row]:
    """Seconds of a new process, up to its imports and up to its first and second image of 4x320x320."""
    call = "\nfrom deepinv_dgec import DGEC\nfrom deepinv_dgec.demo import *\nfrom deepinv_dgec.physics import *\n"
    call += "scan = simulate_scan(head_slice((320, 320)), LineMaskGenerator((320, 320)).step(seed=0)['mask'])\n"
    jobs = {
        "dgec --help": ("-m", "deepinv_dgec", "--help"),
        "import deepinv": ("-c", "import deepinv"),
        "import reconstruct": ("-c", "from deepinv_dgec import reconstruct"),
        "simulate a scan": ("-c", call),
        "and reconstruct it": ("-c", call + "DGEC()(*scan)"),
        "and reconstruct it twice": ("-c", call + "DGEC()(*scan); DGEC()(*scan)"),
    }
    return [
        {"process": name, "seconds": f"{min(_python(*job)[0] for _ in range(2)):.2f}"}
        for name, job in jobs.items()
    ]


def _calls(size: tuple[int, int], coils: int) -> dict:
    problem = _head(size, coils)
    (y, physics), x = problem.for_deepinv(), to_channels(problem.truth[None, None])
    model, denoiser = DGEC(max_iter=6, early_stop=False), CorrCorr()
    wavelet = WaveletMRI(physics)
    return {
        "FFT of the coils": lambda: torch.fft.fft2(problem.kspace),
        "DGEC, 6 iterations": lambda: model(y, physics),
        "CorrCorr": torch.no_grad()(lambda: denoiser(x, 0.1)),
        "WaveletMRI, adjoint and forward": lambda: wavelet.A_A_adjoint(y),
        "prepare": lambda: prepare(problem.kspace),
        "reconstruct, 6 iterations": lambda: reconstruct(problem.kspace, model=model),
        "point mask": lambda: PointMaskGenerator(size, 4).step(),
        "line mask": lambda: LineMaskGenerator(size, 4).step(),
        "Poisson mask": lambda: PoissonMaskGenerator(size, 4).step(),
        "Biot-Savart maps": lambda: biot_savart_maps(coils, size),
    }
