"""MRI physics that acts on wavelet coefficients."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from deepinv.physics import LinearPhysics
from torch import Tensor

from deepinv_dgec.physics.problem import SEED, Problem, image_size, pose
from deepinv_dgec.wavelets import WaveletTransform


class WaveletMRI(LinearPhysics):
    r"""
    The operator :math:`B = A \Psi^\top`, which measures an image given by its wavelet coefficients.

    Coefficients are real ``[B,2,H',W']`` tensors, packed by
    :class:`~deepinv_dgec.wavelets.WaveletTransform`, where ``H'`` and ``W'`` are the image's sides rounded up to
    a multiple of ``2**levels``. The mask, coil maps and noise model stay those of the wrapped physics, so noise
    lands on sampled points only.

    |sep|

    :Examples:

    >>> import torch
    >>> from deepinv.physics import MRI
    >>> from deepinv_dgec import WaveletMRI
    >>> physics = WaveletMRI(MRI(img_size=(30, 32)))
    >>> x = torch.rand(1, 2, 30, 32)
    >>> coefficients = physics.A_adjoint(physics(physics.to_coefficients(x)))
    >>> torch.allclose(physics.to_image(coefficients), x, atol=1e-5)
    True

    :param deepinv.physics.LinearPhysics physics: the operator :math:`A` on 2-D images, usually
        :class:`deepinv.physics.MRI`, :class:`deepinv.physics.MultiCoilMRI` or
        :class:`~deepinv_dgec.physics.MultiSetMRI`.
    :param str wavelet: name of an orthogonal wavelet.
    :param int levels: depth of the transform.
    :param tuple img_size: the image's size. Needed only where neither an MRI mask nor coil maps show it.
    """

    def __init__(
        self,
        physics: LinearPhysics,
        wavelet: str = "haar",
        levels: int = 4,
        img_size: tuple[int, ...] | None = None,
    ) -> None:
        if not isinstance(physics, LinearPhysics) or isinstance(physics, WaveletMRI):
            raise ValueError(
                f"Expected a deepinv LinearPhysics on images, got {type(physics).__name__}."
            )
        if getattr(physics, "three_d", False):
            raise ValueError(
                "The wavelets are 2-D, so they cannot wrap a 3-D physics. Pass that to DGEC as it is."
            )
        super().__init__()
        del self.noise_model
        self.physics = physics
        self.transform = WaveletTransform(wavelet, levels)
        self._image_size = img_size

    def __getattr__(self, name: str) -> Any:
        if name == "noise_model":
            return self.physics.noise_model
        return super().__getattr__(name)

    def __setattr__(self, name: str, value: Any) -> None:
        # There is one noise model, and the wrapped physics holds it.
        if name == "noise_model" and "physics" in self._modules:
            self.physics.noise_model = value
        else:
            super().__setattr__(name, value)

    def to_coefficients(self, x: Tensor) -> Tensor:
        r"""Return :math:`\Psi x`."""
        return self.transform.analyse(x)

    def to_image(self, coefficients: Tensor) -> Tensor:
        r"""Return :math:`\Psi^\top c`, without the padding."""
        size = self._image_size or image_size(self.physics)
        if size and self.transform.padded_size(size) != coefficients.shape[-2:]:
            raise ValueError(
                f"An image of size {size[-2:]} has coefficients of size "
                f"{self.transform.padded_size(size)}, got {tuple(coefficients.shape[-2:])}. "
                "If the image has another size, pass it to WaveletMRI as img_size."
            )
        return self.transform.synthesise(coefficients, size)

    def A(self, x: Tensor, **kwargs: Any) -> Tensor:
        """Measure the coefficients ``x``. Other arguments go to the wrapped physics."""
        self.update_parameters(**kwargs)
        return self.physics.A(self.to_image(x), **kwargs)

    def A_adjoint(self, y: Tensor, **kwargs: Any) -> Tensor:
        """Return the coefficients of the wrapped physics' adjoint."""
        return self.to_coefficients(self.physics.A_adjoint(y, **kwargs))

    def noise(self, x: Tensor, **kwargs: Any) -> Tensor:
        """Add the wrapped physics' noise."""
        return self.physics.noise(x, **kwargs)

    def update_parameters(self, **kwargs: Any) -> None:
        """Update the wrapped physics."""
        self.physics.update_parameters(**kwargs)

    def encode(
        self,
        y: Tensor,
        sigma: float | Tensor | None = None,
        *,
        precision: torch.dtype = torch.float32,
        seed: int = SEED,
    ) -> Problem:
        """
        Check ``y``, and return the normal equations that iterative solvers work on.

        Nothing is cached, so a later change of the physics is seen by the next call.

        :param torch.Tensor y: measurements.
        :param float, torch.Tensor sigma: noise level per real channel, a number or ``[B]``. By default it is that
            of the noise model or, failing that, an estimate.
        :param torch.dtype precision: that of the solver.
        :param int seed: seed of the solver's probes.
        """
        if sigma is None:
            sigma = getattr(self.noise_model, "sigma", None)
        return pose(y, self.physics, self.transform, sigma, precision, seed)


def on_coefficients(
    physics: LinearPhysics, transform: WaveletTransform
) -> tuple[WaveletMRI, Callable[[Tensor], Tensor]]:
    """
    Wrap a physics on images. A :class:`WaveletMRI` comes back as it is, with its own transform.

    :return: that physics, and the map from an image to what the given physics acts on.
    """
    if isinstance(physics, WaveletMRI):
        return physics, physics.to_coefficients
    return WaveletMRI(physics, transform.wavelet, transform.levels), lambda x: x
