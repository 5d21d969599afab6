"""The optimiser, its schedule, and the precision of training."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.lr_scheduler import LambdaLR

from deepinv_dgec.models import CorrCorr
from deepinv_dgec.tensors import has_fast_bfloat16


def mixed_precision(device: torch.device) -> torch.autocast:
    """Use bfloat16 where the processor has instructions for it. Elsewhere it is slower than float32."""
    return torch.autocast(
        device.type, torch.bfloat16, enabled=has_fast_bfloat16(device)
    )


class MixedCorrCorr(CorrCorr):
    """Runs its network in the precision of training, inside an iteration that keeps its own."""

    def forward(self, x: Tensor, *args: Any, **kwargs: Any) -> Any:
        with mixed_precision(x.device):
            return super().forward(x, *args, **kwargs)


class Muon(torch.optim.Muon):
    """torch's Muon always works in bfloat16, which takes as long as a whole batch on a processor without it."""

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        """Step along the momentum, with its singular values brought near one."""
        [group] = self.param_groups
        (a, b, c), momentum = group["ns_coefficients"], group["momentum"]
        for matrix in group["params"]:
            mean = self.state[matrix].setdefault(
                "momentum_buffer", torch.zeros_like(matrix)
            )
            update = matrix.grad.lerp(mean.lerp_(matrix.grad, 1 - momentum), momentum)
            update /= update.norm().clamp_min(group["eps"])
            with mixed_precision(matrix.device):
                for _ in range(group["ns_steps"]):
                    gram = update @ update.T
                    factor = gram.addmm(gram, gram, beta=b, alpha=c)
                    update = update.addmm(factor, update, beta=a)
            matrix.mul_(1 - group["lr"] * group["weight_decay"])
            # This gives the step the size of AdamW's, so that both share one rate.
            matrix.sub_(update, alpha=0.2 * max(matrix.shape) ** 0.5 * group["lr"])


class Optimiser:
    """
    Muon for the hidden convolutions and AdamW for all other weights.

    :param torch.nn.Module network: the network, with its kernels in the channels-last format.
    :param float learning_rate: the peak rate.
    :param bool muon: ``False`` leaves all weights to AdamW, with a decay.
    """

    def __init__(
        self, network: nn.Module, learning_rate: float, muon: bool = True
    ) -> None:
        self.network, self.learning_rate = network, learning_rate
        self.weights = weights = list(network.parameters())
        self.kernels = [p for p in weights if muon and p.ndim == 4 and p.shape[-1] > 1]
        others = [p for p in weights if all(p is not kernel for kernel in self.kernels)]
        # Muon takes matrices only. These share their memory with the channels-last kernels.
        self.matrices = [_as_matrix(kernel.detach()) for kernel in self.kernels]
        self.parts: list[torch.optim.Optimizer] = [
            torch.optim.AdamW(
                others, betas=(0.9, 0.99), weight_decay=0 if muon else 0.1, fused=True
            )
        ]
        if muon:
            self.parts.insert(0, Muon(self.matrices, weight_decay=0.05))
        self.schedules: list[LambdaLR] = []

    def schedule(self, first: int, steps: int) -> None:
        """From step ``first`` on: a short rise, a plateau, and then a straight fall to zero."""
        rise = min(50, steps / 4)

        def factor(done: int) -> float:
            step = first + done
            return min((step + 1) / rise, 1, (1 - step / steps) / 0.7)

        for part in self.parts:
            part.param_groups[0]["initial_lr"] = self.learning_rate
        self.schedules = [LambdaLR(part, factor) for part in self.parts]

    def step(self, loss: Tensor) -> None:
        """Take one step down the gradient of ``loss``. A gradient that is not finite counts as zero."""
        for weight in self.weights:
            weight.grad = None
        loss.backward()
        nn.utils.clip_grad_norm_(self.weights, 1, foreach=True)
        for weight in self.weights:
            if weight.grad is not None:
                weight.grad.nan_to_num_(0, 0, 0)
        for matrix, kernel in zip(self.matrices, self.kernels, strict=True):
            assert kernel.grad is not None
            matrix.grad = _as_matrix(kernel.grad)
        for part, schedule in zip(self.parts, self.schedules, strict=True):
            part.step()
            schedule.step()

    def state_dict(self) -> list[dict[str, Any]]:
        """The momenta, for a checkpoint."""
        return [part.state_dict() for part in self.parts]

    def load_state_dict(self, states: list[dict[str, Any]]) -> None:
        """Restore the momenta."""
        for part, state in zip(self.parts, states, strict=True):
            part.load_state_dict(state)


def _as_matrix(kernel: Tensor) -> Tensor:
    return kernel.permute(0, 2, 3, 1).view(len(kernel), -1)
