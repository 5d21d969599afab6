"""The small network that turns the evidence of a finished run into its error map."""

from __future__ import annotations

import hashlib

import torch
from torch import Tensor, nn

#: Channels that describe each frequency, each place, and the image as a whole.
N_SPECTRAL, N_SPATIAL, N_OVERALL = 19, 16, 9


def fingerprint(denoiser: nn.Module) -> Tensor:
    """32 bytes that tell one denoiser's weights from another's, on any device."""
    # Training moves every weight, so a sample of each layer suffices.
    samples = [p.detach().flatten()[::97].half() for p in denoiser.parameters()]
    weights = torch.cat(samples).cpu().numpy().tobytes() if samples else b""
    return torch.tensor(list(hashlib.sha256(weights).digest()), dtype=torch.uint8)


class _Standardise(nn.Module):
    """Gives each channel the mean and deviation that it had in training."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(channels, 1, 1))
        self.register_buffer("deviation", torch.ones(channels, 1, 1))

    def fit(self, x: Tensor) -> None:
        deviation, mean = torch.std_mean(x, (0, 2, 3), keepdim=True)
        self.mean, self.deviation = mean[0], deviation[0] + 1e-3

    def forward(self, x: Tensor) -> Tensor:
        # The clamp keeps an input unlike any in training from giving a wild answer.
        return ((x - self.mean) / self.deviation).clamp(-5, 5)


class _Head(nn.Module):
    """Residual blocks on a grid, which also see a description of the whole."""

    def __init__(
        self, inputs: int, outputs: int, width: int, rows: int, context: int
    ) -> None:
        super().__init__()
        self.standardise = _Standardise(inputs)
        self.first = nn.Conv2d(inputs, width, 1)
        self.blocks = nn.ModuleList(
            nn.Sequential(
                nn.Conv2d(
                    width, width, (rows, 3), padding=(rows // 2 * d, d), dilation=d
                ),
                nn.SiLU(),
                nn.Conv2d(width, width, 1),
            )
            for d in (1, 2, 4)
        )
        self.context = nn.Conv2d(context, width, 1)
        self.last = nn.Conv2d(width, outputs, 1)
        nn.init.zeros_(self.last.weight)

    def begin(self, x: Tensor) -> Tensor:
        h = self.first(
            self.standardise(x).contiguous(memory_format=torch.channels_last)
        )
        return h + self.blocks[0](h)

    def end(self, h: Tensor, context: Tensor) -> Tensor:
        h = h + self.context(context)
        for block in self.blocks[1:]:
            h = h + block(h)
        return self.last(h)


class ErrorNet(nn.Module):
    """
    Corrects the squared error that the denoiser predicts: one head its total, and one its distribution.

    Inputs and outputs are logarithms, in units of the mean of the denoiser's prediction.
    :mod:`deepinv_dgec.optim.error_features` builds the inputs.
    """

    #: The :func:`fingerprint` of the denoiser whose errors it was fitted to.
    denoiser: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("denoiser", torch.zeros(32, dtype=torch.uint8))
        self.spectral = _Head(N_SPECTRAL, 2, width=24, rows=1, context=32)
        self.spatial = _Head(N_SPATIAL, 1, width=12, rows=3, context=32)
        self.standardise = _Standardise(N_OVERALL)
        self.context = nn.Sequential(nn.Conv2d(N_OVERALL + 24 + 12, 32, 1), nn.SiLU())

    def standardise_for(
        self, spectral: Tensor, spatial: Tensor, overall: Tensor
    ) -> None:
        """Adopt the statistics of the training inputs."""
        self.spectral.standardise.fit(spectral)
        self.spatial.standardise.fit(spatial)
        self.standardise.fit(overall[..., None, None])

    def forward(
        self, spectral: Tensor, spatial: Tensor, overall: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the error's power at each frequency and, up to a constant, a factor for each place."""
        grids = self.spectral.begin(spectral), self.spatial.begin(spatial)
        means = [h.mean((2, 3), keepdim=True) for h in grids]
        context = self.context(
            torch.cat([self.standardise(overall[..., None, None]), *means], 1)
        )
        noise, share = self.spectral.end(grids[0], context).split(1, 1)
        # Most errors are like noise. The others are a share of the unseen signal, however strong that is.
        unseen = spectral[:, :1] + share - 2
        return torch.logaddexp(noise - 0.5, unseen), self.spatial.end(grids[1], context)
