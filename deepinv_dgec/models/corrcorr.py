"""corr+corr: tell any network about correlated noise by showing it a second draw."""

from __future__ import annotations

import copy
from pathlib import Path
from typing import Any

import torch
from deepinv.models import Denoiser
from torch import Tensor, nn

from deepinv_dgec.models.subband_unet import SubbandUNet
from deepinv_dgec.models.weights import PACKAGED, load_weights
from deepinv_dgec.physics.subband_noise import colour
from deepinv_dgec.tensors import has_fast_bfloat16
from deepinv_dgec.wavelets import WaveletTransform

# An unusual seed, so that the draw is not the one that a user added to the image.
_SEED = 0x5EED_C0CC


class CorrCorr(Denoiser):
    r"""
    The corr+corr denoiser of :footcite:t:`shastri2021matching`.

    Given :math:`x = x_0 + n` with :math:`n \sim \mathcal{N}(0, \Sigma)`, it passes the backbone both :math:`x`
    and an independent draw :math:`e \sim \mathcal{N}(0, \Sigma)`, as extra channels. The backbone learns
    :math:`\Sigma` from the draw, so any covariance that can be sampled can be described.

    In evaluation mode the denoiser reuses one random pattern, so that it is a fixed function of ``x`` and
    ``sigma``. In training mode each call draws afresh.

    |sep|

    :Examples:

    >>> import torch
    >>> from deepinv_dgec import CorrCorr
    >>> denoiser = CorrCorr()
    >>> x = 1 + 0.1 * torch.randn(1, 2, 64, 64)
    >>> bool(denoiser(x, 0.1).std() < 0.05)
    True
    >>> denoiser(x, noise=0.1 * torch.randn_like(x)).shape
    torch.Size([1, 2, 64, 64])

    :param torch.nn.Module backbone: maps ``[B,2C,H,W]`` to the clean ``[B,C,H,W]``. The default,
        :class:`~deepinv_dgec.models.SubbandUNet`, takes complex (two-channel) and one-channel images.
    :param str, pathlib.Path pretrained: a weight file, or ``None`` to leave the backbone as it is.
        ``"default"`` loads the weights in this package, unless you pass a backbone. ``"large"`` loads a larger
        network from the package, which gives better images for about five times the cost.
    :param str wavelet: the wavelet whose subbands a ``[B,n_subbands]`` sigma refers to. The depth follows from
        the number of subbands.
    :param torch.device, str device: where to put the network.
    """

    def __init__(
        self,
        backbone: nn.Module | None = None,
        *,
        pretrained: str | Path | None = "default",
        wavelet: str = "haar",
        device: torch.device | str | None = None,
    ) -> None:
        super().__init__()
        if pretrained == "default" and backbone is not None:
            pretrained = None
        if pretrained is not None:
            path = Path(PACKAGED.get(pretrained, pretrained))
            if not path.is_file():
                raise FileNotFoundError(
                    f"There is no weight file {path}. Check the path, or name the packaged weights: "
                    f"{' or '.join(map(str, PACKAGED))}."
                )
            backbone = load_weights(path, backbone)
        self.backbone = SubbandUNet() if backbone is None else backbone
        self.wavelet = wavelet
        self._draws = 0
        self.train(pretrained is None and self.backbone.training)
        self.to(device)

    def forward(
        self,
        x: Tensor,
        sigma: float | Tensor | None = None,
        *,
        noise: Tensor | None = None,
        return_error: bool = False,
        **kwargs: Any,
    ) -> Any:
        """
        Denoise ``x``.

        :param torch.Tensor x: noisy images, real ``[B,C,H,W]``.
        :param float, torch.Tensor sigma: standard deviation per real channel: a number, ``[B]``,
            ``[B,n_subbands]`` or a map ``[B,1,H,W]``.
        :param torch.Tensor noise: instead of ``sigma``, an independent draw of the noise, shaped like ``x``.
        :param bool return_error: also return the predicted squared error of each wavelet coefficient. This needs
            a backbone with a method like :meth:`deepinv_dgec.models.SubbandUNet.posterior`.
        """
        pair = self._with_noise(x, sigma, noise)
        if return_error:
            return tuple(out.to(x.dtype) for out in self.backbone.posterior(pair))  # type: ignore[operator]
        clean = self.backbone(pair)
        if clean.shape != x.shape:
            raise ValueError(
                f"The backbone must map {list(pair.shape)} to the clean {list(x.shape)}, "
                f"but returned {list(clean.shape)}."
            )
        return clean.to(x.dtype)

    def predicts_error(self, transform: WaveletTransform) -> bool:
        """Whether the backbone predicts its error in these subbands. Wavelets of one depth share their octaves."""
        own = getattr(self.backbone, "transform", None)
        depth = getattr(own, "levels", None)
        return hasattr(self.backbone, "posterior") and depth == transform.levels

    def quick(self) -> CorrCorr:
        """The quickest form for use without gradients: a bfloat16 copy of the default backbone, where that pays."""
        network = self.backbone
        if type(self) is not CorrCorr or type(network) is not SubbandUNet:
            return self
        weight = next(network.parameters())
        if weight.dtype != torch.float32 or not has_fast_bfloat16(weight.device):
            return self
        return copy.deepcopy(self, {id(network): network.reduced()})

    def _with_noise(
        self, x: Tensor, sigma: float | Tensor | None, noise: Tensor | None
    ) -> Tensor:
        if x.ndim != 4 or not x.is_floating_point():
            raise ValueError(
                f"x must be a real [B,C,H,W] tensor, with a complex image as two channels, "
                f"got {x.dtype} {list(x.shape)}."
            )
        if sigma is not None and noise is None:
            noise = self._draw(x, torch.as_tensor(sigma))
        elif sigma is not None or noise is None:
            raise ValueError("Pass either sigma or noise.")
        if noise.shape != x.shape:
            raise ValueError(
                f"noise has shape {list(noise.shape)}, but x has shape {list(x.shape)}."
            )
        return torch.cat([x, noise], 1)

    def _draw(self, x: Tensor, sigma: Tensor) -> Tensor:
        self._draws += self.training
        generator = torch.Generator(x.device)
        generator.manual_seed(_SEED + self.training * self._draws)
        shape = x.shape if self.training else x.shape[1:]
        white = torch.randn(shape, generator=generator, device=x.device, dtype=x.dtype)
        levels = max(1, sigma.shape[1] // 3) if sigma.ndim == 2 else 4
        return colour(white.expand_as(x), sigma, WaveletTransform(self.wavelet, levels))
