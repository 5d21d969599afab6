"""The small network that turns the evidence of a finished run into its error map."""

from __future__ import annotations

import functools
from pathlib import Path

import torch
from torch import Tensor, nn

from deepinv_dgec.models.weights import load_weights

ERROR_WEIGHTS = Path(__file__).with_name("error_net.safetensors")
#: Channels that describe each frequency, and each place.
N_SPECTRAL, N_SPATIAL = 14, 8


class _Head(nn.Module):
    """Standardises its input, then applies residual blocks that also see the mean over the whole grid."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, inputs: int, outputs: int, width: int, rows: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(inputs, 1, 1))
        self.register_buffer("deviation", torch.ones(inputs, 1, 1))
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
        self.context = nn.Linear(width, width)
        self.last = nn.Conv2d(width, outputs, 1)
        nn.init.zeros_(self.last.weight)

    def forward(self, x: Tensor) -> Tensor:
        # The clamp keeps an input unlike any in training from giving a wild answer.
        x = ((x - self.mean) / self.deviation).clamp(-5, 5)
        h = self.first(x.contiguous(memory_format=torch.channels_last))
        for i, block in enumerate(self.blocks):
            h = h + block(h)
            if i == 0:
                h = h + self.context(h.mean((2, 3)))[..., None, None]
        return self.last(h)


class ErrorNet(nn.Module):
    """
    Corrects the squared error that the denoiser predicts: one head its total, and one its distribution.

    Inputs and outputs are logarithms, in units of the mean of the denoiser's prediction.
    :mod:`deepinv_dgec.optim.error_features` builds the inputs.
    """

    def __init__(self) -> None:
        super().__init__()
        self.spectral = _Head(N_SPECTRAL, 2, width=24, rows=1)
        self.spatial = _Head(N_SPATIAL, 1, width=12, rows=3)

    def forward(self, spectral: Tensor, spatial: Tensor) -> tuple[Tensor, Tensor]:
        """Return the error's power at each frequency and, up to a constant, a factor for each place."""
        noise, share = self.spectral(spectral).split(1, 1)
        # Most errors are like noise. The others are a share of the unseen signal, however strong that is.
        unseen = spectral[:, :1] + share - 2
        return torch.logaddexp(noise - 0.5, unseen), self.spatial(spatial)


@functools.cache
def packaged_error_net(device: torch.device) -> nn.Module:
    """The trained network."""
    # On the meta device its first weights draw no random numbers.
    with torch.device("meta"):
        network = ErrorNet()
    network.to_empty(device=device).to(torch.float32)
    return load_weights(ERROR_WEIGHTS, network).requires_grad_(False)
