"""What all comparison systems share: D-GEC's call, units and input checks."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator

import torch
from deepinv.models import Reconstructor
from deepinv.physics import LinearPhysics
from torch import Tensor

from deepinv_dgec.optim.settings import check_max_iter
from deepinv_dgec.physics import Problem
from deepinv_dgec.physics.problem import SEED, check_batch
from deepinv_dgec.physics.wavelet_mri import on_coefficients
from deepinv_dgec.tensors import full_precision, per_image
from deepinv_dgec.wavelets import WaveletTransform


def new_generator(problem: Problem) -> torch.Generator:
    """The source of a run's probes, which is the same for every run."""
    return torch.Generator(problem.equations.adjoint.device).manual_seed(SEED + 2)


class Baseline(Reconstructor, ABC):
    """
    Base class of the comparison systems.

    As for :class:`~deepinv_dgec.DGEC`, the images of a batch are independent, the same input gives the same
    output, and the data's units do not matter.

    :param int max_iter: the most iterations to run.
    :param float, torch.Tensor sigma: the measurements' noise level per real channel. By default it is taken from
        the physics' noise model or, failing that, estimated from the data.
    :param str wavelet: an orthogonal wavelet. A :class:`~deepinv_dgec.WaveletMRI` physics brings its own.
    :param int levels: depth of the transform.
    """

    def __init__(
        self,
        max_iter: int,
        *,
        sigma: float | Tensor | None = None,
        wavelet: str = "haar",
        levels: int = 4,
    ) -> None:
        super().__init__()
        check_max_iter(max_iter)
        self.max_iter, self.sigma = max_iter, sigma
        self.transform = WaveletTransform(wavelet, levels)

    def forward(self, y: Tensor, physics: LinearPhysics) -> Tensor:
        """Return the images, or their coefficients if ``physics`` is a :class:`~deepinv_dgec.WaveletMRI`."""
        return deque(self.iterates(y, physics), maxlen=1)[0]

    @torch.no_grad()
    def iterates(self, y: Tensor, physics: LinearPhysics) -> Iterator[Tensor]:
        """Yield what :meth:`forward` would return if it stopped after each iteration."""
        check_batch(y)
        wrapped, to_domain = on_coefficients(physics, self.transform)
        with full_precision(y.device):
            problem = wrapped.encode(y, self.sigma)
        if problem.basis is not None:
            raise ValueError(
                f"{type(self).__name__} takes 2-D images. Pass the frames of a series as a batch."
            )
        images = self._iterate(problem, y, wrapped.physics)
        # Of a blank image a network would make a faint one.
        measured = per_image(problem.equations.adjoint.flatten(1).any(1))
        for _ in range(self.max_iter):
            # The caller's autocast must hold again at each yield.
            with full_precision(y.device):
                x = next(images, None)
            if x is None:
                return
            yield to_domain(problem.units.to_user(x * measured))

    @abstractmethod
    def _iterate(
        self, problem: Problem, y: Tensor, physics: LinearPhysics
    ) -> Iterator[Tensor]:
        """Yield images in the problem's units, for as long as they are asked for."""
