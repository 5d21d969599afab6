"""The poster's bias-free DnCNNs, which differ only in what they are told of the noise."""

from __future__ import annotations

from contextlib import nullcontext
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from deepinv_dgec.wavelets import WaveletTransform

NOISE_INPUTS = ("none", "draw", "deviations")


class DnCNN(nn.Module):
    r"""
    Bias-free DnCNN :footcite:p:`zhang2017beyond,mohan2020robust`, as a backbone of :class:`~deepinv_dgec.CorrCorr`.

    It is scale-equivariant, so one network serves every noise level and unit. Like the networks of
    :footcite:t:`shastri2021matching` it knows **real images only**: of a complex image it denoises the real part
    and zeroes the imaginary part. It has no batch normalisation.

    |sep|

    :Examples:

    >>> import torch
    >>> from deepinv_dgec import CorrCorr
    >>> from deepinv_dgec.models import DnCNN
    >>> CorrCorr(DnCNN("draw"))(torch.rand(1, 1, 32, 32), 0.1).shape
    torch.Size([1, 1, 32, 32])

    :param str noise_input: what the network sees of the noise draw. ``"none"`` gives the white and the genie
        denoiser, and ``"draw"`` corr+corr. ``"deviations"`` gives that of :footcite:t:`metzler2021dvdamp`, whose
        every layer sees the draw's standard deviation in each subband.
    :param int depth: number of convolutions. The poster has 20.
    :param int width: channels of the hidden layers. The poster has 64.
    :param int levels: depth of the Haar transform that defines the subbands.
    """

    def __init__(
        self,
        noise_input: str = "draw",
        depth: int = 8,
        width: int = 32,
        levels: int = 4,
    ) -> None:
        super().__init__()
        if noise_input not in NOISE_INPUTS:
            raise ValueError(
                f"noise_input must be one of {NOISE_INPUTS}, got {noise_input!r}."
            )
        if depth < 3 or width < 1:
            raise ValueError(
                f"A DnCNN needs a depth of at least 3 and a width of at least 1, got {depth} and {width}."
            )
        self.config = {
            "noise_input": noise_input,
            "depth": depth,
            "width": width,
            "levels": levels,
        }
        self.noise_input = noise_input
        self.transform = WaveletTransform("haar", levels)
        sizes = [2 if noise_input == "draw" else 1, *[width] * (depth - 1), 1]
        layers = [nn.Conv2d(a, b, 3, padding=1, bias=False) for a, b in pairwise(sizes)]
        with torch.no_grad():
            for layer in layers:
                nn.init.kaiming_normal_(layer.weight)
            # Hidden layers start near the identity, which does the work of batch normalisation.
            for layer in layers[1:-1]:
                layer.weight.mul_(0.1)[:, :, 1, 1] += torch.eye(width)
            # Starting blind to the brightness, which dwarfs the noise, shortens the training.
            image_taps = layers[0].weight[:, 0]
            image_taps -= image_taps.mean((1, 2), keepdim=True)
            layers[-1].weight.zero_()
        self.layers = nn.ModuleList(layers)
        self.gain = nn.Parameter(torch.tensor([0.5]))
        if noise_input == "deviations":
            # Convolving constant planes adds one number to each channel.
            self.planes = nn.Linear(self.transform.n_subbands, sum(sizes[1:]), False)
        self._widths = sizes[1:]
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, x: Tensor) -> Tensor:
        """Map a noisy image and a noise draw, ``[B,2C,H,W]``, to the clean ``[B,C,H,W]``."""
        if x.shape[1] not in (2, 4):
            raise ValueError(
                f"DnCNN denoises images of 1 or 2 channels, got {x.shape[1] // 2}."
            )
        channels = x.shape[1] // 2
        peak = x.detach().abs().amax((1, 2, 3), keepdim=True).clamp_min(1e-30)
        scaled = (x / peak).to(next(self.parameters()).dtype)
        h = scaled[:, ::channels] if self.noise_input == "draw" else scaled[:, :1]
        offsets = self._offsets(scaled[:, channels:])
        for i, layer in enumerate(self.layers):
            h = h.contiguous(memory_format=torch.channels_last)
            # In bfloat16 the rounding of a bright pixel would exceed weak noise.
            with nullcontext() if i else torch.autocast(x.device.type, enabled=False):
                h = layer(h.relu_() if i else h)
            if offsets:
                h = h.add_(offsets[i])
        return F.pad(x[:, :1] - h * (self.gain * peak), (0, 0, 0, 0, 0, channels - 1))

    def _offsets(self, draw: Tensor) -> tuple[Tensor, ...]:
        """What the planes of standard deviations add to each layer's output."""
        if self.noise_input != "deviations":
            return ()
        variances = self.transform.subband_mean(self.transform.analyse(draw).square())
        return self.planes(variances.mean(1).sqrt())[..., None, None].split(
            self._widths, 1
        )
