"""The undersampled problems, each with the answer that it is scored against."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from deepinv.physics.generator import EquispacedMaskGenerator
from torch import Tensor
from torch.nn.functional import interpolate

from deepinv_dgec.comparison.problem import Problem, against_full_scan
from deepinv_dgec.io import open_scan
from deepinv_dgec.io.fourier import crop
from deepinv_dgec.physics.masks import (
    LineMaskGenerator,
    PointMaskGenerator,
    centred_slice,
    kspace_radius,
)
from deepinv_dgec.physics.noise_estimation import estimate_noise_covariance
from deepinv_dgec.physics.simulation import simulate_scan
from deepinv_dgec.physics.whitening import mix_coils
from deepinv_dgec.scan import undersample, zero_filled
from deepinv_dgec.scan.evaluation import object_mask
from deepinv_dgec.scan.sampling import acquired_range, find_mask
from deepinv_dgec.tensors import fft2c, ifft2c, to_channels, to_complex

#: The real scans that settings may be chosen on. The others are reported apart.
TUNING_SCANS = {
    "brain_pvdamp_8ch",
    "brain_wrap_8ch",
    "phantom_twix_2ch",
    "brain_t2_loraks_1ch",
    "knee_stanford_1ch",
}
#: Coils, kind of mask and acceleration.
Setup = tuple[int, str, int]
SETUPS = (1, "points", 4), (4, "points", 8), (8, "lines", 4)
#: Scans stored with the readout last. They are transposed, for line masks drop columns.
READOUT_LAST = {"phantom_twix_2ch", "phantom_pulseq_1ch"}


def _mask(
    kind: str, acceleration: int, size: tuple[int, ...], seed: int, centre: int = 0
) -> Tensor:
    generator = {
        "points": lambda: PointMaskGenerator(size, acceleration, center_size=centre),
        "lines": lambda: LineMaskGenerator(size, acceleration),
        "equispaced": lambda: EquispacedMaskGenerator(size, acceleration),
    }[kind]()
    return generator.step(seed=seed)["mask"][0, 0] > 0


def _noise(shape: tuple[int, ...], seed: int) -> Tensor:
    """Complex Gaussian noise of variance 1."""
    return torch.randn(
        shape, dtype=torch.complex64, generator=torch.Generator().manual_seed(seed)
    )


def npz_files(folder: Path) -> list[Path]:
    paths = sorted(folder.glob("*.npz"))
    if not paths:
        raise ValueError(
            f"{folder} holds no .npz files; see --help for what --data needs."
        )
    return paths


def images(folder: Path, every: int) -> Iterator[tuple[int, str, Tensor]]:
    """Every so many slices of the folder, with a seed, a peak of 1 and a smooth phase."""
    slices = (
        (f"{path.stem}[{i}]", image)
        for path in npz_files(folder)
        for i, image in enumerate(np.load(path)["slices"])
    )
    for seed, (name, image) in enumerate(slices):
        if seed % every == 0:
            coarse = _noise((1, 1, 4, 4), seed).real
            phase = interpolate(coarse, image.shape, mode="bicubic", align_corners=True)
            yield (
                seed,
                name,
                torch.polar(torch.tensor(image / image.max()).float(), phase[0, 0]),
            )


def subjects(folder: Path, side: int) -> Iterator[tuple[int, str, Tensor]]:
    """One of :func:`images` for each subject, named by the start of its file, the largest first and brought to a size."""
    found: dict[str, list[tuple[int, str, Tensor]]] = {}
    for image in sorted(images(folder, 1), key=lambda i: -min(*i[2].shape, side)):
        found.setdefault(image[1].split("_")[0], []).append(image)
    for slices in found.values():
        seed, name, x = slices[min(1, len(slices) - 1)]
        if min(x.shape) < side:
            parts = interpolate(
                to_channels(x[None, None]), (side, side), mode="bicubic"
            )
            x = to_complex(parts)[0, 0]
        yield seed, name, crop(x, (side, side))


def square_images(folder: Path, side: int) -> Iterator[tuple[int, str, Tensor]]:
    """Those of :func:`images` that are ``side`` pixels high and wide."""
    return (image for image in images(folder, 1) if image[2].shape == (side, side))


def simulate(
    x: Tensor, name: str, coils: int, kind: str, acceleration: int, seed: int
) -> Problem:
    """A scan of ``x`` at 40 dB SNR, with known maps, scored over all pixels."""
    mask, sampling = _mask(kind, acceleration, x.shape, seed), f"{kind} {acceleration}x"
    y, physics = simulate_scan(
        to_channels(x[None, None]), mask.float(), coils, 40, seed
    )
    kspace = to_complex(y).view(coils, *x.shape)
    maps = physics.coil_maps[0] if coils > 1 else torch.ones_like(kspace)
    sigma = float(physics.noise_model.sigma)
    everywhere = torch.ones_like(mask)
    group = f"{coils}-coil {sampling}"
    return Problem(
        group, name, sampling, kspace, x.abs(), everywhere, mask, maps, sigma, x
    )


def simulated(
    folder: Path, every: int = 1, setups: tuple[Setup, ...] = SETUPS
) -> Iterator[Problem]:
    """Each setup's scan of each image."""
    for seed, name, x in images(folder, every):
        for setup in setups:
            yield simulate(x, name, *setup, seed)


