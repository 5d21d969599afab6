"""Random k-space sampling masks, as deepinv physics generators."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import torch
from deepinv.physics.generator import PhysicsGenerator
from torch import Tensor


def centred_slice(size: int, width: int) -> slice:
    """The ``width`` indices of an axis around its DC sample, ``size // 2``."""
    start = size // 2 - width // 2
    return slice(start, start + width)


def kspace_radius(height: int, width: int) -> Tensor:
    """Distance of every sample from DC, 1 at the middle of each edge."""
    rows, columns = ((torch.arange(n) - n // 2) / (n / 2) for n in (height, width))
    return torch.hypot(rows[:, None], columns)


class _MaskGenerator(PhysicsGenerator, ABC):
    """Argument checks, batching and seeding for a rule that draws one mask."""

    def __init__(
        self,
        img_size: tuple[int, ...],
        acceleration: float,
        rng: torch.Generator | None,
        device: str | torch.device,
    ) -> None:
        super().__init__(rng=rng, device=device)
        if len(img_size) not in (2, 3) or min(img_size) < 1:
            raise ValueError(f"img_size must be (H, W) or (C, H, W), got {img_size}.")
        if not 1 <= acceleration < math.inf:
            raise ValueError(f"acceleration must be at least 1, got {acceleration}.")
        self.img_size = tuple(img_size)
        self.acceleration = acceleration

    def _budget(self, centre: Tensor) -> float:
        """How many of the candidates to sample, given those that are always sampled."""
        budget = max(centre.numel() / self.acceleration, 1)
        if centre.sum() > budget:
            raise ValueError(
                f"The fully sampled centre takes {int(centre.sum())} of {centre.numel()} "
                f"positions, but acceleration {self.acceleration} allows {int(budget)}. "
                "Shrink the centre or lower the acceleration."
            )
        return budget

    def _density(self, radius: Tensor, centre: Tensor, power: float) -> Tensor:
        """Solve ``min(1, (1 - radius)^power + c)`` for the ``c`` that meets the budget."""
        spare = self._budget(centre) - centre.sum()
        profile = (1 - radius.double()).clamp(min=0)[~centre] ** power
        # At high accelerations the polynomial alone would leave nothing for the edge.
        profile *= (0.75 * spare / profile.sum().clamp(min=1e-30)).clamp(max=1)
        low, high = 0.0, 1.0
        for _ in range(30):
            c = (low + high) / 2
            enough = (profile + c).clamp(max=1).sum() >= spare
            low, high = (low, c) if enough else (c, high)
        density = torch.ones_like(radius)
        density[~centre] = (profile + high).clamp(max=1).to(density)
        return density.to(self.device)

    def _uniform(self, *shape: int) -> Tensor:
        return torch.rand(shape, generator=self.rng, device=self.device)

    @abstractmethod
    def _draw(self, batch_size: int, height: int, width: int) -> dict[str, Tensor]:
        """Tensors that broadcast to ``[batch_size, height, width]``."""

    def step(
        self,
        batch_size: int = 1,
        seed: int | str | None = None,
        img_size: tuple[int, int] | None = None,
        **kwargs: Any,
    ) -> dict[str, Tensor]:
        r"""
        Draw a batch of independent masks.

        :param int batch_size: number of masks.
        :param int seed: optional seed for the generator.
        :param tuple img_size: optional ``(H, W)`` that overrides the constructor's.
        :return: ``"mask"``, zeros and ones of shape ``[batch_size, C, H, W]``, and for the
            variable-density generators ``"density"``, each sample's probability.
        """
        self.rng_manual_seed(seed)
        channels = self.img_size[0] if len(self.img_size) == 3 else 1
        height, width = (img_size or self.img_size)[-2:]
        return {
            name: value.to(**self.factory_kwargs)
            .expand(batch_size, height, width)[:, None]
            .repeat(1, channels, 1, 1)
            for name, value in self._draw(batch_size, height, width).items()
        }


def _centre_block(height: int, width: int, size: int) -> Tensor:
    """A square around DC that holds at least DC itself."""
    block = torch.zeros(height, width, dtype=torch.bool)
    rows, columns = (centred_slice(n, min(max(size, 1), n)) for n in (height, width))
    block[rows, columns] = True
    return block


class PointMaskGenerator(_MaskGenerator):
    r"""
    Variable-density random points.

    Each point is sampled independently with probability :math:`\min(1, (1-\varrho)^d + c)`,
    where :math:`\varrho` runs from 0 at DC to 1 in the corners and :math:`c` gives the
    acceleration on average.

    :param tuple img_size: ``(H, W)`` or ``(C, H, W)``.
    :param float acceleration: points of the grid per sampled point.
    :param int center_size: side of a fully sampled central square, to calibrate coil maps from.
    :param float power: the exponent :math:`d`.
    :param torch.Generator rng: random number generator.
    :param str, torch.device device: device of the masks.

    |sep|

    :Examples:

        >>> params = PointMaskGenerator((2, 64, 64), acceleration=4).step(seed=0)
        >>> params["mask"].shape, round(params["density"].mean().item(), 3)
        (torch.Size([1, 2, 64, 64]), 0.25)
    """

    def __init__(
        self,
        img_size: tuple[int, ...],
        acceleration: float = 4,
        center_size: int = 0,
        power: float = 8,
        rng: torch.Generator | None = None,
        device: str | torch.device = "cpu",
    ) -> None:
        super().__init__(img_size, acceleration, rng, device)
        self.center_size = center_size
        self.power = power
        self._budget(_centre_block(img_size[-2], img_size[-1], center_size))

    def _draw(self, batch_size: int, height: int, width: int) -> dict[str, Tensor]:
        radius = kspace_radius(height, width) / math.sqrt(2)
        centre = _centre_block(height, width, self.center_size)
        density = self._density(radius, centre, self.power)
        mask = self._uniform(batch_size, height, width) < density
        return {"mask": mask, "density": density}


class LineMaskGenerator(_MaskGenerator):
    r"""
    Variable-density random columns around a fully sampled centre.

    The density is that of :class:`PointMaskGenerator` along one axis. Every mask has
    ``W / acceleration`` columns, rounded up or down.

    :param tuple img_size: ``(H, W)`` or ``(C, H, W)``.
    :param float acceleration: columns of the grid per sampled column.
    :param float center_fraction: share of the columns that is always sampled. The default,
        ``0.32 / max(acceleration, 4)``, gives fastMRI's 8% at 4x and 4% at 8x.
    :param float power: exponent of the density.
    :param torch.Generator rng: random number generator.
    :param str, torch.device device: device of the masks.

    |sep|

    :Examples:

        >>> mask = LineMaskGenerator((64, 64), acceleration=4).step(seed=0)["mask"]
        >>> int(mask[0, 0, 0].sum())
        16
    """

    def __init__(
        self,
        img_size: tuple[int, ...],
        acceleration: float = 4,
        center_fraction: float | None = None,
        power: float = 8,
        rng: torch.Generator | None = None,
        device: str | torch.device = "cpu",
    ) -> None:
        super().__init__(img_size, acceleration, rng, device)
        default = 0.32 / max(acceleration, 4)
        self.center_fraction = default if center_fraction is None else center_fraction
        self.power = power
        self._budget(self._centre(img_size[-1]))

    def _centre(self, width: int) -> Tensor:
        return _centre_block(1, width, round(self.center_fraction * width))[0]

    def _draw(self, batch_size: int, height: int, width: int) -> dict[str, Tensor]:
        radius = kspace_radius(1, width)[0]
        density = self._density(radius, self._centre(width), self.power)
        # Systematic sampling in a random order: the count is fixed, and yet each
        # column is taken with exactly its own probability.
        order = self._uniform(batch_size, width).argsort()
        ends = density.double()[order].cumsum(-1) + self._uniform(batch_size, 1)
        taken = ends.floor() > (ends - density[order]).floor()
        mask = torch.zeros_like(taken).scatter(-1, order, taken)
        return {"mask": mask[:, None], "density": density}


class PoissonMaskGenerator(_MaskGenerator):
    r"""
    sigpy's variable-density Poisson disc, with an exact number of samples.

    :func:`sigpy.mri.poisson` searches for the disc radius without a bound and can loop
    forever. This class runs sigpy's sampler in a bounded search, then drops the few
    surplus points at random. The corners of k-space are not cropped.

    :param tuple img_size: ``(H, W)`` or ``(C, H, W)``.
    :param float acceleration: points of the grid per sampled point.
    :param int center_size: side of a fully sampled central square. DC is always sampled.
    :param torch.Generator rng: random number generator.
    :param str, torch.device device: device of the masks.

    |sep|

    :Examples:

        >>> mask = PoissonMaskGenerator((48, 48), 6, center_size=8).step(seed=0)["mask"]
        >>> int(mask.sum())
        384
    """

    def __init__(
        self,
        img_size: tuple[int, ...],
        acceleration: float = 4,
        center_size: int = 0,
        rng: torch.Generator | None = None,
        device: str | torch.device = "cpu",
    ) -> None:
        super().__init__(img_size, acceleration, rng, device)
        self.center_size = center_size
        self._budget(_centre_block(img_size[-2], img_size[-1], center_size))

    def _draw(self, batch_size: int, height: int, width: int) -> dict[str, Tensor]:
        centre = _centre_block(height, width, self.center_size)
        return {"mask": torch.stack([self._disc(centre) for _ in range(batch_size)])}

    def _disc(self, centre: Tensor) -> Tensor:
        from sigpy.mri.samp import _poisson  # importing sigpy takes over a second

        height, width = centre.shape
        budget, longest = round(self._budget(centre)), max(height, width)
        radius = kspace_radius(height, width).double().numpy()
        seed = int(self._uniform(1) * 2**24)
        mask = torch.ones_like(centre)
        low, high = math.log(0.01), math.log(4 * longest)
        for _ in range(10):
            if mask.sum() <= 1.02 * budget:
                break
            middle = (low + high) / 2
            disc = (1 + radius * math.exp(middle)) / longest
            discs = np.maximum(disc * width, 1), np.maximum(disc * height, 1)
            points = _poisson(width, height, 30, *discs, (0, 0), seed)
            trial = torch.from_numpy(points > 0) | centre
            if trial.sum() >= budget:
                low, mask = middle, trial
            else:
                high = middle
        priority = (1 + self._uniform(height, width).cpu()) * mask + 2 * centre
        kept = priority.flatten().topk(budget).indices
        return torch.zeros(height * width).index_fill(0, kept, 1).view(height, width)
