"""Training examples with the errors that D-GEC really hands to its denoiser.

An example is ``[6,H,W]``: a noisy complex image, an independent draw of its noise, and the target.
"""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor, nn

from deepinv_dgec.optim.iteration import MAX_RESTARTS, State, initial_state, step
from deepinv_dgec.optim.settings import PARAMS
from deepinv_dgec.physics import Problem, WaveletMRI
from deepinv_dgec.tensors import root
from deepinv_dgec.training.draws import reorient
from deepinv_dgec.training.scans import Scans

#: The numbers of iterations, and how often each is run.
LENGTHS = {5: 0.3, 9: 0.42, 14: 0.25, 30: 0.03}


@torch.no_grad()
def roll_out(
    scans: Scans, denoiser: nn.Module, patch: int, rng: np.random.Generator
) -> Tensor:
    """Reconstruct a batch, and cut patches from every iterate. The network is never shown a mask or a coil."""
    problem = WaveletMRI(scans.physics).encode(scans.y, seed=int(rng.integers(2**31)))
    params = {
        **PARAMS,
        "cg_steps": int(rng.integers(3, 5)),
        "stepsize": rng.uniform(0.6, 0.9),
        "momentum": rng.uniform(0, 0.25),
    }
    state, size, patches = initial_state(problem), scans.x.shape[-1], []
    for _ in range(rng.choice(list(LENGTHS), p=list(LENGTHS.values()))):
        state = step(state, problem, denoiser, params)
        # An image that is given up becomes NaN, and is dropped with any others.
        alive = torch.where(state.restarts < MAX_RESTARTS, 1, torch.nan)
        parts = *_shown(state, problem), scans.x * alive[:, None, None, None]
        sets = torch.cat([part.reshape(-1, 2, size, size) for part in parts], 1)
        # Whole blocks of the transform, so that the subbands stay what they were.
        places = round((size / patch) ** 2), 2
        for top, left in 16 * rng.integers((size - patch) // 16 + 1, size=places):
            patches.append(sets[..., top : top + patch, left : left + patch])
    examples = torch.cat(patches)
    inside = examples[:, 0].count_nonzero((1, 2)) > patch**2 / 16
    return examples[inside & examples.sum((1, 2, 3)).isfinite()]


def _shown(state: State, problem: Problem) -> tuple[Tensor, Tensor]:
    """The denoiser's last input, and its draw, which goes on past the maps' support."""
    assert state.round is not None
    subbands, draw = problem.subbands, state.round.second.draw
    if subbands.support is not None:
        deviation = subbands.expand(root(state.round.middle.variance))
        beyond = subbands.transform.synthesise(problem.denoiser_probe * deviation)
        draw = torch.lerp(beyond, draw, subbands.support)
    return problem.units.to_user(state.round.second.noisy), problem.units.to_user(draw)


class Pool:
    """The latest ``capacity`` examples, on the device."""

    def __init__(self, capacity: int, patch: int, device: torch.device) -> None:
        self.examples = torch.empty(capacity, 6, patch, patch, device=device)
        self.added = 0

    def add(self, examples: Tensor) -> None:
        """Replace the oldest examples."""
        examples = examples[-len(self.examples) :].to(self.examples.device)
        rows = torch.arange(self.added, self.added + len(examples)) % len(self.examples)
        self.examples[rows] = examples
        self.added += len(examples)

    def take(self, count: int, rng: np.random.Generator) -> Tensor:
        """A random batch, flipped, transposed and conjugated at random."""
        rows = rng.integers(min(self.added, len(self.examples)), size=count)
        batch = reorient(self.examples[torch.from_numpy(rows)], rng).contiguous()
        if rng.random() < 0.5:
            batch[:, 1::2] *= -1
        return batch
