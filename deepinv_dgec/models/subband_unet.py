"""The default backbone: a U-Net on Haar subbands that reads its noise levels from a noise draw."""

from __future__ import annotations

import copy
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from deepinv_dgec.models.subband_features import (
    N_FEATURES,
    NoiseStatistics,
    features,
    join,
    rotate,
    separate,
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

    def forward(self, x: Tensor, gain: Tensor) -> Tensor:
        h = self.first(x).relu_()
        return self.second(h * gain if torch.is_grad_enabled() else h.mul_(gain)).add_(
            x
        )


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
        # Half precision lacks the range for what follows.
        x = x.to(torch.promote_types(x.dtype, torch.float32))
        pair = self.transform.pad(x).unflatten(1, (2, channels))
        if channels == 1:
            # The network does best on circular noise. Shifted copies of the draw pass for independent ones.
            shifted = [pair[:, 1].roll(2 ** len(self.levels), dim) for dim in (-2, -1)]
            pair = torch.cat([pair, torch.stack(shifted, 1)], 2)
        peak = pair.detach().abs().amax((1, 2, 3, 4), keepdim=True).clamp_min(1e-30)
        precision = torch.promote_types(self._dtype, torch.float32)
        pair = (pair / peak).to(precision)
        phase = smooth_phase(pair[:, 0])
        pair = rotate(pair, phase[:, None], -1)

        pyramid = [bands.transpose(2, 3) for bands in self.transform.pyramid(pair)]
        noise = NoiseStatistics.measure([bands[:, 1] for bands in pyramid])
        inputs, whitened, deviation = features([b[:, 0] for b in pyramid], noise)
        sizes = [bands.shape[-2:] for bands in pyramid]
        outputs = join(self._network(separate(inputs, sizes), noise.summary))
        offset, gate, log_variance = outputs.to(precision).split(_OUTPUTS, 1)
        error = (
            offset.addcmul(gate, whitened).unflatten(1, (4, 2)) * deviation[:, :, None]
        )
        variance = (
            log_variance.clamp(max=6).exp() * (deviation * peak[..., 0, 0]).square()
        )

        *finer, coarsest = separate(error, sizes)
        # Only the coarsest level holds the approximation.
        details = [band for bands in finer[::-1] for band in bands.unbind(1)[1:]]
        removed = self.transform.recompose([*coarsest.unbind(1), *details])
        removed = rotate(removed, phase, 1)[:, :channels, :height, :width]
        clean = x[:, :channels].addcmul(removed, peak[:, 0], value=-1)
        return clean, self.transform.pack_levels(separate(variance, sizes))[:, None]

    def reduced(self) -> SubbandUNet:
        """A frozen copy whose layers run in bfloat16. They see only units of the noise, so no detail is lost."""
        weights = {
            id(p): nn.Parameter(p.detach().bfloat16(), requires_grad=False)
            for p in self.parameters()
        }
        return copy.deepcopy(self, weights)

    @property
    def _dtype(self) -> torch.dtype:
        return next(self.parameters()).dtype

    def _gains(self, summary: Tensor, inputs: Sequence[Tensor]) -> list[Tensor]:
        """For each level, the gains of its blocks, ``[blocks,B,width,1,columns]``, from one matrix product."""
        layers = [block.gain for block in self.modules() if isinstance(block, _Block)]
        weight = torch.cat([layer.weight for layer in layers])
        bias = torch.cat([layer.get_parameter("bias") for layer in layers])
        gains = 1 + linear(self.condition(summary.to(self._dtype)), weight, bias)
        shapes = list(zip(self.config["blocks"], self.config["widths"], strict=True))
        parts = gains.split([(1 + count) * width for count, width in shapes], 1)
        # Repeated along a whole row, the gains fill the processor's vectors whatever the width.
        return [
            part.view(len(x), -1, 1, 1, width)
            .repeat(1, 1, 1, x.shape[-1], 1)
            .permute(1, 0, 4, 2, 3)
            for part, x, (_, width) in zip(parts, inputs, shapes, strict=True)
        ]

    def _network(self, inputs: Sequence[Tensor], summary: Tensor) -> list[Tensor]:
        gains, dtype = self._gains(summary, inputs), self._dtype
        levels: list[_Level] = list(self.levels)  # type: ignore[arg-type]
        skips: list[Tensor] = []
        for i, level in enumerate(levels):
            h = level.head(inputs[i].to(dtype, memory_format=torch.channels_last))
            if skips:
                h = h.add_(self.down[i - 1](skips[-1]))
            skips.append(level.encoder(h, gains[i][0]))
        outputs: list[Tensor] = []
        for i, level in reversed(list(enumerate(levels))):
            h = self.up[i](h).add_(skips[i]) if outputs else skips[i]
            for block, gain in zip(level.decoder, gains[i][1:], strict=True):
                h = block(h, gain)
            outputs.insert(0, level.tail(h).contiguous())
        return outputs
