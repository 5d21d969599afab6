"""Undersampled series with a known truth, and BART's models of them."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate

from benchmarks import problems
from deepinv_dgec.comparison import rivals
from deepinv_dgec.io.fourier import crop
from deepinv_dgec.physics import LineMaskGenerator, biot_savart_maps
from deepinv_dgec.scan.evaluation import object_mask
from deepinv_dgec.tensors import fft2c, ifft2c, power

#: Series are reduced to this side and this many frames, since tuning BART takes dozens of runs.
SIDE, FRAMES = 128, 13
COILS, SNR = 4, 35
#: BART's models: the regulariser of pics, up to the weight.
MODELS = {"temporal TV": "T:1024:0", "locally low rank": "L:3:3", "wavelets": "W:7:0"}


@dataclass(frozen=True)
class Series:
    """Masked k-space ``[T,N,H,W]``, its true maps ``[N,H,W]`` and its true complex frames."""

    name: str
    kspace: Tensor
    maps: Tensor
    truth: Tensor

    @property
    def inside(self) -> Tensor:
        return object_mask(self.truth.abs().amax(0))

    def score(self, frames: Tensor) -> dict[str, float]:
        """The PSNR of all frames' magnitudes, inside the object."""
        error = (frames.abs() - self.truth.abs())[:, self.inside].square().mean()
        psnr = 10 * math.log10(float(power(self.truth).max() / error))
        return {"psnr": psnr, "ssim": math.nan}


def _masks(shape: tuple[int, ...], acceleration: float) -> Tensor:
    lines = LineMaskGenerator(shape[-2:], acceleration)
    return lines.step(shape[0], seed=0)["mask"][:, :1]


def simulate(
    name: str, truth: Tensor, acceleration: float, one_mask: bool = False
) -> Series:
    """Scan frames ``[T,H,W]`` with random lines, which change from frame to frame."""
    maps = biot_savart_maps(COILS, truth.shape[1:])[0]
    full = fft2c(maps * truth[:, None])
    level = (power(full).mean() * 10 ** (-SNR / 10)).sqrt()
    noise = torch.randn_like(full, generator=torch.Generator().manual_seed(1))
    masks = _masks(full.shape, acceleration)[: 1 if one_mask else None]
    return Series(name, (full + level * noise) * masks, maps, truth)


def _stored(path: Path) -> Tensor:
    """The coil images ``[T,N,H,W]`` of at most ``FRAMES`` evenly spaced frames."""
    data = np.load(path)
    if "kspace" in data:
        images = ifft2c(torch.from_numpy(data["kspace"]))
    else:
        images = torch.from_numpy(data["frames"].astype(np.complex64))[:, None]
    return images[:: math.ceil(len(images) / FRAMES)]


def frames_of(path: Path) -> Tensor:
    """A series without coils, reduced by cropping k-space. Magnitudes get a smooth phase."""
    images = _stored(path)[:, 0]
    shrink = min(SIDE / max(images.shape[1:]), 1)
    size = [2 * round(n * shrink / 2) for n in images.shape[1:]]
    frames = ifft2c(crop(fft2c(images), size))
    if not images.imag.any():
        coarse = torch.randn(1, 1, 4, 4, generator=torch.Generator().manual_seed(0))
        phase = interpolate(coarse, size, mode="bicubic", align_corners=True)[0]
        frames = frames.abs() * torch.exp(1j * phase)
    return frames / frames.abs().max()


def _measured(name: str, images: Tensor, acceleration: float) -> Series:
    """A series with coils of its own, and an oversampled readout along the columns. Its maps are the full scan's."""
    height, width = images.shape[-2:]
    images = crop(images, (height // 2 * 2, width // 2)).mT
    full = fft2c(images / power(images).sum(1).max().sqrt())
    maps = rivals.ecalib(full[0])[0]
    truth = (maps.conj() * ifft2c(full)).sum(1)
    return Series(name, full * _masks(full.shape, acceleration), maps, truth)


def acceleration_for(frames: int) -> int:
    """Longer series bear more."""
    return 8 if frames >= 10 else 6 if frames > 2 else 5


def stored_series(folder: Path) -> Iterator[Series]:
    """Each file's series: fully sampled ``kspace`` ``[T,N,H,W]``, or ``frames`` ``[T,H,W]``."""
    for path in problems.npz_files(folder):
        images = _stored(path)
        acceleration = acceleration_for(len(images))
        if images.shape[1] > 1:
            yield _measured(path.stem, images, acceleration)
        else:
            yield simulate(path.stem, frames_of(path), acceleration)


def bolus(frame: Tensor, length: int = 12) -> tuple[Tensor, Tensor]:
    """A first pass of contrast agent through a heart in the middle of a frame, with breathing. Also its blood pool."""
    time = torch.arange(length)[:, None, None]
    rows, columns = (torch.linspace(-1, 1, n) for n in frame.shape)
    heart = torch.sigmoid(30 * (0.35 - torch.hypot(rows[:, None], columns)))
    level = frame.abs() / (frame.abs() * heart).quantile(0.99)
    blood = heart * torch.sigmoid(20 * (level - 0.6))
    # It reaches the right ventricle first, and the tissue last.
    age = ((time - 1 - 2 * torch.sigmoid(30 * columns)) / 2).clamp_min(0)
    uptake = torch.sigmoid(time - 7.0) * (1 - blood) * (0.3 + heart)
    frames = frame * (1 + 4 * blood * age**2 * (2 - 2 * age).exp() + uptake)
    shift = torch.sin(2 * torch.pi * time / 5) * rows[:, None]
    frames = ifft2c(fft2c(frames) * torch.exp(1j * torch.pi * shift))
    return frames / frames.abs().max(), (blood > 0.9) & (columns > 0.05)


def pics(series: Series, model: str, iterations: int, weight: float) -> Tensor:
    """BART's frames ``[T,H,W]``, from the true maps."""
    # With its default rho, ADMM is far from converged at small weights.
    options = f"-i {iterations} -u {10 * weight:g} -R {MODELS[model]}"
    inputs = (series.kspace, (10, 3, 0, 1)), (series.maps, (3, 0, 1))
    return rivals.bart(f"pics -w 1 {options}:{weight:g}", inputs, (10, 0, 1))[0]
