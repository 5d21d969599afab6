"""PnP-PDS with D-GEC's alternating views, so that their share of a gain is not put down to the algorithm."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

from torch import Tensor, nn

from deepinv_dgec.baselines import PnPPDS
from deepinv_dgec.optim.denoising import turn
from deepinv_dgec.tensors import to_channels, to_complex


class _Alternating(nn.Module):
    """Shows a denoiser every second image upside down."""

    def __init__(self, denoiser: nn.Module) -> None:
        super().__init__()
        self.denoiser, self.turned = denoiser, itertools.cycle([False, True])

    def forward(self, x: Tensor, sigma: Tensor) -> Tensor:
        if not next(self.turned):
            return self.denoiser(x, sigma)
        clean = self.denoiser(to_channels(turn(to_complex(x))), sigma)
        return to_channels(turn(to_complex(clean)))


class TwoViewPnPPDS(PnPPDS):
    """Alternates between two views, and returns the mean of the last two iterates. It serves one run."""

    def __init__(self, denoiser: nn.Module, **settings: Any) -> None:
        super().__init__(_Alternating(denoiser), **settings)

    def _iterate(self, *args: Any) -> Iterator[Tensor]:
        return ((a + b) / 2 for a, b in itertools.pairwise(super()._iterate(*args)))
