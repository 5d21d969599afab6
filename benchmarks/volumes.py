"""Volumes at 8x with simulated coils, from k-space alone, beside BART's 3-D wavelets."""

from __future__ import annotations

import math
import os
import re
from argparse import Namespace
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
from deepinv.utils import MRIMixin
from torch import Tensor

from benchmarks import problems
from deepinv_dgec import reconstruct
from deepinv_dgec.comparison import rivals
from deepinv_dgec.comparison.problem import Problem
from deepinv_dgec.comparison.table import Row
from deepinv_dgec.comparison.tuning import Tuner
from deepinv_dgec.io.fourier import crop
from deepinv_dgec.physics import PointMaskGenerator, biot_savart_maps
from deepinv_dgec.physics.coils import root_sum_of_squares
from deepinv_dgec.scan.evaluation import object_mask
from deepinv_dgec.scan.grids import resize_kspace
from deepinv_dgec.tensors import power

#: The most slices, and the most voxels along the other axes. BART's tuning on more takes too long.
SLICES, SIDE = 32, 128
COILS, ACCELERATION, SNR = 8, 8, 35
_SPACE = -3, -2, -1
#: BART's dimensions for coils and space.
_DIMS = 3, 0, 1, 2


@dataclass(frozen=True)
class Volume(Problem):
    """A problem with k-space ``[N, D, H, W]``, which is fully sampled along ``D``."""

    def score(self, image: Tensor) -> dict[str, float]:
        error = (image.abs() - self.reference)[self.inside].square().mean()
        psnr = 10 * math.log10(self.reference.max() ** 2 / error)
        return {"psnr": psnr, "ssim": math.nan}


def ring_maps(coils: int, shape: tuple[int, ...]) -> Tensor:
    """``[N, D, H, W]`` of two rings of loops, one at each end, whose fields twist along the volume."""
    depths = torch.linspace(-1, 1, shape[0])
    maps = torch.stack(
        [
            biot_savart_maps(
                coils, shape[1:], rotation=0.1 * float(z), normalize=False
            )[0]
            for z in depths
        ],
        1,
    )
    ring = torch.arange(coils)[:, None] % 2 * 2 - 1
    maps = maps * ((1 + 0.25 * (depths - ring) ** 2) ** -1.5)[..., None, None]
    return maps / root_sum_of_squares(maps, 0)


def _image(path: Path) -> Tensor | None:
    """The central slices at a lower resolution, or ``None`` for a scan that has no reference."""
    with np.load(path) as file:
        if "frames" in file:
            image = torch.from_numpy(file["frames"].astype(np.complex64))
            z, y, x = torch.meshgrid(
                *(torch.linspace(-1, 1, n) for n in image.shape), indexing="ij"
            )
            image = image * torch.exp(1j * (x + 0.7 * y**2 + 0.5 * z))
        elif (
            kspace := torch.from_numpy(file["kspace"][0])
        ).count_nonzero() > 0.9 * kspace.numel():
            image = MRIMixin.ifft(kspace, dim=_SPACE)
        else:
            return None
    image = crop(image, (SLICES, *image.shape[1:]))
    shrink = min(SIDE / max(image.shape[1:]), 1)
    size = [2 * int(n * shrink / 2) for n in image.shape[1:]]
    image = MRIMixin.ifft(resize_kspace(MRIMixin.fft(image), size))
    return image / image.abs().max()


def simulated(folder: Path) -> Iterator[Volume]:
    for path in problems.npz_files(folder):
        if (image := _image(path)) is None:
            continue
        maps = ring_maps(COILS, image.shape)
        kspace = MRIMixin.fft(maps * image, dim=_SPACE)
        deviation = math.sqrt(power(kspace).mean() * 10 ** (-SNR / 10))
        rng = torch.Generator().manual_seed(0)
        kspace += deviation * torch.randn(
            kspace.shape, dtype=kspace.dtype, generator=rng
        )
        centre = min(20, min(image.shape[1:]) // 4)
        generator = PointMaskGenerator(image.shape[1:], ACCELERATION, centre, power=4)
        mask = generator.step(seed=0)["mask"][0, 0] > 0
        inside = torch.stack([object_mask(plane) for plane in image.abs()])
        yield Volume(
            "volume",
            path.stem,
            "points",
            kspace * mask,
            image.abs(),
            inside,
            mask,
            maps,
            truth=image,
        )


def phase_steps(image: Tensor, truth: Tensor) -> Tensor:
    """For each pair of neighbouring slices, the rms change of the smooth error in phase, weighted by brightness."""
    offset = image * truth.conj()
    steps = torch.nn.functional.avg_pool2d(
        torch.view_as_real(offset[1:] * offset[:-1].conj()).movedim(-1, 1), 8
    )
    steps = torch.complex(steps[:, 0], steps[:, 1])
    return (
        (steps.abs() * steps.angle() ** 2).sum((1, 2)) / steps.abs().sum((1, 2))
    ).sqrt()


def _pics(kspace: Tensor, maps: Tensor, weight: float) -> Tensor:
    command = f"pics -S -e -i 100 -R W:7:0:{weight:g}"
    return rivals.bart(command, [(kspace, _DIMS), (maps, _DIMS)], _DIMS[1:])[0]


def _timed(run: Callable[[], Tensor]) -> tuple[Tensor, float]:
    """A result, and the processor's seconds for it, those of BART included."""
    start = sum(os.times()[:4])
    return run(), sum(os.times()[:4]) - start


def _row(p: Volume, tuner: Tuner) -> Row:
    assert p.maps is not None and p.truth is not None
    whole, seconds = _timed(lambda: reconstruct(p.kspace, axes="cxyz").image)
    apart = reconstruct(MRIMixin.ifft(p.kspace, dim=(1,)), axes="csxy").image
    known = reconstruct(p.kspace, axes="cxyz", coil_maps=p.maps).image
    (found,) = rivals.bart("ecalib -m 1", [(p.kspace, _DIMS)], _DIMS)
    own = tuner(p, "bart 3-D", partial(_pics, p.kspace, found))
    given = tuner(p, "bart 3-D, true maps", partial(_pics, p.kspace, p.maps))
    _, rival_seconds = _timed(partial(_pics, p.kspace, found, own.weight))
    psnrs = {
        "dgec": p.score(whole)["psnr"],
        "slices apart": p.score(apart)["psnr"],
        "bart": own.psnr,
        "dgec, true maps": p.score(known)["psnr"],
        "bart, true maps": given.psnr,
    }
    steps = (f"{phase_steps(x, p.truth).max():.3f}" for x in (whole, apart))
    return (
        {"volume": p.name, "shape": "x".join(map(str, p.reference.shape))}
        | {name: f"{psnr:.2f}" for name, psnr in psnrs.items()}
        | {"phase step, whole / apart": " / ".join(steps)}
        | {"seconds, dgec / pics": f"{seconds:.1f} / {rival_seconds:.1f}"}
    )


def volumes(args: Namespace) -> list[Row]:
    """PSNR in dB inside the object, the largest step in phase between slices in radians, and processor time."""
    tuner = Tuner(args.cache)
    return [
        _row(p, tuner) for p in simulated(args.data) if re.search(args.only, p.name)
    ]
