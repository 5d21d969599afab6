"""The optimiser."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn

from deepinv_dgec.tensors import has_fast_bfloat16


def mixed_precision(device: torch.device) -> torch.autocast:
    """Use bfloat16 where the processor has instructions for it. Elsewhere it is slower than float32."""
    return torch.autocast(
        device.type, torch.bfloat16, enabled=has_fast_bfloat16(device)
    )


class Optimiser:
    """Muon for the hidden convolutions and AdamW for all other weights."""

    def __init__(self, network: nn.Module) -> None:
        self.network = network
        self.kernels = [
            p for p in network.parameters() if p.ndim == 4 and p.shape[-1] > 1
        ]
        others = [p for p in network.parameters() if p.ndim < 4 or p.shape[-1] == 1]
        # Muon takes matrices only. These share their memory with the channels-last kernels.
        self.matrices = [_as_matrix(kernel.detach()) for kernel in self.kernels]
        self.parts = [
            torch.optim.Muon(
                self.matrices, weight_decay=0.05, adjust_lr_fn="match_rms_adamw"
            ),
            torch.optim.AdamW(others, betas=(0.9, 0.99), weight_decay=0, fused=True),
        ]

    def step(self, loss: Tensor, learning_rate: float) -> None:
        """Take one step down the gradient of ``loss``."""
        self.network.zero_grad()
        loss.backward()
        if not nn.utils.clip_grad_norm_(self.network.parameters(), 1).isfinite():
            return
        for matrix, kernel in zip(self.matrices, self.kernels, strict=True):
            assert kernel.grad is not None
            matrix.grad = _as_matrix(kernel.grad)
        for part in self.parts:
            part.param_groups[0]["lr"] = learning_rate
            part.step()

    def state_dict(self) -> list[dict[str, Any]]:
        """The momenta, for a checkpoint."""
        return [part.state_dict() for part in self.parts]

    def load_state_dict(self, states: list[dict[str, Any]]) -> None:
        """Restore the momenta."""
        for part, state in zip(self.parts, states, strict=True):
            part.load_state_dict(state)


def _as_matrix(kernel: Tensor) -> Tensor:
    return kernel.permute(0, 2, 3, 1).view(len(kernel), -1)
