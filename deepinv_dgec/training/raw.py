"""Raw scans as training data: their frames as they were measured, and targets from those that are fully sampled."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import torch
from deepinv.physics import GaussianNoise, LinearPhysics
from torch import Tensor

from deepinv_dgec.io.raw import RawScan
from deepinv_dgec.optim import DGEC
from deepinv_dgec.physics.simulation import plainest_physics
from deepinv_dgec.scan import prepare
from deepinv_dgec.tensors import fft2c, ifft2c, power, to_channels, to_complex
from deepinv_dgec.training.draws import log_uniform, normal, random_window, reorient
from deepinv_dgec.training.masks import draw_masks
from deepinv_dgec.training.scans import Scans

_packaged_model = cache(DGEC)


def posed(
    kspace: Tensor, masks: Tensor, maps: Tensor, sigma: Tensor
) -> tuple[Tensor, LinearPhysics]:
    """deepinv's data and physics for k-space ``[B,N,H,W]``, masks ``[B,1,H,W]`` and maps ``[B,S,N,H,W]``."""
    y, noise = to_channels((kspace * masks)[:, None]), GaussianNoise(sigma)
    if maps.shape[2] == 1 and (maps == 1).all():
        return y[:, :, 0], plainest_physics(masks, None, noise)
    return y, plainest_physics(masks, maps, noise)


def _white(like: Tensor, rng: np.random.Generator) -> Tensor:
    """Complex noise with a deviation of one in each real channel."""
    return torch.view_as_complex(normal(rng, *like.shape, 2))


@dataclass(frozen=True)
class Measured:
    """A frame's k-space ``[N,H,W]``, mask ``[H,W]`` and maps ``[S,N,H,W]``, with white noise of level ``sigma``."""

    kspace: Tensor
    mask: Tensor
    maps: Tensor
    sigma: float

    @property
    def nbytes(self) -> int:
        return self.kspace.nbytes + self.maps.nbytes

    def pose(self, device: torch.device) -> tuple[Tensor, LinearPhysics]:
        """A batch of this one frame."""
        parts = self.kspace, self.mask[None], self.maps, torch.tensor(self.sigma)
        return posed(*(part[None].to(device) for part in parts))


def measured_frames(scan: RawScan, index: int) -> Iterator[Measured]:
    """The frames of one slice that hold data, calibrated as for a reconstruction, in units near one."""
    separate = scan.read_calibration
    one = replace(
        scan,
        shape=(1, *scan.shape[1:]),
        read=lambda _: scan.read(index),
        read_calibration=separate and (lambda _: separate(index)),
    )
    y, physics = prepare(one, share_maps=True)
    kspaces = to_complex(y).view(len(y), -1, *y.shape[-2:])
    all_maps = getattr(physics, "coil_maps", torch.ones_like(kspaces))
    all_maps = all_maps.reshape(len(y), -1, *kspaces.shape[1:])
    sigmas = physics.noise_model.sigma.flatten().tolist()
    for kspace, mask, maps, sigma in zip(
        kspaces, physics.mask[:, 0], all_maps, sigmas, strict=True
    ):
        if kspace.any():
            # A batch is padded with empty coils and sets.
            coils, sets = maps.any((0, 2, 3)), maps.any((1, 2, 3))
            gain, level = (float(x.abs().max()) for x in (maps, ifft2c(kspace)))
            yield Measured(
                kspace[coils] / level, mask, maps[sets][:, coils] / gain, sigma / level
            )


@dataclass(frozen=True)
class FullFrame:
    """
    A fully sampled frame, in units in which the 99.5th percentile of its image is one.

    Its own inverse FFT would be a poor target, since it shares its noise with the input and so teaches the network
    to keep noise. The target is its reconstruction, which stands for the mean of the truth given all samples.
    """

    #: That reconstruction and its predicted rms error, ``[S,H,W]``.
    image: Tensor
    error: Tensor
    #: The coils' images ``[N,H,W]``, with their real noise, and the maps ``[S,N,H,W]``.
    coils: Tensor
    maps: Tensor
    sigma: float

    @property
    def nbytes(self) -> int:
        return sum(x.nbytes for x in (self.image, self.error, self.coils, self.maps))

    @classmethod
    def of(cls, frame: Measured) -> FullFrame | None:
        """Reconstruct a frame. One that shows only noise gives nothing."""
        result = _packaged_model().solve(*frame.pose(torch.device("cpu")), warn=False)
        image, error = to_complex(result.image)[0], result.error[0].nan_to_num(0)
        bright = float(np.percentile(image[0].abs().numpy(), 99.5))
        if result.diverged or not bright > frame.sigma:
            return None
        # What partial Fourier left out is filled in, so that any mask can be cut from any window.
        unseen = fft2c((frame.maps * image[:, None]).sum(0))
        unseen += frame.sigma * _white(unseen, np.random.default_rng(0))
        coils = ifft2c(torch.where(frame.mask > 0, frame.kspace, unseen))
        image, error, coils = (x / bright for x in (image, error, coils))
        return cls(image, error, coils, frame.maps, frame.sigma / bright)

    def window(self, size: int, rng: np.random.Generator) -> FullFrame:
        """A random square, flipped at random, and at times with more noise."""
        parts = self.image, self.error, self.coils, self.maps.flatten(0, 1)
        stack = reorient(random_window(torch.cat(parts), size, rng), rng)
        image, error, coils, maps = stack.split([len(part) for part in parts])
        sigma = self.sigma
        if rng.random() < 0.3:
            more = log_uniform(rng, 0.002, 0.05) * float(power(coils).mean()) ** 0.5
            coils, sigma = coils + more * _white(coils, rng), np.hypot(sigma, more)
        maps = maps.unflatten(0, self.maps.shape[:2])
        return FullFrame(image, error.real, coils, maps, float(sigma))


@dataclass(frozen=True)
class RawDraft:
    """Windows of full frames that have equally many sets and coils, and masks ``[B,1,H,W]`` to undersample them."""

    windows: Sequence[FullFrame]
    masks: Tensor

    @classmethod
    def of(
        cls, frames: Sequence[FullFrame], size: int, rng: np.random.Generator
    ) -> RawDraft | None:
        """Cut windows from the frames that are like the first, or return nothing if those miss their maps."""
        shape = frames[0].maps.shape[:2]
        alike = (f.window(size, rng) for f in frames if f.maps.shape[:2] == shape)
        if not (windows := [window for window in alike if window.maps.any()]):
            return None
        return cls(windows, draw_masks(len(windows), size, shape[1], rng))

    def measure(
        self, rng: np.random.Generator, device: torch.device, ideal: bool = False
    ) -> Scans:
        """
        Undersample the windows.

        :param bool ideal: leave the targets as they are. Otherwise each gets noise of its predicted error, so that
            the network does not learn to predict too little error.
        """
        image, error, coils, maps = (
            torch.stack([getattr(window, name) for window in self.windows]).to(device)
            for name in ("image", "error", "coils", "maps")
        )
        if not ideal:
            image = image + 0.5**0.5 * error * _white(image, rng).to(device)
        sigma = error.new_tensor([window.sigma for window in self.windows])
        y, physics = posed(fft2c(coils), self.masks.to(device), maps, sigma)
        return Scans(to_channels(image), y, physics)