def sharp(folder: Path, every: int = 1) -> Iterator[Problem]:
    """8 coils at 70 dB SNR, cropped to half of k-space so that its edge is mostly signal."""
    for seed, name, x in images(folder, every):
        x = ifft2c(crop(fft2c(x), [n // 4 * 2 for n in x.shape]))
        y, _ = simulate_scan(
            to_channels(x[None, None]), torch.ones(x.shape), 8, 70, seed
        )
        plain = to_complex(y)[0, 0]
        fermi = torch.sigmoid((0.9 - kspace_radius(*x.shape)) / 0.08)
        for group, full in ("plain", plain), ("apodised", plain * fermi):
            for acceleration in 2, 3:
                mask = torch.zeros(x.shape[1], dtype=torch.bool)
                mask[::acceleration] = mask[centred_slice(len(mask), 20)] = True
                yield against_full_scan(
                    group, name, f"every {acceleration} lines", full * mask, full
                )


def load_scan(path: Path) -> Tensor:
    """A fully sampled scan, with its readout down the rows."""
    full = torch.from_numpy(np.load(path)["kspace"])
    return full.mT.contiguous() if path.stem in READOUT_LAST else full


def real(folder: Path, fresh_noise: float = 0.0) -> Iterator[Problem]:
    """:func:`masked` on each scan of a folder."""
    for path in npz_files(folder):
        yield from masked(path.stem, load_scan(path), fresh_noise)


def masked(name: str, full: Tensor, fresh_noise: float = 0.0) -> Iterator[Problem]:
    """Three masks on a full scan. ``fresh_noise`` times its own noise is added to the input only."""
    acquired = find_mask(full)
    values, vectors = torch.linalg.eigh(
        estimate_noise_covariance(full[None], acquired[None])[0]
    )
    noise = mix_coils(vectors * values.clamp(min=0).sqrt(), _noise(full.shape, 0))
    region = tuple(slice(*span) for span in acquired_range(acquired))
    coils = "multi-coil" if len(full) > 1 else "single-coil"
    group = f"{coils}, {'tuning' if name in TUNING_SCANS else 'held out'}"
    for kind, acceleration in ("points", 6), ("lines", 4), ("equispaced", 3):
        mask = torch.zeros_like(acquired)
        mask[region] = _mask(kind, acceleration, mask[region].shape, seed=0, centre=24)
        kspace = (full + fresh_noise * noise) * mask
        yield against_full_scan(group, name, f"{kind} {acceleration}x", kspace, full)


def noisy(folder: Path) -> Iterator[Problem]:
    """The multi-coil scans, whole and at 2x, with fresh noise of a tenth of the mean tissue signal per real channel."""
    for path in npz_files(folder):
        if len(full := load_scan(path)) == 1:
            continue
        reference, acquired = zero_filled(full), find_mask(full)
        sigma = 0.1 * reference[object_mask(reference)].mean()
        kspace = (full + 2**0.5 * sigma * _noise(full.shape, 0)) * acquired
        lines = torch.zeros(full.shape[-1], dtype=torch.bool)
        lines[::2] = lines[centred_slice(len(lines), 24)] = True
        group = "tuning" if path.stem in TUNING_SCANS else "held out"
        for sampling, mask in ("whole", 1), ("every 2 lines", lines):
            problem = against_full_scan(group, path.stem, sampling, kspace * mask, full)
            yield replace(problem, shares_noise=False)


def files(folder: Path) -> Iterator[Problem]:
    """Published files, read as the command line reads them, and their full scans."""
    for name, truth, columns in (
        ("und2x2.cfl", "brain_espirit_8ch", slice(None)),
        ("smallfov.cfl", "brain_wrap_8ch", slice(44, 212)),
        ("demo_brain_data.mat", "brain_pvdamp_8ch", slice(None)),
    ):
        full = load_scan(folder / "kspace" / f"{truth}.npz")[..., columns]
        with open_scan(folder / "files" / name) as scan:
            kspace = torch.tensor(scan.read(0)[0])
        # The files and their full scans were published in different units.
        full = full * (kspace.abs().sum() / full[kspace != 0].abs().sum())
        yield against_full_scan("files", name, "as stored", kspace, full)
        if find_mask(kspace).all():
            yield against_full_scan(
                "files", name, "lines 4x", undersample(kspace, 4), full
            )
