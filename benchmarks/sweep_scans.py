"""Seeded scans of every ordinary kind. Masks and phases owe nothing to the training simulator."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from PIL import Image
from torch import Tensor

from benchmarks.problems import npz_files
from deepinv_dgec.physics import biot_savart_maps, birdcage_maps
from deepinv_dgec.tensors import fft2c

Size = tuple[int, int]
#: Per source, its name and its magnitude slices ``[n, H, W]``.
Sources = Sequence[tuple[str, np.ndarray]]

SIZES = (96, 96), (128, 128), (144, 112), (127, 161), (192, 160), (224, 224)
COILS = 1, 2, 4, 8, 12, 16, 32
SAMPLINGS = "points", "lines", "equispaced"


@dataclass(frozen=True)
class SweepScan:
    """Masked k-space ``[N, H, W]``, and all that it was made from.

    ``maps`` have a root-sum-of-squares of 1, so ``truth`` carries the coils' shading.
    ``sigma`` is per real channel, and ``labels`` says what was drawn, ready for a CSV.
    """

    kspace: Tensor
    truth: Tensor
    maps: Tensor
    mask: Tensor
    sigma: float
    labels: dict[str, Any]


def load_sources(folder: Path) -> Sources:
    """The slices of each .npz file in a folder."""
    return [(path.stem, np.load(path)["slices"]) for path in npz_files(folder)]


def _axes(size: Size) -> tuple[np.ndarray, np.ndarray]:
    """Row and column coordinates from -1 to 1, with 0 at ``n // 2``."""
    rows, columns = ((np.arange(n) - n // 2) / (n / 2) for n in size)
    return rows[:, None], columns[None]


def _magnitude(rng: Generator, image: np.ndarray, size: Size, zoom: bool) -> np.ndarray:
    """The image at another size. Zooming in makes the anatomy run off the edges."""
    extent = np.array(image.shape[::-1])
    kept = extent * (rng.uniform(0.55, 0.8, 2) if zoom else 1)
    corner = (extent - kept) * rng.uniform(0.25, 0.75, 2)
    resized = Image.fromarray(image.astype(np.float32)).resize(
        size[::-1], Image.Resampling.LANCZOS, box=(*corner, *(corner + kept))
    )
    return np.asarray(resized).clip(0)


def _phase(rng: Generator, size: Size, strong: bool) -> np.ndarray:
    """A shim's polynomial. A strong one also has the bumps of air and bone."""
    u, v = _axes(size)
    terms = np.broadcast_arrays(u, v, u * u, v * v, u * v)
    phase = np.tensordot(rng.normal(0, 2.0 if strong else 0.3, 5), terms, 1)
    for _ in range(4 if strong else 0):
        row, column = rng.uniform(-0.7, 0.7, 2)
        distance = np.hypot(u - row, v - column) / rng.uniform(0.1, 0.3)
        phase += rng.normal(0, 1.5) * np.exp(-(distance**2))
    return phase + rng.uniform(0, 2 * np.pi)


def _coils(rng: Generator, count: int, size: Size) -> tuple[str, Tensor]:
    if count == 1:
        return "uniform", torch.ones(1, *size, dtype=torch.complex64)
    if rng.random() < 0.5:
        return "birdcage", birdcage_maps(count, size)[0]
    return "biot-savart", biot_savart_maps(
        count,
        size,
        loop_radius=rng.uniform(0.03, 0.08),
        distance=rng.uniform(0.18, 0.24),
        rotation=rng.uniform(0, 2 * np.pi),
        normalize=bool(rng.random() < 0.6),
    )[0]


def _at_random(
    rng: Generator, radius: np.ndarray, centre: np.ndarray, rate: float
) -> np.ndarray:
    """The centre, and a weighted draw without replacement that falls off with the radius."""
    weight = (1 + (radius / rng.uniform(0.15, 0.6)) ** 2) ** -rng.uniform(0.5, 1.5)
    waits = np.where(centre, 0, rng.exponential(size=radius.shape) / weight)
    return waits <= np.quantile(waits, rate)


def _mask(
    rng: Generator, size: Size, sampling: str, coils: int, partial: bool
) -> np.ndarray:
    u, v = _axes(size)
    half = rng.choice([6, 8, 10, 12])
    rows, columns = (
        (offset >= -half) & (offset < half)
        for offset in (np.rint(u * size[0] / 2), np.rint(v * size[1] / 2))
    )
    most = 3 if coils <= 2 else 4
    if sampling == "points":
        # On a small grid the block could use up the samples. Half as many must lie
        # outside it, even after partial Fourier has taken a quarter of those.
        rate = max(1 / rng.uniform(2, 2 * most), 1.75 * (rows & columns).mean())
        mask = _at_random(rng, np.hypot(u, v), rows & columns, rate)
    elif sampling == "lines":
        rate = max(1 / rng.uniform(2, most + 1), 3 * half / size[1])
        mask = _at_random(rng, abs(v), columns, rate)
    else:
        step = rng.integers(2, most + 1)
        mask = columns | (np.arange(size[1]) % step == rng.integers(step))
    if partial:
        mask = mask & (v >= -rng.choice([0.5, 0.75]))
    return np.broadcast_to(mask, size).copy()


def draw_scan(
    sources: Sources, seed: int, index: int, sizes: Sequence[Size] = SIZES
) -> SweepScan:
    """Scan number ``index`` of a sweep, which does not depend on the scans before it."""
    rng = np.random.default_rng([seed, index])
    name, slices = sources[rng.integers(len(sources))]
    number, size = rng.integers(len(slices)), sizes[rng.integers(len(sizes))]
    count, sampling = int(rng.choice(COILS)), str(rng.choice(SAMPLINGS))
    zoom, strong, partial = (rng.random(3) < (0.3, 0.5, 0.25)).tolist()
    snr = rng.uniform(8, 55)

    image = _magnitude(rng, slices[number], size, zoom)
    array, maps = _coils(rng, count, size)
    shading = torch.linalg.vector_norm(maps, dim=0)
    truth = shading * torch.from_numpy(image * np.exp(1j * _phase(rng, size, strong)))
    truth, maps = (truth / truth.abs().max()).to(torch.complex64), maps / shading
    if rng.random() < 0.5:
        mask = torch.from_numpy(_mask(rng, size, sampling, count, partial))
    else:
        mask = torch.from_numpy(
            _mask(rng, size[::-1], sampling, count, partial).T.copy()
        )

    # The SNR is that of a sample of one coil, on average and before masking.
    sigma = float(truth.abs().square().mean() / count / 2 * 10 ** (-snr / 10)) ** 0.5
    noise = torch.from_numpy(rng.standard_normal((*maps.shape, 2), np.float32))
    kspace = (fft2c(maps * truth) + sigma * torch.view_as_complex(noise)) * mask
    rim = torch.cat([truth[[0, -1]].flatten(), truth[:, [0, -1]].flatten()]).abs()
    labels = {
        "index": index,
        "image": f"{name}[{number}]",
        "size": f"{size[0]}x{size[1]}",
        "touches_edge": bool((rim > 0.1).float().mean() > 0.1),
        "coils": count,
        "array": array,
        "snr": round(snr, 1),
        "phase": "strong" if strong else "weak",
        "sampling": sampling,
        "partial_fourier": partial,
        "acceleration": round(mask.numel() / int(mask.sum()), 2),
    }
    return SweepScan(kspace, truth, maps, mask, sigma, labels)


def sweep_scans(
    sources: Sources, seed: int = 0, count: int = 300, sizes: Sequence[Size] = SIZES
) -> Iterator[SweepScan]:
    """The first ``count`` scans of the sweep with this seed."""
    return (draw_scan(sources, seed, index, sizes) for index in range(count))
