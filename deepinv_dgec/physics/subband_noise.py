"""Gaussian noise that is white within each wavelet subband."""

from __future__ import annotations

from typing import Any

import torch
from deepinv.physics import NoiseModel
from torch import Tensor

from deepinv_dgec.wavelets import WaveletTransform


def colour(white: Tensor, sigma: float | Tensor, transform: WaveletTransform) -> Tensor:
    r"""
    Give white noise of unit variance the standard deviations ``sigma``.

    :param torch.Tensor white: noise of shape ``[B,C,H,W]``.
    :param float, torch.Tensor sigma: a number, ``[B]`` per image, ``[B,n_subbands]`` per subband, or a map
        such as ``[B,1,H,W]``. The batch axis may have length one.
    :param deepinv_dgec.wavelets.WaveletTransform transform: defines the subbands.
    """
    sigma = torch.as_tensor(sigma, dtype=white.dtype, device=white.device)
    if not (sigma.isfinite() & (sigma >= 0)).all():
        raise ValueError("sigma must be finite and not negative.")
    if sigma.ndim == 0 or len(sigma) in (1, len(white)):
        if sigma.ndim == 0 or sigma[0].numel() == 1:
            return white * sigma.reshape(-1, 1, 1, 1)
        if sigma.shape[1:] == (transform.n_subbands,):
            weights = transform.expand(sigma[:, None], white.shape)
            return transform.synthesise(weights * transform.analyse(white), white.shape)
        if sigma.ndim == 4 and sigma.shape[2:] == white.shape[2:]:
            return white * sigma
    raise ValueError(
        f"For {len(white)} images, sigma must be a number or have shape [{len(white)}], "
        f"[{len(white)}, {transform.n_subbands}] or [{len(white)}, 1, H, W], got {list(sigma.shape)}."
    )


class SubbandNoise(NoiseModel):
    r"""
    Add the noise :math:`e \sim \mathcal{N}(0, \Psi^\top \operatorname{Diag}(\sigma^2) \Psi)` to an image.

    This is the noise that D-GEC hands to its denoiser.

    |sep|

    :Examples:

    >>> import torch
    >>> from deepinv.physics import Denoising
    >>> from deepinv_dgec.physics import SubbandNoise
    >>> physics = Denoising(SubbandNoise(torch.tensor([[0.0, 0.1, 0.2, 0.3]]), levels=1))
    >>> physics(torch.zeros(1, 2, 32, 32)).shape
    torch.Size([1, 2, 32, 32])

    :param float, torch.Tensor sigma: standard deviation per real channel: a number, ``[B]`` or
        ``[B,n_subbands]``.
    :param str wavelet: name of the wavelet.
    :param int levels: depth of the transform.
    :param torch.Generator rng: source of the noise.
    """

    sigma: Tensor

    def __init__(
        self,
        sigma: float | Tensor = 0.1,
        wavelet: str = "haar",
        levels: int = 4,
        rng: torch.Generator | None = None,
    ) -> None:
        super().__init__(rng=rng)
        self.transform = WaveletTransform(wavelet, levels)
        self.register_buffer("sigma", torch.as_tensor(sigma))

    def forward(
        self,
        x: Tensor,
        sigma: float | Tensor | None = None,
        seed: int | None = None,
        **kwargs: Any,
    ) -> Tensor:
        """
        Add noise to ``x``.

        :param torch.Tensor x: images, ``[B,C,H,W]``.
        :param float, torch.Tensor sigma: replaces the stored standard deviations.
        :param int seed: seed for ``rng``.
        """
        self.update_parameters(sigma=sigma)
        return x + colour(self.randn_like(x, seed=seed), self.sigma, self.transform)
