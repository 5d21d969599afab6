"""The default backbone: a U-Net on Haar subbands that reads its noise levels from a noise draw."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from deepinv_dgec.models.subband_features import (
    N_FEATURES,
    NoiseStatistics,
    features,
    rotate,
    smooth_phase,
)
from deepinv_dgec.wavelets import WaveletTransform

# Per band of a level: the noise (2 channels), a gate on the input (2) and a log variance (1).
_OUTPUTS = (8, 8, 4)


class _Block(nn.Module):
    """Residual block whose gains depend on the noise statistics."""

    def __init__(self, width: int, n_conditions: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(width, width, 3, padding=1)
        self.second = nn.Conv2d(width, width, 3, padding=1, bias=False)
        self.gain = nn.Linear(n_conditions, width)
        nn.init.zeros_(self.second.weight)

    def forward(self, x: Tensor, condition: Tensor) -> Tensor:
        gain = 1 + self.gain(condition)[..., None, None]
        return self.second(self.first(x).relu_() * gain).add_(x)


class _Level(nn.Module):
    """The layers that work at the resolution of one wavelet level."""

    def __init__(self, width: int, blocks: int, n_conditions: int) -> None:
        super().__init__()
        self.head = nn.Conv2d(N_FEATURES, width, 1)
        self.encoder = _Block(width, n_conditions)
        self.decoder = nn.ModuleList(_Block(width, n_conditions) for _ in range(blocks))
        self.tail = nn.Conv2d(width, sum(_OUTPUTS), 1)
        nn.init.zeros_(self.tail.weight)
        nn.init.zeros_(self.tail.get_parameter("bias"))


class SubbandUNet(nn.Module):
    r"""
    U-Net whose scales are the levels of the Haar transform.

    It removes the image's smooth phase, divides each subband by the local level of the noise draw, predicts
    the noise in those units, and undoes both steps. So it is scale-equivariant, and one network serves every
    noise level. It also predicts the squared error of each of its output's coefficients.

    :param Sequence[int] widths: channels at each level, from fine to coarse.
    :param Sequence[int] blocks: residual blocks of each level on the way up. There is one on the way down.
    """

    def __init__(
        self,
        widths: Sequence[int] = (48, 64, 96, 96),
        blocks: Sequence[int] = (2, 2, 2, 1),
    ) -> None:
        super().__init__()
        self.config = {"widths": list(widths), "blocks": list(blocks)}
        self.transform = WaveletTransform("haar", len(widths))
        n_conditions = 64
        self.condition = nn.Sequential(
            nn.Linear(NoiseStatistics.size(len(widths)), n_conditions), nn.SiLU()
        )
        self.levels = nn.ModuleList(
            _Level(width, count, n_conditions)
            for width, count in zip(widths, blocks, strict=True)
        )
        pairs = [(widths[i], widths[i + 1]) for i in range(len(widths) - 1)]
        self.down = nn.ModuleList(nn.Conv2d(a, b, 2, stride=2) for a, b in pairs)
        self.up = nn.ModuleList(nn.ConvTranspose2d(b, a, 2, stride=2) for a, b in pairs)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, x: Tensor) -> Tensor:
        """Map a noisy image and a noise draw, ``[B,2C,H,W]``, to the clean ``[B,C,H,W]``."""
        return self.posterior(x)[0]

    def posterior(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """
        Denoise, and predict the error that remains.

        :param torch.Tensor x: a noisy image and a noise draw, ``[B,2C,H,W]``, with ``C`` 1 or 2.
        :return: the clean image, and the expected squared error of each of its packed wavelet coefficients,
            summed over the channels.
        """
        if x.shape[1] not in (2, 4):
            raise ValueError(
                f"SubbandUNet denoises images of 1 or 2 channels, got {x.shape[1] // 2}."
            )
        channels, height, width = x.shape[1] // 2, *x.shape[2:]
        pair = self.transform.pad(x).unflatten(1, (2, channels))
        if channels == 1:
            # The network does best on circular noise. Shifted copies of the draw pass for independent ones.
            shifted = [pair[:, 1].roll(2 ** len(self.levels), dim) for dim in (-2, -1)]
            pair = torch.cat([pair, torch.stack(shifted, 1)], 2)
        peak = pair.detach().abs().amax((1, 2, 3, 4), keepdim=True).clamp_min(1e-30)
        pair = (pair / peak).to(self.levels[0].head.weight.dtype)  # type: ignore[union-attr]
        phase = smooth_phase(pair[:, 0])
        pair = rotate(pair, phase[:, :1, None], -phase[:, 1:, None])

        pyramid = []
        for _ in self.levels:
            pyramid.append(torch.stack(self.transform.split(pair), 2))
            pair = pyramid[-1][:, :, 0]
        noise = NoiseStatistics.measure([bands[:, 1] for bands in pyramid])
        inputs, whitened, deviations = zip(
            *(features(bands[:, 0], noise, i) for i, bands in enumerate(pyramid)),
            strict=True,
        )

        errors: list[Tensor] = []
        variances: list[Tensor] = []
        outputs = self._network(inputs, noise.summary)
        for i in reversed(range(len(outputs))):
            offset, gate, log_variance = outputs[i].split(_OUTPUTS, 1)
            error = torch.addcmul(offset, gate, whitened[i]).unflatten(1, (4, 2))
            variance = log_variance.clamp(max=6).exp() * deviations[i].square()
            # Only the coarsest level holds the approximation.
            first = 1 if errors else 0
            errors += (error * deviations[i][:, :, None]).unbind(1)[first:]
            variances += variance.unbind(1)[first:]
        removed = rotate(self.transform.recompose(errors), phase[:, :1], phase[:, 1:])
        removed = removed[:, :channels, :height, :width] * peak[:, 0]
        variance = self.transform.pack(variances)[:, None] * peak[:, 0].square()
        return x[:, :channels] - removed, variance

    def _network(self, inputs: Sequence[Tensor], summary: Tensor) -> list[Tensor]:
        condition = self.condition(summary)
        levels: list[_Level] = list(self.levels)  # type: ignore[arg-type]
        skips: list[Tensor] = []
        for i, level in enumerate(levels):
            h = level.head(inputs[i].contiguous(memory_format=torch.channels_last))
            if skips:
                h = h + self.down[i - 1](skips[-1])
            skips.append(level.encoder(h, condition))
        outputs: list[Tensor] = []
        for i, level in reversed(list(enumerate(levels))):
            h = self.up[i](h).add_(skips[i]) if outputs else skips[i]
            for block in level.decoder:
                h = block(h, condition)
            output = level.tail(h).to(summary.dtype).contiguous()
            outputs.insert(0, output)
        return outputs
