"""The one loop that trains every network of this package."""

from __future__ import annotations

import copy
import math
import time
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn
from tqdm import trange

from deepinv_dgec.training.checkpoint import Checkpoint
from deepinv_dgec.training.optimiser import Optimiser
from deepinv_dgec.training.processes import Team

CHECKPOINT_SECONDS = 60
#: A run is validated this often, but with at least this many steps in between.
VALIDATIONS, LEAST_GAP = 10, 100
#: The running average spans a tenth of the run, and at most this many steps.
AVERAGE_STEPS = 500


class Task(Protocol):
    """The examples and the loss of one kind of training."""

    def batch(self, step: int, rng: np.random.Generator, average: nn.Module) -> Any:
        """Return this process's examples for one step. They may depend on the running average of the network."""

    def loss(self, network: nn.Module, batch: Any, /) -> Tensor:
        """Return the loss of a batch."""


class Best(nn.Module):
    """The weights that scored best so far, with their score and step, and the score of the first weights."""

    score: Tensor
    step: Tensor
    first_score: Tensor

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = copy.deepcopy(network)
        for name in ("score", "step", "first_score"):
            self.register_buffer(name, torch.tensor(-math.inf, dtype=torch.float64))

    def offer(self, network: nn.Module, score: float, step: int) -> None:
        """Keep these weights if they are better."""
        if step == 0:
            self.first_score.fill_(score)
        if score > self.score:
            self.network.load_state_dict(network.state_dict())
            self.score.fill_(score)
            self.step.fill_(step)


class _Objective(nn.Module):
    """A task's loss as one forward pass, however often it calls the network, as DistributedDataParallel needs."""

    def __init__(self, task: Task, network: nn.Module) -> None:
        super().__init__()
        self.task, self.network = task, network

    def forward(self, batch: Any) -> Tensor:
        return self.task.loss(self.network, batch)


def optimise(
    task: Task,
    optimiser: Optimiser,
    steps: int,
    *,
    score: Callable[[nn.Module], float] | None = None,
    checkpoint: Checkpoint | None = None,
    team: Team | None = None,
    seed: int = 0,
    tell: Callable[[str], object] | None = None,
    progress: bool = True,
) -> Best:
    """
    Train the optimiser's network, and return the best of its starting weights and of their running averages.

    :param Callable score: rates weights, in dB. Without it the last average is the best.
    :param Checkpoint checkpoint: resumed if it exists, and renewed every minute and at the end.
    :param Team team: the processes. Only the first one's result holds the best weights.
    :param Callable tell: receives each score.
    :param bool progress: show a progress bar on a terminal.
    """
    team, network = team or Team(), optimiser.network
    decay = 1 - 1 / min(max(steps / 10, 1), AVERAGE_STEPS)
    averaged = AveragedModel(network, multi_avg_fn=get_ema_multi_avg_fn(decay))
    average, best = averaged.module.requires_grad_(False), Best(network)
    parts = {
        "network": network,
        "average": average,
        "optimiser": optimiser,
        "best": best,
    }
    first = checkpoint.restore(parts) if checkpoint else 0
    if len(set(team.gather(first))) > 1:
        raise ValueError(
            "The processes found different checkpoints. Put the output in a folder that all machines share."
        )
    averaged.n_averaged.fill_(first)
    optimiser.schedule(first, steps)
    objective = team.together(_Objective(task, network))

    def validate(weights: nn.Module, step: int) -> None:
        if team.rank == 0:
            with torch.no_grad():
                value = score(weights) if score else step
            best.offer(weights, value, step)
            if tell:
                tell(f"step {step} of {steps}: validation gain {value:.2f} dB")

    def save(step: int) -> float:
        if checkpoint and team.rank == 0:
            checkpoint.save(step, parts)
        return time.monotonic()

    if best.score == -math.inf:
        validate(best.network, 0)
    saved_at, gap = save(first), max(math.ceil(steps / VALIDATIONS), LEAST_GAP)
    hidden = None if progress and team.rank == 0 else True
    for step in trange(first, steps, initial=first, total=steps, disable=hidden):
        rng = np.random.default_rng([seed, step, team.rank])
        optimiser.step(objective(task.batch(step, rng, average)))
        averaged.update_parameters(network)
        if (step + 1) % gap == 0 and step + 1 < steps:
            validate(average, step + 1)
        if time.monotonic() - saved_at > CHECKPOINT_SECONDS:
            saved_at = save(step + 1)
    # If the weights cannot be written, repeating the call costs no steps.
    save(steps)
    validate(average, steps)
    return best
